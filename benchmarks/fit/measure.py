"""Runs backsolve or SMT on a folder of tables and scores the predictions."""

import io
import json
import resource
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

Scores = dict[str, float]


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
    return table[:, :-1], table[:, -1]


def score(mean: np.ndarray, sd: np.ndarray, truth: np.ndarray, seconds: float) -> Scores:
    """The density is that of the truth in units of its own sd; an sd of zero counts as 1e-9 of those."""
    miss, sd = (mean - truth) / truth.std(), np.maximum(sd / truth.std(), 1e-9)
    return {
        "error": float(np.linalg.norm(mean - truth) / np.linalg.norm(truth)),
        "density": float(np.mean(-0.5 * (miss / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)))),
        "coverage": float(np.mean(np.abs(miss) <= 1.96 * sd)),
        "seconds": seconds,
    }


def run_backsolve(program: str, folder: Path, *options: str, threads: int = 1) -> Scores:
    """`seconds` is the processor time of the whole command, files and report included; `wall` is the fit's own."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def call(*arguments: str | Path) -> str:
        return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout

    with tempfile.TemporaryDirectory() as scratch:
        result, points = Path(scratch, "result"), Path(scratch, "points.csv")
        lines = (folder / "test.csv").read_text().splitlines()
        points.write_text("\n".join(line.rsplit(",", 1)[0] for line in lines))
        tables = folder / "low.csv", folder / "high.csv"
        start = used()
        summary = json.loads(call("fit", *tables, "-o", result, "--json", "--threads", str(threads), *options))
        seconds = used() - start
        predicted = np.genfromtxt(io.StringIO(call("predict", result, points)), delimiter=",", names=True)
    scores = score(predicted["y"], predicted["y_sd"], read(folder / "test.csv")[1], seconds)
    return scores | {"wall": summary["seconds"]}


def run_smt(folder: Path) -> Scores:
    """Co-kriging with ten starts. It is told which problems are noisy, and only its training is timed."""
    from smt.applications.mfk import MFK

    warnings.simplefilter("ignore")
    points, truth = read(folder / "test.csv")
    noisy = folder.name.startswith("noisy")
    model = MFK(theta0=[0.1] * points.shape[1], eval_noise=noisy, n_start=10, print_global=False, seed=0)
    model.set_training_values(*read(folder / "low.csv"), name=0)
    model.set_training_values(*read(folder / "high.csv"))
    start = time.process_time()
    model.train()
    seconds = time.process_time() - start
    sd = np.sqrt(np.maximum(model.predict_variances(points).ravel(), 0))
    return score(model.predict_values(points).ravel(), sd, truth, seconds)
