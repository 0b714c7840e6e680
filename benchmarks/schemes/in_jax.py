"""The four problems in JAX, as fast as we could write them: tridiagonal solves, and Jacobians and adjoints by hand.

Each function takes the intervals that the network's inputs are scaled from, and gives the loss with its gradient.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gradients import NOISE, SAMPLES, field_source, inner, law_source

jax.config.update("jax_enable_x64", True)
N = 100
X = inner(N)
OBSERVED = X * (1 - X)
Loss = Callable[[Any], tuple[Any, Any]]


def compiled(loss: Loss, weights: Any) -> Loss:
    ready = jax.jit(loss).lower(weights).compile()
    return lambda own: jax.block_until_ready(ready(own))


def network(weights: Any, intervals: Any, inputs: Any) -> Any:
    layer = (2 * inputs - intervals.sum(1)) / np.ptp(intervals, axis=1)
    for width in 20, 20, 20, 1:
        matrix, bias, weights = jnp.split(weights, [layer.shape[-1] * width, (layer.shape[-1] + 1) * width])
        layer = layer @ matrix.reshape(-1, width) + bias
        layer = jnp.tanh(layer) if width > 1 else layer[..., 0]
    return layer


def tridiagonal(below: Any, diagonal: Any, above: Any, right: Any) -> Any:
    return jax.lax.linalg.tridiagonal_solve(jnp.pad(below, (1, 0)), diagonal, jnp.pad(above, (0, 1)), right[:, None])[
        :, 0
    ]


def parameter(_: Any) -> Loss:
    def loss(x: Any) -> Any:
        beside = jnp.full(N - 2, -x[0])
        return (tridiagonal(beside, jnp.full(N - 1, 2 * x[0]), beside, jnp.full(N - 1, 2 / N**2))[49] - 0.25) ** 2

    return jax.value_and_grad(loss)


def field(intervals: Any) -> Loss:
    def faces(weights: Any) -> Any:
        nodes = (1 + network(weights, intervals, np.linspace(0, 1, N + 1)[:, None])) ** 2
        return (nodes[1:] + nodes[:-1]) * N**2 / 2

    def loss(weights: Any) -> tuple[Any, Any]:
        k, back = jax.vjp(faces, weights)
        matrix = -k[1:-1], k[1:] + k[:-1], -k[1:-1]
        u = tridiagonal(*matrix, field_source(X))
        adjoint = tridiagonal(*matrix, 2 * (u - OBSERVED))
        return jnp.sum((u - OBSERVED) ** 2), back(-jnp.diff(jnp.pad(u, 1)) * jnp.diff(jnp.pad(adjoint, 1)))[0]

    return loss


def law(intervals: Any) -> Loss:
    def with_slope(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda u: jax.jvp(function, (u,), (jnp.ones_like(u),))

    def values(weights: Any) -> Callable[[Any], Any]:
        return with_slope(lambda u: 1 + network(weights, intervals, u[:, None]))

    def differences(u: Any) -> tuple[Any, Any]:
        w = jnp.pad(u, 1)
        return (w[2:] - w[:-2]) * N / 2, jnp.diff(w, 2) * N**2

    def residual(u: Any, value: Any, slope: Any) -> Any:
        first, second = differences(u)
        return slope * first**2 + value * second - law_source(X)

    def loss(weights: Any) -> tuple[Any, Any]:
        def newton(state: Any) -> Any:
            u = state[0]
            ((value, slope), (_, bend)), (first, second) = with_slope(values(weights))(u), differences(u)
            drift, spread = slope * first * N, value * N**2
            matrix = (spread - drift)[1:], bend * first**2 + slope * second - 2 * spread, (spread + drift)[:-1]
            step = tridiagonal(*matrix, residual(u, value, slope))
            return u - step, matrix, abs(step).max()

        u, matrix, _ = jax.lax.while_loop(lambda state: state[2] > 1e-8, newton, (OBSERVED, (X[1:], X, X[1:]), 1.0))
        adjoint = tridiagonal(matrix[2], matrix[1], matrix[0], 2 * (u - OBSERVED))
        return jnp.sum((u - OBSERVED) ** 2), jax.grad(lambda own: -adjoint @ residual(u, *values(own)(u)))(weights)

    return loss


def stochastic(intervals: Any) -> Loss:
    def loss(weights: Any) -> Any:
        x = jnp.exp(network(weights, intervals, NOISE.T))

        # Thomas's algorithm for all 64 samples at once, which is quicker than batched LAPACK.
        def eliminate(above: Any, _: None) -> Any:
            pivot = x * (2 - above[0])
            return ((x / pivot, (2 / N**2 + x * above[1]) / pivot),) * 2

        rows = jax.lax.scan(eliminate, (0 * x, 0 * x), None, N - 1)[1]
        u = jax.lax.scan(lambda below, row: (row[1] + row[0] * below,) * 2, 0 * x, rows, reverse=True)[1][49]
        return abs(jnp.sort(u) - np.sort(SAMPLES)).mean()

    return jax.value_and_grad(loss)
