"""An unknown distribution: that of X in -X u'' = 2, from samples of u(0.5) with two modes."""

import numpy as np

from backsolve.scheme import Scheme

n = 100
random = np.random.default_rng(0)
samples = random.normal(random.choice([0.25, 0.55], 10_000), 0.1)
s = Scheme("Poisson's equation with a random coefficient")
X = s.random("X", guess=1, range=(0, np.inf))
u = (X * n**2 * s.diags({-1: -1, 0: 2, 1: -1}, n - 1)).solve(2)
s.observe("u", u[49], samples)
result = s.solve()
print(result)
