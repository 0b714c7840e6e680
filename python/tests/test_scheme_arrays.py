"""A scheme's arrays do what NumPy's do, and mistakes are named where they are made."""

import math

import numpy as np
import pytest
import scipy.sparse
import scipy.special

from backsolve import ConvergenceError, InputError
from backsolve.scheme import Operation, Scheme

KNOWN = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4))


def assigned(a):
    b = a.copy()
    b[1:, ::2] += a[0, :2]
    b[0, [1, 3]] = 7
    b *= 2
    return b + a


EXPRESSIONS = [
    lambda a: 2**a / (1 - a) ** 1.5 - a[0] * a[:, :1] + 3 % (a + 1),
    lambda a: np.arctan(a) + np.cosh(-a) * np.log10(a) + scipy.special.erfc(a) + scipy.special.expit(a - 0.5),
    lambda a: np.log1p(1e-12 * a) * 1e12 + np.expm1(a) + np.logaddexp(a, 0.5) + np.hypot(a, 2) + np.cbrt(a - 0.5),
    lambda a: np.where((a > 0.3) & ~(a >= 0.7), np.sqrt(a), np.clip(a, 0.25, 0.8)) + np.maximum(a, a[::-1]),
    lambda a: a[-1, ::-2] * a[KNOWN > 0.2][:2] + a[[0, 2], [1, 1]] + a.T[None, 1, :2],
    lambda a: np.pad(a, ((1, 0), (2, 1)), constant_values=3) + np.pad(a, ((0, 1), (1, 2)), "wrap"),
    lambda a: np.concatenate([np.roll(a, 1, 1), np.flip(a), np.zeros((1, 4))]),
    lambda a: np.block([[np.diag(a[0]), np.tril(a).T], [np.ones((1, 4)), np.append(a[1, :2], 5)[None]]]),
    lambda a: np.hstack([0, np.tile(a[0], 2), np.stack([a[0, 0], 2.0])]),
    lambda a: np.diff(a, 2) * np.diff(a, axis=0, prepend=0)[:, :2],
    lambda a: a.sum(0) + a.mean(-1, keepdims=True) + a.max() * a.min(0) + np.std(a) + np.linalg.norm(a),
    lambda a: np.cumsum(a) * np.sort(a.ravel()) + np.trapezoid(a[0], KNOWN[1]),
    lambda a: a @ a.T @ KNOWN + KNOWN.T @ a[:, 0] + np.dot(a[0], a[1]) + np.outer(a[:, 0], a[0]),
    lambda a: np.linalg.solve(a[:, :3] + 2 * np.eye(3), a[:, 2:]),
    lambda a: np.interp(a, [0.2, 0.4, 0.5, 0.8], a[1]),
    assigned,
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_are_numpys_and_gradients_are_those_of_differences(expression):
    s = Scheme()
    found = expression(s.number("a", 1, count=12).reshape(3, 4) * KNOWN)
    np.testing.assert_allclose(s.simulate(found), expression(KNOWN), rtol=1e-12, strict=True)
    s.minimise(np.sin(found).sum())
    assert s.objective().check()


def test_matrices_are_scipys():
    s, slope = Scheme(), scipy.sparse.diags([1.0, -1.0], [0, -1], (5, 4))
    k, b = s.number("k", 2) * np.arange(1, 6), np.arange(4.0)
    own = s.matrix(slope).T @ s.diags({0: k}) @ slope / 3 - s.triplets([0, 0], [3, 3], k[:2], (4, 4)) + np.eye(4)
    right = slope.T @ np.diag(2.0 * np.arange(1, 6)) @ slope / 3 + np.eye(4)
    right[0, 3] -= 6
    np.testing.assert_allclose(
        s.simulate([own @ b, b @ own, own.solve(b)]), [right @ b, b @ right, np.linalg.solve(right, b)]
    )


def test_tridiagonal_systems_are_solved_along_the_first_axis():
    s = Scheme()
    found = s.simulate(s.solve_tridiagonal(-1, s.number("k", 3) + KNOWN[0], KNOWN[1:], KNOWN))
    for column, right in enumerate(KNOWN.T):
        matrix = np.diag([-1, -1], -1) + (3 + KNOWN[0, column]) * np.eye(3) + np.diag(right[1:], 1)
        np.testing.assert_allclose(matrix @ found[:, column], right)


MISTAKES = [
    ("`add`.*shapes \\[3\\] and \\[2\\]", lambda s, u: u + u[1:]),
    ("`index`.*out of bounds", lambda s, u: u[3]),
    ("`concatenate`", lambda s, u: np.concatenate([u, u[None]])),
    ("`diagonals` at test_scheme_arrays.py:\\d+.*2 entries fit", lambda s, u: s.diags({0: u, 1: u})),
    ("`solve`.*right side \\[2\\]", lambda s, u: s.diags({0: u}).solve(u[1:])),
    ("`root`.*given shape \\[3\\] but returns \\[2\\]", lambda s, u: s.root(np.diff, u)),
    ("`march`.*returns \\[\\]", lambda s, u: s.march(lambda v, k: v.sum(), u, 4)),
    ("`subtract`", lambda s, u: s.march(lambda v, k: s.root(lambda w: w - v[1:], v), u, 4)),
    ("returned nothing", lambda s, u: s.root(lambda v: None, u)),
    ("use np.where", lambda s, u: u if u[0] > 0 else -u),
    ("not math's", lambda s, u: math.exp(u[0])),
    ("cannot hold", lambda s, u: np.zeros(3).__iadd__(u)),
    ("do not take `fft`", lambda s, u: np.fft.fft(u)),
    ("another scheme", lambda s, u: u + Scheme().array(1)),
    ("readings have shape \\(3, 1\\)", lambda s, u: s.observe("y", u, np.ones((3, 1)))),
    ("6 readings", lambda s, u: s.observe("y", u, np.ones((2, 3)))),
    ("depends on no unknown", lambda s, u: s.observe("y", np.ones(3), np.ones(3))),
    ("already has a `u`", lambda s, u: s.number("u", 1)),
    ("did you mean `range`", lambda s, u: s.number("k", 1, rnage=[0, 1])),
    ("takes 1 argument", lambda s, u: s.function("f", "x", 1)(u, u)),
    ("nothing to fit", lambda s, u: s.solve()),
]


@pytest.mark.parametrize(("message", "mistake"), MISTAKES)
def test_a_mistake_is_raised_at_once_and_leaves_the_scheme_usable(message, mistake):
    s = Scheme()
    u = s.number("u", 1, count=3)
    with pytest.raises(InputError, match=message):
        mistake(s, u)
    assert s.simulate(s.march(lambda v, k: 2 * v, u, 2)[-1].sum()) == 12


@pytest.mark.parametrize(
    ("message", "model"),
    [
        (
            "`solve` at test_scheme_arrays.py:\\d+: the matrix is singular",
            lambda s, k: s.diags({0: k * np.arange(3)}).solve(1),
        ),
        (
            "`root` at test_scheme_arrays.py:\\d+: Newton's method",
            lambda s, k: s.root(lambda u: u**2 + k**2 + 1, np.full(3, 0.7)),
        ),
        (
            "`fails` at .*ZeroDivisionError",
            lambda s, k: Operation(lambda a: 1 // 0, derivative=abs, name="fails")(k + np.ones(3)),
        ),
    ],
)
def test_a_computation_that_fails_is_named(message, model):
    s = Scheme()
    s.observe("y", model(s, s.number("k", 1)), [1, 2, 3])
    with pytest.raises(ConvergenceError, match=message):
        s.solve()
