"""Finds the unknowns in your equations from your measurements, with honest uncertainty.

>>> import backsolve
>>> result = backsolve.solve(
...     states=["y"],
...     equations=["dt(y) = -k*y", "y = 1 at t = 0"],
...     domain={"t": [0, 3]},
...     unknown={"k": 1},
...     data={"t": [1, 2, 3], "y": [0.51, 0.24, 0.13]},
... )
>>> round(result.unknowns["k"].value, 1)
0.7
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._errors import ConvergenceError, Error, InputError, ResultWarning
from ._native import __version__

if TYPE_CHECKING:
    from ._batch import solve_many, tabulate
    from ._estimators import MultiFidelityClassifier as MultiFidelityClassifier
    from ._estimators import MultiFidelityRegressor as MultiFidelityRegressor
    from ._fit import fit
    from ._problem import check, example, simulate, solve
    from ._result import Estimate, Result, compare, load
    from ._run import Progress

# Each name's module is imported at its first use, so that the command starts without NumPy.
_HOMES = {
    "Estimate": "_result",
    "MultiFidelityClassifier": "_estimators",
    "MultiFidelityRegressor": "_estimators",
    "Progress": "_run",
    "Result": "_result",
    "check": "_problem",
    "compare": "_result",
    "example": "_problem",
    "fit": "_fit",
    "load": "_result",
    "simulate": "_problem",
    "solve": "_problem",
    "solve_many": "_batch",
    "tabulate": "_batch",
}

# The estimators are left out, so that `import *` works without scikit-learn.
__all__ = [
    "ConvergenceError",
    "Error",
    "Estimate",
    "InputError",
    "Progress",
    "Result",
    "ResultWarning",
    "__version__",
    "check",
    "compare",
    "example",
    "fit",
    "load",
    "simulate",
    "solve",
    "solve_many",
    "tabulate",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'backsolve' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f".{_HOMES[name]}", __name__), name))


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
