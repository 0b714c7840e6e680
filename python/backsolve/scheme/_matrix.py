"""Sparse matrices whose entries may depend on the unknowns."""

from typing import Any

import numpy as np

from .. import _native
from .._errors import InputError
from ._array import Array, numbers, on, places


def matrix_on(tape: _native.Tape, value: Any) -> "Matrix":
    """A matrix from one of SciPy's, or from a dense array."""
    if isinstance(value, Matrix):
        return value
    if hasattr(value, "tocoo"):
        known = value.tocoo()
        shape, rows, columns, entries = known.shape, known.row, known.col, known.data
    elif np.ndim(value if isinstance(value, np.ndarray) else (value := on(tape, value))) != 2:
        raise InputError(f"a matrix has two axes, not the shape {value.shape}")
    else:
        shape = value.shape
        rows, columns = np.nonzero(np.ones(shape) if isinstance(value, Array) else numbers(value))
        entries = value[rows, columns]
    return Matrix(tape, tape.triplets(shape, places(rows), places(columns), on(tape, entries)._node))


class Matrix:
    """A sparse matrix of a scheme. It takes `+`, `-`, `@`, `.T`, and `*` and `/` by a number."""

    __array_ufunc__ = None

    def __init__(self, tape: _native.Tape, matrix: _native.Matrix) -> None:
        self._tape, self._matrix = tape, matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self._matrix.shape()

    @property
    def T(self) -> "Matrix":
        return Matrix(self._tape, self._matrix.transpose())

    def __repr__(self) -> str:
        return f"<scheme matrix of shape {self.shape}>"

    def __mul__(self, factor: Any) -> "Matrix":
        if isinstance(factor, Matrix):
            raise InputError("the product of two matrices is written A @ B")
        return Matrix(self._tape, self._matrix.scale(on(self._tape, factor)._node))

    def __add__(self, other: Any) -> "Matrix":
        return Matrix(self._tape, self._matrix.plus(matrix_on(self._tape, other)._matrix))

    __rmul__, __radd__ = __mul__, __add__

    def __truediv__(self, divisor: Any) -> "Matrix":
        return self * (1 / divisor)

    def __neg__(self) -> "Matrix":
        return self * -1

    def __sub__(self, other: Any) -> "Matrix":
        return self + -matrix_on(self._tape, other)

    def __rsub__(self, other: Any) -> "Matrix":
        return -self + other

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Matrix) or getattr(other, "ndim", 1) == 2:
            if isinstance(other, Array | np.ndarray):
                return np.stack([self @ column for column in other.T], 1)
            return Matrix(self._tape, self._matrix.product(matrix_on(self._tape, other)._matrix))
        return Array(self._tape, self._matrix.times(on(self._tape, other)._node))

    def __rmatmul__(self, other: Any) -> Any:
        return self.T @ other if getattr(other, "ndim", 1) == 1 else matrix_on(self._tape, other) @ self

    def solve(self, right: Any) -> Array:
        """The x for which `self @ x` is `right`: a vector, a number for a vector full of it, or several columns."""
        right = on(self._tape, right)
        solution = Array(self._tape, self._matrix.solve((right.T if right.ndim == 2 else right)._node))
        return solution.T if right.ndim == 2 else solution
