"""Long runs: threads, callbacks, progress and Ctrl-C. One that cannot be stopped would hang its test."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import backsolve


class Enough(Exception):
    pass


def stop(_progress):
    raise Enough


def test_the_callback_hears_stages_on_the_calling_thread(decay):
    heard = []
    backsolve.solve(**decay, callback=lambda progress: heard.append((progress.stage, threading.current_thread())))
    assert heard[0] == ("searching from the guess", threading.current_thread())


def test_an_exception_stops_the_run_and_the_next_one_is_unharmed(endless, decay):
    expected = backsolve.solve(**decay).unknowns
    with pytest.raises(Enough):
        backsolve.solve(**endless, callback=stop)
    assert backsolve.solve(**decay).unknowns == expected


@pytest.mark.parametrize(
    ("example", "options"),
    [
        ("poisson-law", {}),
        ("reactive-transport", {"uncertainty": "mcmc"}),
        ("reactive-transport", {"method": "pinn"}),
        ("reactive-transport", {"method": "pinn", "optimizer": "adam"}),
    ],
)
@pytest.mark.parametrize("stages", [1, 2])
def test_every_route_can_be_stopped(tmp_path, example, options, stages):
    heard = []

    def stop_later(progress):
        heard.append(progress)
        if len(heard) == stages:
            raise Enough

    with pytest.raises(Enough):
        backsolve.solve(backsolve.example(example, tmp_path), options=options, callback=stop_later)


def test_a_fit_can_be_stopped():
    x = np.linspace(0, 1, 50)
    network = {"optimizer": "adam", "steps": 10**9}
    with pytest.raises(Enough):
        backsolve.fit({"x": x, "y": np.sin(x)}, method="network", network=network, callback=stop)


@pytest.mark.parametrize("run", [backsolve.solve, lambda keys, **more: backsolve.solve_many([keys] * 9, **more)])
def test_ctrl_c_stops_a_run_which_holds_no_gil_and_shows_progress(endless, run, capsys):
    # A shell starts its background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread could not run if the solver held the GIL.
    threading.Timer(0.8, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(endless, progress=True)
    shown = capsys.readouterr().err
    assert "1 s  " in shown and shown.endswith(" \r")


def test_the_answer_does_not_depend_on_the_threads(pumping):
    assert backsolve.solve(pumping, threads=1).unknowns == backsolve.solve(pumping, threads=3).unknowns


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_other_processes_solve_after_this_one_has(decay, method):
    expected = backsolve.solve(decay).unknowns
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(backsolve.solve, decay).result(timeout=120).unknowns == expected


def test_the_package_loads_no_more_than_it_needs():
    script = """
import sys, backsolve.__main__
assert "numpy" not in sys.modules
from backsolve import *
assert not {"pandas", "sklearn", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
