"""From DataFrames and dicts of arrays to the native table, and back."""

import os
import sys
from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InputError, warn

Path: TypeAlias = str | os.PathLike[str]
# A pandas or Polars DataFrame, a pandas Series, an Arrow table, a structured array, a dict of arrays, or a path.
TableLike: TypeAlias = Any
Arrays: TypeAlias = dict[str, NDArray[Any]]
Columns: TypeAlias = list[tuple[str, NDArray[np.floating] | list[str]]]
# Columns with their warnings.
Predicted: TypeAlias = tuple[Columns, list[str]]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def expanded(path: Path) -> str:
    """A path as a shell would pass it to the command."""
    return os.path.expanduser(path)


def is_pandas(value: object, kind: str) -> bool:
    """Asks without importing pandas, which is slow and may be missing."""
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def is_frame(value: Any) -> bool:
    """Whether this is a table of any kind but a dict."""
    is_structured = isinstance(value, np.ndarray) and value.dtype.names is not None
    return is_structured or hasattr(value, "columns") or is_pandas(value, "Series")


def is_table(value: Any) -> bool:
    """Whether this is a table in memory, as opposed to an entry of a problem."""
    if not isinstance(value, Mapping):
        return is_frame(value)
    is_column = [hasattr(column, "__len__") and not isinstance(column, str | Mapping) for column in value.values()]
    return bool(value) and all(is_column) and not value.keys() & {"file", "of", "observe"}


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def columns_of(table: Any, name: str, index: Container[str] | None = None) -> list[tuple[str, Any]]:
    """Each heading with its column. A named index counts as a column, and an unnamed one of dates as `t`.

    `index` limits those to the names in it.
    """
    if is_pandas(table, "Series"):
        table = table.to_frame()
    if is_pandas(table, "DataFrame"):
        rows, columns = table.index, list(table.items())
        levels = ["t"] if is_pandas(rows, "DatetimeIndex") and rows.name is None else rows.names
        for level, heading in enumerate(levels):
            if heading is not None and heading not in table.columns and (index is None or heading in index):
                columns.insert(0, (heading, rows.get_level_values(level)))
    elif isinstance(table, Mapping):
        columns = list(table.items())
    elif is_frame(table):
        headings = table.dtype.names if isinstance(table, np.ndarray) else getattr(table, "column_names", table.columns)
        columns = [(heading, table[heading]) for heading in headings]
    else:
        raise InputError(
            f"{name} is of type {type(table).__name__}, whose columns have no names; "
            "give a DataFrame, a dict of arrays such as {'t': t, 'y': y}, or the path of a file"
        )
    return [(str(heading).strip(), column) for heading, column in columns]


def as_array(column: Any) -> NDArray[Any]:
    if isinstance(column, np.ma.MaskedArray):
        return np.ma.filled(column.astype(float if column.dtype.kind in "biuf" else object), np.nan)
    if getattr(getattr(column, "dtype", None), "tz", None):
        return column.to_numpy("datetime64[us]")
    return np.asarray(column)


def cells(array: NDArray[Any]) -> NDArray[np.floating] | list[str]:
    """A column as numbers, or else as the text that a file would hold. Only a column that is used can be wrong."""
    kind = array.dtype.kind
    is_identifier = kind in "iu" and array.size > 0 and not -(2**53) <= int(array.min()) <= int(array.max()) <= 2**53
    if kind in "biuf" and not is_identifier:
        return np.require(array, np.float32 if kind == "f" and array.itemsize == 4 else np.float64, "A")
    if kind == "M":
        return ["" if stamp == "NaT" else stamp for stamp in np.datetime_as_string(array, "us").tolist()]
    if kind in "mS":
        return array.astype(str).tolist()
    return [cell if isinstance(cell, str) else _spelling(cell) for cell in array.tolist()]


def _spelling(cell: object) -> str:
    text = str(cell)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text


def native_table(table: TableLike, name: str, index: Container[str] | None = None) -> _native.Table:
    """A table of observations. Its columns have equal lengths, except that a single value holds for every row."""
    if is_path(table):
        return _native.Table.read(expanded(table))
    arrays = [(heading, as_array(column)) for heading, column in columns_of(table, name, index)]
    rows = max((len(array) for _, array in arrays if array.ndim), default=1)
    columns = []
    for heading, array in arrays:
        if array.shape[1:] not in ((), (1,)):
            raise InputError(f"column `{heading}` of {name} has the shape {array.shape}; give one value for each row")
        columns.append((heading, cells(array.reshape(-1) if array.ndim else array.repeat(rows))))
    return _native.Table(name, columns)


def arrays_of(predicted: Predicted) -> Arrays:
    columns, messages = predicted
    warn(messages)
    return {heading: np.asarray(column) for heading, column in columns}


class Points:
    """Points to predict at. The answer takes their form: a DataFrame for a DataFrame, and else a dict of arrays."""

    def __init__(self, points: TableLike) -> None:
        self._given = points
        self._own: Arrays = {}
        self._shape: tuple[int, ...] = (-1,)
        if isinstance(points, Mapping):
            self._broadcast(points)
            points = {heading: array.reshape(-1) for heading, array in self._own.items()}
        self.table = native_table(points, "points")

    def _broadcast(self, points: Mapping[Any, Any]) -> None:
        arrays = {heading: as_array(column) for heading, column in columns_of(points, "points")}
        try:
            self._shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        except ValueError:
            shapes = ", ".join(f"`{heading}` {array.shape}" for heading, array in arrays.items())
            raise InputError(f"the shapes of the points do not broadcast together: {shapes}") from None
        self._own = {heading: np.broadcast_to(array, self._shape) for heading, array in arrays.items()}

    def beside(self, new: Arrays) -> Any:
        """The points with the predicted columns."""
        given = self._given
        if isinstance(given, Mapping):
            return self._own | {heading: array.reshape(self._shape) for heading, array in new.items()}
        if is_path(given):
            return arrays_of((self.table.columns(), [])) | new
        if is_pandas(given, "Series"):
            given = given.to_frame()
        if is_pandas(given, "DataFrame"):
            # A Series goes in as it is, where an array would be copied.
            series = sys.modules["pandas"].Series
            return given.assign(**{name: series(array, given.index, copy=False) for name, array in new.items()})
        if hasattr(given, "with_columns"):
            return given.with_columns(**new)
        return {heading: as_array(column) for heading, column in columns_of(given, "points")} | new
