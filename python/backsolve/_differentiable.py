"""What the bridges to PyTorch and JAX share."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from . import _native
from ._errors import InputError
from ._problem import Keys, ProblemLike, source_of


class Differentiable:
    """A problem's forward model: from its unknowns, as keywords, to its value at every reading.

    A number is a scalar. A function is a vector of its values at its `nodes`, which `form` and `size` choose. An
    unknown that is left out stays at its guess. First derivatives only.

    Args:
        problem: As for `backsolve.solve`, and so are the keys.
        tolerance: The relative accuracy of the solver.

    Attributes:
        guesses: The guess of each unknown, in the shape that it takes.
        nodes: For each function, the value of each of its arguments at every node.
        observed: The readings, in the order of the model's values.
        sigma: Their stated errors; NaN where there is none.
    """

    def __init__(self, problem: ProblemLike = None, *, tolerance: float = 1e-6, **keys: Unpack[Keys]) -> None:
        self._model = _native.Differentiable(source_of(problem, keys), tolerance)
        arguments = self._model.arguments()
        self.guesses = {name: np.full(count if nodes else (), guess) for name, count, guess, nodes in arguments}
        self.nodes = {name: {of: np.array(own) for of, own in nodes} for name, _, _, nodes in arguments if nodes}
        self.observed, self.sigma = self._model.readings()

    def _parts(self, unknowns: Mapping[str, Any], convert: Callable[[Any], Any]) -> list[Any]:
        """Each unknown as a flat array of the framework's, in the model's order."""
        if stray := unknowns.keys() - self.guesses.keys():
            raise InputError(f"the problem has no unknown `{min(stray)}`; it has {', '.join(self.guesses)}")
        parts = {name: convert(unknowns.get(name, guess)).reshape(-1) for name, guess in self.guesses.items()}
        for name, guess in self.guesses.items():
            if len(parts[name]) != guess.size:
                raise InputError(f"`{name}` takes {guess.size} value(s), not {len(parts[name])}")
        return list(parts.values())
