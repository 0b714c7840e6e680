"""The jobs that another tool does too, each timed right after that tool on the same core.

The reference folder holds `cases` and `peers`. Our time for a case is its result's `seconds`, since the peers' leave out
imports, compilation and files.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interfaces import PROJECT, built, median_milliseconds, pinned

# The job, our milliseconds, the peer, and its milliseconds.
Races = Iterator[tuple[str, float, str, float]]


def rows_of(*command: object, folder: Path = PROJECT) -> list[dict[str, Any]]:
    """The lines of JSON that a program prints, on one core."""
    environment = os.environ | {"PYTHON": sys.executable, "CORE": pinned(1)[-1]}
    printed = subprocess.check_output([*pinned(1), *map(str, command)], cwd=folder, env=environment)
    return [json.loads(line) for line in printed.splitlines()]


def peer(reference: Path, *arguments: object) -> list[dict[str, Any]]:
    return rows_of("./run.sh", *arguments, folder=reference / "peers")


def our_time(folder: Path, *words: object, threads: int = 1) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [*pinned(threads), built("--bin", "backsolve"), *map(str, words), "-o", scratch, "--json"]
        return median_milliseconds(
            lambda: json.loads(subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL))["seconds"]
        )


def ours(reference: Path, case: str, *settings: str) -> float:
    return our_time(reference / "cases" / case, "solve", ".", *(f"--set={setting}" for setting in settings))


def fits(reference: Path) -> Races:
    """Each beside the fastest peer that uses both levels; SMT's co-kriging is that on all of them."""
    for case in ("forrester", "discontinuous", "nonlinear", "phase-shift", "three-levels"):
        folder = reference / "cases" / "fit" / case
        tables = [name for name in ("low.csv", "mid.csv", "high.csv") if (folder / name).exists()]
        theirs = min(row["fit_cpu_s"] for row in peer(reference, "fit_peers.py", folder, "smt_mfk", "--seeds=3"))
        yield f"fit/{case}", our_time(folder, "fit", *tables), "SMT, co-kriging", 1e3 * theirs
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, reference / "cases/fit/dim20/make.py"], cwd=scratch, check=True)
        last = peer(reference, "dim20_jax.py", scratch, "mini", 30, "silu")[-1]
        job, theirs = "fit/dim20, to an error under 0.04", f"JAX, to an error of {last['rel_l2']:.2g}"
        alone, shared = (our_time(Path(scratch), "fit", "low.csv", "high.csv", threads=count) for count in (1, 2))
        yield job, alone, theirs, 1e3 * last["fit_cpu_s"]
        yield "the same on two cores", shared, "ours on one", alone


def numbers(reference: Path) -> Races:
    rows = [row for row in peer(reference, "calibrate_scipy.py") if "fit" in row]
    times = {f"{row['tool']}, {row['grid']}": row["fit"]["cpu_ms"] for row in rows}
    case, fastest, usual = "numbers/reactive-1", min(times, key=lambda name: times[name]), "scipy odeint LSODA, fd"
    single = ours(reference, case, "options.starts=1", "options.uncertainty=laplace")
    yield "two rate constants, one start", single, fastest, times[fastest]
    yield "the same with defaults", ours(reference, case), usual, times[usual]


def functions(reference: Path) -> Races:
    for job, name in (("function", "field"), ("functional", "law")):
        rows = peer(reference, "tutorial_jax.py", job)

        def best(model: str, rows: list[dict[str, Any]] = rows) -> float:
            medians = [
                row["0.0001"]["median_cpu_wall_iters"]
                for row in rows
                if model in row.get("model", "") and "0.0001" in row
            ]
            return 1e3 * min(median[0] for median in medians if median)

        case = f"functions/poisson-{name}"
        yield f"a {name} as a network", ours(reference, case, "unknown.X.form=network"), "JAX", best("NN")
        yield "the same with defaults", ours(reference, case), "that network", best("NN")
        if name == "field":
            yield "the same", ours(reference, case), "JAX, a Chebyshev basis picked by hand", best("heb")


def fields(reference: Path) -> Races:
    rows = peer(reference, "field2d.py", 10, 64, 128, 512)
    run = next(1e3 * row["run_cpu_s"] for row in rows if row.get("method") == "gauss-newton")
    yield "a 2-D field with its band", ours(reference, "meshes/aquifer"), "five runs of Gauss-Newton", 5 * run
    for own in rows_of(built("--bench", "darcy")):
        theirs = min(row["loss_grad"]["cpu_ms"] for row in rows if row["n"] == own["cells"] and "loss_grad" in row)
        yield f"its gradient on {own['cells']}² cells", own["ms"], "CHOLMOD, assembly precomputed", theirs


def distributions(reference: Path) -> Races:
    rows = [row for row in peer(reference, "tutorial_jax.py", "stochastic") if "variant" in row]
    case, plain = "random/poisson-samples", "options.uncertainty=none"
    best = min(row["run_cpu_s"] for row in rows if "run_cpu_s" in row)
    yield "a distribution, no bootstrap", ours(reference, case, plain), "JAX, matching quantiles", 1e3 * best
    short, long = (
        ours(reference, case, plain, "options.optimizer=adam", f"options.iterations={n}") for n in (1000, 21_000)
    )
    step = next(row["cpu_ms_per_step"] for row in rows if row["variant"] == "sinkhorn")
    yield "a step of Adam with Sinkhorn", (long - short) / 20_000, "JAX", step
    rows = [row for row in peer(reference, "sinkhorn_pot.py") if row["method"] == "sinkhorn"]
    for own, theirs in zip(rows_of(built("--bench", "sinkhorn")), rows, strict=False):
        yield f"Sinkhorn, {own['n']:,} points in {own['dim']}-D", own["ms"], "POT", theirs["cpu_ms"]


def pinns(reference: Path) -> Races:
    for case in ("pinn/burgers", "pinn/reactive-1"):
        [theirs] = peer(reference, "pinn_lm_jax.py", reference / "cases" / case)
        seeds = [our_time(reference / "cases" / case, "solve", ".", f"--seed={seed}") for seed in range(5)]
        yield (
            f"{case}, median of five seeds",
            statistics.median(seeds),
            "JAX, Levenberg-Marquardt",
            1e3 * theirs["run_s"],
        )
    rows = [row for row in peer(reference, "pinn_jax.py", "cost") if "cpu_ms" in row]
    for own in rows_of(built("--bench", "burgers")):
        theirs = min(row["cpu_ms"] for row in rows if (row["n"], row["dtype"]) == (own["points"], own["type"]))
        yield f"its gradient at {own['points']:,} points, {own['type']}", own["ms"], "JAX, derivatives by hand", theirs


def kernels(reference: Path) -> Races:
    rows = [row for row in peer(reference, "matmul_peak.py") if "gflops" in row]
    for own in rows_of(built("--bench", "kernels")):
        peak = max(row["gflops"] for row in rows if row["dtype"] == own["type"])
        job = f"a gradient of {own['network']}, {own['type']}"
        yield job, own["ms"], f"its products alone at OpenBLAS's {peak:.0f} GFLOP/s", 1e-6 * own["flops"] / peak


def schemes(_: Path) -> Races:
    for row in rows_of(sys.executable, "benchmarks/schemes/gradients.py", "jax"):
        yield f"a scheme's gradient: {row['unknown']}", row["ms"], "JAX", row["jax_ms"]


RACES = [fits, numbers, functions, fields, distributions, pinns, kernels, schemes]
