"""A Python function as the model."""

import os
import threading
import time

import numpy as np
import pytest

import backsolve

TIMES = np.linspace(0.2, 4, 20)
DATA = {"t": TIMES, "y": 2 * np.exp(-0.7 * TIMES) + np.random.default_rng(0).normal(0, 0.02, 20)}
KEYS = {"inputs": ["t"], "unknown": {"a": 1, "k": {"guess": 1, "range": [0, np.inf]}}, "data": DATA}


def solve(function, **model):
    return backsolve.solve(model={"function": function, "outputs": ["y"], **model}, threads=2, **KEYS)


def assert_as_formula(result):
    right = backsolve.solve(define={"y": "a*exp(-k*t)"}, **KEYS)
    for name, own in right.unknowns.items():
        assert abs(result.unknowns[name].value - own.value) < 0.01 * own.sd
        assert result.unknowns[name].sd == pytest.approx(own.sd, rel=0.01)
    assert result.predict(t=[9])["y_sd"] == pytest.approx(right.predict(t=[9])["y_sd"], rel=0.02)


@pytest.mark.parametrize("isolate", [True, False])
def test_it_gives_what_the_formula_gives(isolate):
    assert_as_formula(solve(lambda a, k, t: a * np.exp(-k * t), isolate=isolate))


def test_runs_that_raise_crash_hang_or_print_are_survived(tmp_path):
    def fragile(a, k, t):
        print("a line that is no reply")
        for index, trouble in enumerate([lambda: 1 / 0, lambda: os._exit(3), lambda: time.sleep(1000)]):
            if 0.9 < a < 3 and k < 0.9 and not (tmp_path / str(index)).exists():
                (tmp_path / str(index)).touch()
                trouble()
        return {"y": a * np.exp(-k * t)}

    result = solve(fragile, timeout=2)
    assert_as_formula(result)
    assert len(list(tmp_path.iterdir())) == 3 and any("failed and were left out" in note for note in result.notes)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda a, k: a, backsolve.InputError, "called with the keywords a, k, t"),
        (lambda a, k, t: {"z": t}, backsolve.InputError, "no column `y`"),
        (lambda a, k, t: None, backsolve.InputError, "must return"),
        (lambda a, k, t: t[1:], backsolve.ConvergenceError, "19 rows for 20"),
        (lambda a, k, t: t * np.nan, backsolve.ConvergenceError, "no finite value for `y` at t = 0.2"),
        (lambda a, k, t: t[99], backsolve.ConvergenceError, "raised IndexError .* index 99"),
        (lambda a, k, t, lock=threading.Lock(): t, backsolve.InputError, "isolate=False"),  # noqa: B008
    ],
)
def test_a_model_that_never_works_is_explained(function, error, message):
    with pytest.raises(error, match=message):
        solve(function)
