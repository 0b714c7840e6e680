import subprocess
import sys

import numpy as np
import pytest

import backsolve


@pytest.fixture
def decay():
    """The keys of y' = -k*y, with readings for k = 0.7."""
    t = np.linspace(0.25, 3, 12)
    return {
        "states": ["y"],
        "equations": ["dt(y) = -k*y", "y = y0 at t = 0"],
        "domain": {"t": [0, 3]},
        "define": {"y0": 1},
        "unknown": {"k": {"guess": 1, "range": [0, np.inf]}},
        "data": {"t": t, "y": np.exp(-0.7 * t) + 1e-3 * np.random.default_rng(1).standard_normal(12)},
    }


@pytest.fixture
def endless():
    """The keys of a problem that takes minutes."""
    return {
        "states": ["y"],
        "equations": ["dtt(y) = -w^2*sin(y)", "y = 1 at t = 0", "dt(y) = 0 at t = 0"],
        "domain": {"t": [0, 300]},
        "unknown": {"w": {"guess": 3, "range": [1, 10]}},
        "data": {"t": np.linspace(1, 300, 50), "y": np.cos(np.linspace(1, 300, 50))},
        "options": {"starts": 10_000},
    }


@pytest.fixture
def pumping(tmp_path):
    return backsolve.example("pumping-test", tmp_path / "pumping")


@pytest.fixture
def command():
    def run(*arguments):
        line = [sys.executable, "-m", "backsolve", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, encoding="utf-8", check=False, timeout=120)

    return run
