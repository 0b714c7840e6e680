"""An unknown field: X(x) in -(X u')' = f, from u = x(1 - x). The answer is 1/(1 + x^2)."""

import numpy as np

from backsolve.scheme import Scheme

n = 100
x = np.arange(1, n) / n
s = Scheme("Poisson's equation with an unknown field")
X = s.function("X", of="x", guess=1, range=(0, np.inf), form="network")
faces = X((np.arange(n) + 0.5) / n) * n**2
A = s.diags({-1: -faces[1:-1], 0: faces[1:] + faces[:-1], 1: -faces[1:-1]})
u = A.solve(2 * (1 + x - x**2) / (1 + x**2) ** 2)
s.observe("u", u, x * (1 - x), at={"x": x})
result = s.solve()
print(result)
