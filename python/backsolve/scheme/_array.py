"""An array that records what is done to it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from .. import _native
from .._errors import InputError


def numbers(values: Any) -> NDArray[np.float64]:
    """Known values as doubles. A masked entry becomes NaN."""
    if np.iscomplexobj(values):
        raise InputError("a scheme's arrays are real; keep the real and imaginary parts as two arrays")
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    # The native module counts strides in whole doubles, which a field of a packed record does not have.
    return np.require(values, float, ["ALIGNED", "ENSUREARRAY"])


def places(indices: Any) -> NDArray[np.uintp]:
    given = np.asarray(indices)
    if given.size and (given.dtype.kind not in "iu" or given.min() < 0):
        raise InputError("places must be whole numbers from 0")
    return given.astype(np.uintp).ravel()


def _holds_array(value: Any) -> bool:
    return isinstance(value, Array) or (isinstance(value, list | tuple) and any(map(_holds_array, value)))


def on(tape: _native.Tape, value: Any) -> "Array":
    """An array, known values, or a list of either, as an array on a tape."""
    if isinstance(value, Array):
        return value
    if _holds_array(value):
        return np.stack([on(tape, item) for item in value])  # type: ignore[return-value]
    known = numbers(value)
    return Array(tape, tape.constant(known.ravel(), known.shape))


def _no_value(what: str, remedy: str) -> NoReturn:
    raise InputError(f"a scheme's array has no value while it is being written, so it cannot {what}; {remedy}")


class Array(NDArrayOperatorsMixin):
    """An array of a scheme. It has a shape but no values, and NumPy's operators and common functions take it.

    A slice is a copy, never a view, and `u += 1` makes a new array.
    """

    __slots__ = ("_node", "_tape")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tape: _native.Tape, node: _native.Array) -> None:
        self._tape, self._node = tape, node

    def _made(self, node: _native.Array) -> "Array":
        return Array(self._tape, node)

    def _on(self, value: Any) -> "Array":
        return on(self._tape, value)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._node.shape())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Array":
        return self._gathered(self._places().T)

    def __repr__(self) -> str:
        return f"<scheme array of shape {self.shape}>"

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __iter__(self) -> Iterator["Array"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:  # noqa: PLE0304  It always raises.
        _no_value("decide an `if`, or go to Python's min or max", "use np.where, np.minimum and np.maximum")

    def __float__(self) -> NoReturn:
        _no_value("become a float", "use NumPy's functions, not math's, and store it in scheme.array(...)")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        _no_value(
            "become a NumPy array",
            "turn the known side into scheme.array(...) or scheme.matrix(...), or get values from scheme.simulate",
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        from ._functions import apply_ufunc

        return apply_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        from ._functions import apply_function

        return apply_function(self, function, args, options)

    def _places(self) -> NDArray[np.intp]:
        return np.arange(self.size).reshape(self.shape)

    def _gathered(self, chosen: Any) -> "Array":
        return self._made(self._node.gather(places(chosen), np.shape(chosen)))

    def _chosen(self, key: Any) -> Any:
        """The places that an index picks. Only those are made, since a loop's states may be very many."""
        try:
            chosen = np.broadcast_to(np.intp(0), self.shape)[key]
        except IndexError as error:
            raise InputError(f"`index` of an array of shape {self.shape}: {error}") from None
        for length, along in zip(self.shape, np.indices(self.shape, sparse=True), strict=True):
            chosen = chosen * length + np.broadcast_to(along, self.shape)[key]
        return chosen

    def __getitem__(self, key: Any) -> "Array":
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if isinstance(first, Array):
            rows = self._made(self._node.rows(first._node))
            return rows[(slice(None),) * first.ndim + tuple(rest)] if rest else rows
        return self._gathered(self._chosen(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        chosen, new, sources = self._chosen(key), self._on(value), self._places()
        try:
            sources.flat[chosen] = self.size + np.broadcast_to(new._places(), np.shape(chosen))
        except ValueError:
            raise InputError(f"`assign`: shape {new.shape} does not fit into {np.shape(chosen)}") from None
        self._node = self._joined([self, new])._gathered(sources)._node

    def _joined(self, parts: Sequence["Array"]) -> "Array":
        return self._made(self._tape.join([part._node for part in parts]))

    def reshape(self, *shape: Any) -> "Array":
        """The same entries in another shape."""
        try:
            wanted = np.broadcast_to(0, self.shape).reshape(*shape).shape
        except ValueError as error:
            raise InputError(f"`reshape`: {error}") from None
        return self._made(self._node.reshape(wanted))

    def ravel(self) -> "Array":
        return self.reshape(-1)

    flatten = ravel

    def copy(self) -> "Array":
        return self._made(self._node)

    def scatter(self, at: Any, size: int) -> "Array":
        """A vector of `size` zeros to which each entry is added at its place, as `np.add.at` would do."""
        return self._made(self._node.scatter(places(at), size))

    def sum(self, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> "Array":
        if axis is None:
            return self._made(self._node.sum(None).reshape([1] * self.ndim * keepdims))
        axes, node = sorted(k + self.ndim if -self.ndim <= k < 0 else abs(k) for k in np.ravel(axis)), self._node
        for own in reversed(axes):
            node = node.sum(own)
        return self._made(node.reshape([1 if k in axes else n for k, n in enumerate(self.shape)]) if keepdims else node)

    def mean(self, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> "Array":
        total = self.sum(axis, keepdims)
        return total / (self.size / max(total.size, 1))

    def max(self, axis: int | None = None) -> "Array":
        if axis is None or self.ndim == 1:
            return self._made(self._node.max())
        rest: Any = self._gathered(np.moveaxis(self._places(), axis, 0))
        while len(rest) > 1:
            rest = np.maximum(rest[: (len(rest) + 1) // 2], rest[len(rest) // 2 :])
        return rest[0]

    def min(self, axis: int | None = None) -> "Array":
        return -(-self).max(axis)

    def cumsum(self, axis: int | None = None) -> "Array":
        if axis is not None and self.ndim > 1:
            raise InputError("`cumsum` runs over all entries; take it of each row, with scheme.map")
        return self._made(self._node.cumulative_sum())
