"""Times `backsolve solve` beside the peers' scripts, on one pinned core.

usage: compare.py BACKSOLVE REFERENCE_FOLDER [cases] [numbers] [functions] [fields] [gradients]

The reference folder holds `cases` and `peers`. The peers run under this interpreter, which needs their packages.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

CORE = "1"


class Timing(NamedTuple):
    solve_ms: float
    process_ms: float
    megabytes: float


def time_backsolve(program: str, case: Path, *settings: str, repeats: int = 21) -> Timing:
    """Medians over fresh processes: the result's own `seconds`, and the whole command with its files and report."""
    timings = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            command = ["taskset", "-c", CORE, program, "solve", str(case), "-o", scratch, "--json", "--threads", "1"]
            command += [word for setting in settings for word in ("--set", setting)]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                assert process.stdout
                seconds = json.load(process.stdout)["seconds"]
                usage = os.wait4(process.pid, 0)[2]
            timings.append(Timing(1e3 * seconds, 1e3 * (time.perf_counter() - start), usage.ru_maxrss / 1024))
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def run_peer(reference: Path, *arguments: str) -> list[dict[str, Any]]:
    environment = os.environ | {"PYTHON": sys.executable, "CORE": CORE}
    done = subprocess.run(
        ["./run.sh", *arguments], cwd=reference / "peers", env=environment, stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def show(job: str, ours: Timing, peer: str, peer_ms: float) -> None:
    print(f"{job}: {ours.solve_ms:.1f} ms ({ours.process_ms:.1f} as a command); {peer}: {peer_ms:.1f} ms", end="; ")
    print(f"{peer_ms / ours.solve_ms:.1f} times faster", flush=True)


def cases(program: str, reference: Path) -> None:
    for group in ("numbers", "real", "models", "functions"):
        for case in sorted((reference / "cases" / group).iterdir()):
            ours = time_backsolve(program, case, repeats=3)
            print(f"{group}/{case.name}: {ours.process_ms:.0f} ms, {ours.megabytes:.0f} MB", flush=True)


def numbers(program: str, reference: Path) -> None:
    rows = [row for row in run_peer(reference, "calibrate_scipy.py") if "fit" in row]
    fits = {f"{row['tool']}, {row['grid']}": row["fit"]["cpu_ms"] for row in rows}
    case, fastest = reference / "cases/numbers/reactive-1", min(fits, key=lambda name: fits[name])
    single = time_backsolve(program, case, "options.starts=1", "options.uncertainty=laplace")
    show("reactive-1, one start", single, fastest, fits[fastest])
    usual = "scipy odeint LSODA, fd"
    show("reactive-1, defaults", time_backsolve(program, case), usual, fits[usual])


def functions(program: str, reference: Path) -> None:
    for job, name in (("function", "poisson-field"), ("functional", "poisson-law")):
        rows = [row for row in run_peer(reference, "tutorial_jax.py", job) if "NN" in row.get("model", "")]
        medians = [row["0.0001"]["median_cpu_wall_iters"] for row in rows if "0.0001" in row]
        best = 1e3 * min(median[0] for median in medians if median)
        case, peer = reference / "cases/functions" / name, "the best network in JAX, to an error of 1e-4"
        show(f"{name}, network", time_backsolve(program, case, "unknown.X.form=network"), peer, best)
        show(f"{name}, defaults", time_backsolve(program, case), peer, best)


def fields(program: str, reference: Path) -> None:
    rows = run_peer(reference, "field2d.py", "10", "64")
    run = next(1e3 * row["run_cpu_s"] for row in rows if row.get("method") == "gauss-newton")
    show("aquifer", time_backsolve(program, reference / "cases/meshes/aquifer"), "five Gauss-Newton runs", 5 * run)


def gradients(_: str, reference: Path) -> None:
    """The peer's side of `cargo bench --bench darcy`."""
    for row in run_peer(reference, "field2d.py", "10", "64", "128", "512"):
        if row.get("solver", "").startswith("cholmod") and "loss_grad" in row:
            print(f"{row['n']} cells, {row['solver']}: {row['loss_grad']['cpu_ms']:.2f} ms", flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (cases, numbers, functions, fields, gradients)}
    for chosen in sys.argv[3:] or jobs:
        jobs[chosen](sys.argv[1], Path(sys.argv[2]))
