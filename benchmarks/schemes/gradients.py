"""The CPU time of a loss and its gradient on four Poisson problems, from Python, on one thread.

    python benchmarks/schemes/gradients.py jax      # beside the same computations in JAX
    python benchmarks/schemes/gradients.py cells    # from 100 to a million cells

Both sides get the same networks and weights, and their losses and gradients are compared before they are timed.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np

from backsolve.scheme import Objective, Scheme

NETWORK = {"form": "network", "size": [20, 20, 20]}
NOISE = np.random.default_rng(0).normal(size=(10, 64))
SAMPLES = np.random.default_rng(1).uniform(0.1, 0.7, 64)


def seconds(work: Callable[[], object]) -> float:
    """The least of nine batches of about 40 ms each, or of two longer calls."""

    def batch(count: int) -> float:
        start = time.process_time()
        for _ in range(count):
            work()
        return (time.process_time() - start) / count

    count = int(0.04 / batch(2 if batch(1) > 0.01 else 20)) + 1
    return min(batch(count) for _ in range(9 if count > 1 else 2))


def inner(n: int) -> Any:
    return np.arange(1, n) / n


def field_source(x: Any) -> Any:
    return 2 * (1 + x - x**2) / (1 + x**2) ** 2


def law_source(x: Any) -> Any:
    w = 1 + 100 * (x * (1 - x)) ** 2
    return -2 - 2 / w - 200 * x * (1 - x) * (1 - 2 * x) ** 2 / w**2


def middle(s: Scheme, X: Any, n: int, by_entry: bool) -> Any:
    """With X in every entry the matrix is factorised for each X. As a factor of a known matrix, it is not."""
    matrix = s.diags({-1: -X, 0: 2 * X, 1: -X}, n - 1) if by_entry else X * s.diags({-1: -1, 0: 2, 1: -1}, n - 1)
    return matrix.solve(2 / n**2)[n // 2 - 1]


def parameter(n: int, by_entry: bool = True) -> Objective:
    s = Scheme()
    s.minimise((middle(s, s.number("X", 10), n, by_entry) - 0.25) ** 2)
    return s.objective()


def field(n: int, **form: Any) -> Objective:
    s, x = Scheme(), inner(n)
    X = (s.function("X", "x", 1, **(form or NETWORK))(np.linspace(0, 1, n + 1))) ** 2
    k = (X[1:] + X[:-1]) * n**2 / 2
    u = s.diags({-1: -k[1:-1], 0: k[1:] + k[:-1], 1: -k[1:-1]}).solve(field_source(x))
    s.minimise(np.sum((u - x * (1 - x)) ** 2))
    return s.objective()


def law(n: int, **form: Any) -> Objective:
    s, x = Scheme(), inner(n)
    X = s.function("X", "u", 1, **(form or NETWORK))

    def residual(u: Any) -> Any:
        w = np.pad(u, 1)
        return X.derivative()(u) * ((w[2:] - w[:-2]) * n / 2) ** 2 + X(u) * np.diff(w, 2) * n**2 - law_source(x)

    s.minimise(np.sum((s.root(residual, x * (1 - x)) - x * (1 - x)) ** 2))
    return s.objective()


def stochastic(n: int, way: str) -> Objective:
    s = Scheme()
    X = np.exp(s.function("X", [f"z{k}" for k in range(10)], 0, **NETWORK)(*NOISE))
    if way == "batch":
        u = s.solve_tridiagonal(-X, 2 * X, -X, np.full((n - 1, 64), 2 / n**2))[n // 2 - 1]
    else:
        u = s.map(lambda own: middle(s, own, n, way == "one by one"), X)
    s.minimise(abs(np.sort(u) - np.sort(SAMPLES)).mean())
    return s.objective()


def trained(objective: Objective) -> Any:
    from scipy.optimize import minimize

    options = {"maxiter": 3000, "maxcor": 50, "ftol": 0, "gtol": 0}
    return minimize(objective, objective.guess, jac=True, method="L-BFGS-B", options=options).x


def beside_jax() -> None:
    import in_jax

    jobs: list[tuple[str, Callable[[], Objective], Any]] = [
        ("number", lambda: parameter(100), in_jax.parameter),
        ("number, as a factor", lambda: parameter(100, False), in_jax.parameter),
        ("field", lambda: field(100), in_jax.field),
        ("law, at the guess", lambda: law(100), in_jax.law),
        ("law, at the answer", lambda: law(100), in_jax.law),
        ("distribution, in a batch", lambda: stochastic(100, "batch"), in_jax.stochastic),
        ("distribution, one by one", lambda: stochastic(100, "one by one"), in_jax.stochastic),
        ("distribution, as a factor", lambda: stochastic(100, "factor"), in_jax.stochastic),
    ]
    for name, build, peer in jobs:
        objective = build()
        x = trained(objective) if "answer" in name else objective.guess
        start = time.process_time()
        theirs = in_jax.compiled(peer(np.array(objective.intervals.get("X", []))), x)
        compiling = time.process_time() - start
        for own, other in zip(objective(x), theirs(x), strict=True):
            np.testing.assert_allclose(np.asarray(own), other, 1e-5, 1e-6 * np.abs(other).max() + 1e-12, err_msg=name)
        # Two points in turn, so that neither side can reuse its last result.
        points = [x, x * (1 + 1e-12)]
        ours, peers = (seconds(lambda f=f, all=points: [f(own) for own in all]) / 2 for f in (objective, theirs))  # type: ignore[misc]
        setting_up = seconds(lambda build=build, x=x: build()(x))  # type: ignore[misc]
        figures = {"ms": ours, "jax_ms": peers, "setup_ms": setting_up, "jax_setup_ms": compiling}
        print(json.dumps({"unknown": name} | {key: round(1e3 * own, 4) for key, own in figures.items()}))


def by_cells() -> None:
    jobs: dict[str, Callable[[int], Objective]] = {
        "number": parameter,
        "field, network": field,
        "field, spline": lambda n: field(n, form="spline"),
        "law, network": law,
        "law, spline": lambda n: law(n, form="spline"),
    }
    sizes = [10**power for power in range(2, 7)]
    print(f"{'ns for each cell':18}" + "".join(f"{n:>10}" for n in sizes))
    for name, build in jobs.items():
        times = []
        for n in sizes:
            objective = build(n)
            points = [objective.guess, objective.guess * (1 + 1e-9) + 1e-9]
            times.append(seconds(lambda f=objective, all=points: [f(own) for own in all]) / 2 / n)  # type: ignore[misc]
        print(f"{name:18}" + "".join(f"{own * 1e9:10.0f}" for own in times), flush=True)


if __name__ == "__main__":
    {"jax": beside_jax, "cells": by_cells}[sys.argv[1]]()
