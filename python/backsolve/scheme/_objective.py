"""A scheme's loss as a plain function."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from ._array import Array, numbers


class Check(NamedTuple):
    """The outcome of comparing derivatives with differences. It is true if they agree."""

    passes: bool
    error: float
    worst: str

    def __bool__(self) -> bool:
        return self.passes


class Objective:
    """The loss and its exact gradient, as `scipy.optimize.minimize(objective, objective.guess, jac=True)` takes them.

    Attributes:
        guess: The arguments at the guess: the unknown numbers, coefficients of functions, and all weights of networks.
        bounds: The least and the greatest value of each.
        places: The slice of each unknown among them, by name.
        intervals: For each function, what each of its arguments spans.
    """

    def __init__(self, objective: _native.Objective) -> None:
        self._objective = objective
        self.guess = objective.guess()
        self.bounds = objective.bounds().reshape(-1, 2)
        self.places = {name: slice(first, end) for name, first, end, _ in objective.unknowns()}
        self.intervals = {name: intervals for name, _, _, intervals in objective.unknowns() if intervals}

    def __call__(self, x: ArrayLike) -> tuple[float, NDArray[np.float64]]:
        return self._objective.value_and_gradient(np.asarray(x, float).ravel())

    def value(self, x: ArrayLike) -> float:
        """The loss alone."""
        return self._objective.value(numbers(x).ravel())

    def evaluate(self, x: ArrayLike, array: Array) -> NDArray[Any]:
        """Any array of the scheme at these arguments."""
        return self._objective.evaluate(numbers(x).ravel(), array._node).reshape(array.shape)

    def check(self, x: ArrayLike | None = None) -> Check:
        """Compares the gradient with differences, at `x` or at the guess."""
        return Check(*self._objective.check(self.guess if x is None else numbers(x).ravel()))
