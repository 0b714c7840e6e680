"""Your own discretisation as NumPy code. Python records it once, and Rust runs it with exact derivatives.

>>> from backsolve.scheme import Scheme
>>> s = Scheme()
>>> k = s.number("k", guess=10)
>>> u = (k * s.diags({-1: -1e4, 0: 2e4, 1: -1e4}, 99)).solve(2.0)
>>> s.observe("u", u[49], 0.25, sigma=0.01)
>>> round(s.solve().unknowns["k"].value, 6)
1.0
"""

from ._array import Array
from ._matrix import Matrix
from ._objective import Check, Objective
from ._operation import Operation
from ._scheme import Function, Scheme

__all__ = ["Array", "Check", "Function", "Matrix", "Objective", "Operation", "Scheme"]
