"""From keyword arguments to a problem file, or to overrides of one. Tables in memory get names on the way."""

import datetime
import os
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._tables import columns_of, expanded, is_frame, is_pandas, is_path, is_table, native_table


def is_bare(entry: object) -> bool:
    """Whether a table stands by itself where an entry with a `file` is expected."""
    return is_path(entry) or is_table(entry)


def entries_of(data: Any) -> list[Any]:
    return list(data) if isinstance(data, list | tuple) else [data]


class Translation:
    """Reduces values to what TOML holds, and collects the tables among them."""

    def __init__(self, *, from_file: bool) -> None:
        self.tables: list[_native.Table] = []
        # A problem file's paths start from its own folder, and an argument's from the current one.
        self._from_file = from_file

    def plain(self, value: Any, path: tuple[str, ...]) -> Any:
        value = _long_form(value, path)
        if path[-1:] in (("file",), ("mesh",)) and is_path(value):
            return os.path.abspath(expanded(value)) if self._from_file else expanded(value)
        if path[-1:] == ("file",) and len(path) > 2:
            name = f"data[{path[1]}]" if path[0] == "data" else path[-2]
            self.tables.append(native_table(value, name))
            return name
        if isinstance(value, Mapping):
            return {str(key): self.plain(own, (*path, str(key))) for key, own in value.items() if own is not None}
        if isinstance(value, np.datetime64):
            return str(value.astype("datetime64[us]"))
        if isinstance(value, datetime.date):
            return value.isoformat()
        if isinstance(value, np.float32):
            return float(str(value))
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
            return self.plain(value.item(), path)
        if isinstance(value, list | tuple | np.ndarray):
            return [self.plain(item, (*path, str(index))) for index, item in enumerate(value)]
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, Real):
            return float(value)
        remedy = "write inf where a range has no bound" if value is None else "give a number, or a formula as text"
        raise InputError(f"{'.'.join(path)} cannot be of type {type(value).__name__}; {remedy}")

    def overrides(self, keys: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
        """Dotted paths with their values. Dicts merge into the problem's own, and all else replaces."""
        for key, given in keys.items():
            path = (*above, *str(key).split("."))
            value = _long_form(given, path)
            if path[0] == "unknown" and len(path) == 2 and isinstance(value, Real):
                value = {"guess": value}
            if isinstance(value, Mapping) and path[-1] != "file":
                yield from self.overrides(value, path)
            elif value is not None:
                yield ".".join(path), self.plain(value, path)


def _long_form(value: Any, path: tuple[str, ...]) -> Any:
    """Spells out what Python may say more shortly than a problem file."""
    if path == ("equations",) and isinstance(value, list | tuple):
        return "".join(f"{line}\n" for line in value)
    if path == ("data",):
        return entries_of(value)
    if len(path) == 2 and path[0] == "data":
        if is_bare(value) or isinstance(value, np.ndarray):
            return {"file": value}
        if isinstance(value, Mapping) and "file" not in value and any(map(_is_array, value.values())):
            raise InputError(
                f"data[{path[1]}] mixes columns with single values; write {{'file': columns, 'sigma': 0.1}}, "
                "and give a value that holds for every row as {'file': columns, 'at': {'r': 30}}"
            )
        if isinstance(value, Mapping) and is_table(value.get("file")) and "sigma" in value:
            return _with_sigma_columns(value)
    if len(path) == 2 and path[0] == "define" and is_table(value):
        return {"file": value}
    return value


def _with_sigma_columns(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Moves the errors that are given as arrays into the entry's table."""
    table, sigma, added = entry["file"], entry["sigma"], {}

    def moved(errors: Any, heading: str) -> Any:
        if not _is_array(errors) and not isinstance(errors, list):
            return errors
        if is_pandas(errors, "Series") and is_pandas(table, "DataFrame") and not errors.index.equals(table.index):
            raise InputError("sigma has another index than its table; align them, or give sigma.to_numpy()")
        added[heading] = errors
        return heading

    if isinstance(sigma, Mapping):
        sigma = {name: moved(own, f"given sigma of {name}") for name, own in sigma.items()}
    else:
        sigma = moved(sigma, "given sigma")
    return {**entry, "sigma": sigma, "file": dict(columns_of(table, "data")) | added} if added else entry


def _is_array(value: object) -> bool:
    return is_frame(value) or (isinstance(value, np.ndarray) and value.ndim > 0)
