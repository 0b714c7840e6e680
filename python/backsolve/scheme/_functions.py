"""NumPy's functions on a scheme's arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import InputError
from ._array import Array, numbers
from ._matrix import Matrix, matrix_on

# NumPy's and SciPy's names for functions of the formula language.
_RENAMED = {"absolute": "abs", "fabs": "abs", "exp1": "expint", "k0": "besselk0", "k1": "besselk1"}


def _product(a: Any, b: Any) -> Any:
    if max(a.ndim, b.ndim) > 2 or min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[0]:
        raise InputError(f"`product`: the shapes {a.shape} and {b.shape} do not match")
    return (a * b).sum(-1) if b.ndim == 1 else (a[..., None] * b).sum(-2)


_COMPOUND: dict[str, Callable[..., Any]] = {
    "positive": lambda a: a.copy(),
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "cbrt": lambda a: np.sign(a) * abs(a) ** (1 / 3),
    "ceil": lambda a: -np.floor(-a),
    "log10": lambda a: np.log(a) / np.log(10),
    "log2": lambda a: np.log(a) / np.log(2),
    # These two forms keep their digits near zero.
    "log1p": lambda a: np.where(abs(a) < 0.5, 2 * np.arctanh(a / (2 + a)), np.log(1 + a)),
    "expm1": lambda a: np.where(abs(a) < 0.5, 2 * np.exp(a / 2) * np.sinh(a / 2), np.exp(a) - 1),
    "expit": lambda a: np.where(a < 0, np.exp(a) / (1 + np.exp(a)), 1 / (1 + np.exp(-a))),
    "logaddexp": lambda a, b: np.where(a < b, b + np.log1p(np.exp(a - b)), a + np.log1p(np.exp(b - a))),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - np.floor(a / b) * b,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "not_equal": lambda a, b: 1 - (a == b),
    "logical_not": lambda a: a == 0,
    "logical_and": lambda a, b: np.where(a, b != 0, 0),
    "logical_or": lambda a, b: np.where(a, 1, b != 0),
    "matmul": _product,
}
_COMPOUND |= {"invert": np.logical_not, "bitwise_and": np.logical_and, "bitwise_or": np.logical_or}


def _unsupported(name: str) -> InputError:
    return InputError(f"a scheme's arrays do not take `{name}`; write it with other functions, or as an Operation")


def apply_ufunc(own: Array, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = _RENAMED.get(ufunc.__name__, ufunc.__name__.replace("arc", "a"))
    # An augmented assignment arrives with its left side as `out`. It makes a new array, which Python then binds.
    if method != "__call__" or options.keys() - {"out"} or options.get("out", inputs)[0] is not inputs[0]:
        raise _unsupported(f"{ufunc.__name__}.{method}" if method != "__call__" else f"{ufunc.__name__} with options")
    if "out" in options and not isinstance(inputs[0], Array):
        raise InputError("a NumPy array cannot hold a scheme's array; write a = a + b, or start from scheme.array(a)")
    if any(isinstance(value, Matrix) for value in inputs):
        return NotImplemented
    if name == "matmul" and not isinstance(inputs[0], Array) and (np.ndim(inputs[0]), own.ndim) == (2, 1):
        return matrix_on(own._tape, inputs[0]) @ own
    first, *rest = arrays = [own._on(value) for value in inputs]
    if name in _COMPOUND:
        return _COMPOUND[name](*arrays)
    node = first._node.binary(name, rest[0]._node) if rest else first._node.unary(name)
    if node is None:
        raise _unsupported(ufunc.__name__)
    return own._made(node)


class _Pool:
    """Runs a function that only moves entries about on their numbers instead. Number 0 stands for a zero."""

    def __init__(self, own: Array) -> None:
        self._parts = [own._on(0.0)]

    def numbered(self, value: Any) -> Any:
        first = sum(part.size for part in self._parts)
        self._parts.append(self._parts[0]._on(value))
        return first + self._parts[-1]._places()

    def nested(self, value: Any) -> Any:
        return [self.nested(item) for item in value] if isinstance(value, list) else self.numbered(value)

    def gathered(self, chosen: Any) -> Any:
        if isinstance(chosen, list | tuple):
            return [self.gathered(own) for own in chosen]
        skipped = int(np.all(chosen))
        return self._parts[0]._joined(self._parts[skipped:])._gathered(chosen - skipped)


_MOVING_ONE = "atleast_1d atleast_2d broadcast_to delete diag diagonal expand_dims flip fliplr flipud moveaxis repeat roll split squeeze swapaxes take tile transpose tril triu"
_MOVING_MANY = "column_stack concatenate dstack hstack stack vstack"
_METHODS = "copy cumsum max mean min ravel reshape sum"


def _pad(a: Array, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or options.keys() - {"constant_values"}:
        raise _unsupported(f"pad with mode {mode!r} and these options")
    pool = _Pool(a)
    inside = pool.numbered(a)
    return pool.gathered(np.pad(inside, pad_width, mode, **{k: pool.numbered(v) for k, v in options.items()}))  # type: ignore[call-overload]


def _along(a: Any, axis: int, part: slice) -> Any:
    return a[(slice(None),) * range(a.ndim)[axis] + (part,)]


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if prepend is not None or append is not None:
        rim = _along(np.broadcast_to(0, a.shape), axis, slice(1)).shape
        ends = [
            [] if end is None else [end if np.ndim(end) else np.broadcast_to(end, rim)] for end in (prepend, append)
        ]
        a = np.concatenate([*ends[0], a, *ends[1]], axis)
    for _ in range(n):
        a = _along(a, axis, slice(1, None)) - _along(a, axis, slice(-1))
    return a


def _trapezoid(y: Any, x: Any = None, dx: float = 1.0) -> Any:
    return ((y[..., 1:] + y[..., :-1]) * (dx if x is None else np.diff(x))).sum(-1) / 2


def _sort(a: Array) -> Array:
    if a.ndim != 1:
        raise _unsupported("sort of more than one axis")
    return a._made(a._node.sort())


def _append(pool: _Pool, arr: Any, values: Any, axis: int | None = None) -> Any:
    return pool.gathered(np.append(pool.numbered(arr), pool.numbered(values), axis))


def apply_function(own: Array, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name, on = function.__name__, own._on
    if name in _METHODS.split():
        return getattr(args[0], name)(*args[1:], **options)
    if name in (*_MOVING_ONE.split(), *_MOVING_MANY.split(), "block"):
        pool, is_many = _Pool(own), name in _MOVING_MANY.split()
        first = [pool.numbered(item) for item in args[0]] if is_many else pool.nested(args[0])
        try:
            return pool.gathered(function(first, *args[1:], **options))
        except (ValueError, IndexError) as error:
            raise InputError(f"`{name}`: {error}") from None
    written: dict[str, Callable[..., Any]] = {
        "append": lambda *args, **options: _append(_Pool(own), *args, **options),
        "clip": lambda a, a_min, a_max: np.minimum(
            a if a_min is None else np.maximum(a, a_min), np.inf if a_max is None else a_max
        ),
        "diff": _diff,
        "dot": lambda a, b: a * b if min(np.ndim(a), np.ndim(b)) == 0 else on(a) @ on(b),
        "empty_like": lambda a: on(np.zeros(a.shape)),
        "full_like": lambda a, fill_value: np.zeros(a.shape) + on(fill_value),
        "interp": lambda x, xp, fp: own._made(on(x)._node.interpolate(numbers(xp), on(fp)._node)),
        "ndim": lambda a: a.ndim,
        "norm": lambda x: np.sqrt(np.sum(x * x)),
        "ones_like": lambda a: on(np.ones(a.shape)),
        "outer": lambda a, b: on(a).ravel()[:, None] * on(b).ravel(),
        "pad": _pad,
        "shape": lambda a: a.shape,
        "size": lambda a: a.size,
        "solve": lambda a, b: matrix_on(own._tape, a).solve(b),
        "sort": _sort,
        "std": lambda a: np.sqrt(np.var(a)),
        "trapezoid": _trapezoid,
        "var": lambda a: np.mean((a - a.mean()) ** 2),
        "where": lambda test, a, b: own._made(on(test)._node.select(on(a)._node, on(b)._node)),
        "zeros_like": lambda a: on(np.zeros(a.shape)),
    }
    if name not in written:
        raise _unsupported(name)
    return written[name](*args, **options)
