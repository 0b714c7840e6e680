"""An unknown number: X in -X u'' = 2, from u(0.5) = 0.25."""

from backsolve.scheme import Scheme

n = 100
s = Scheme("Poisson's equation with an unknown number")
X = s.number("X", guess=10)
u = (X * n**2 * s.diags({-1: -1, 0: 2, 1: -1}, n - 1)).solve(2)
s.observe("u", u[49], 0.25)
result = s.solve()
print(result)
