"""An unknown law: X(u) in (X u')' = f, from u = x(1 - x). The answer is 1 + 1/(1 + 100 u^2)."""

import numpy as np

from backsolve.scheme import Array, Scheme

n = 100
x = np.arange(1, n) / n
w = 1 + 100 * (x * (1 - x)) ** 2
f = -2 - 2 / w - 200 * x * (1 - x) * (1 - 2 * x) ** 2 / w**2
s = Scheme("Poisson's equation with an unknown law")
X = s.function("X", of="u", guess=1, range=(0, np.inf), form="network")


def residual(u: Array) -> Array:
    whole = np.pad(u, 1)
    slope, bend = (whole[2:] - whole[:-2]) * n / 2, np.diff(whole, 2) * n**2
    # Calling X at the ends too makes it span u = 0.
    return X.derivative()(u) * slope**2 + X(whole)[1:-1] * bend - f


s.observe("state", s.root(residual, np.zeros(n - 1)), x * (1 - x), at={"x": x})
result = s.solve()
print(result)
