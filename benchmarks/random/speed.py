"""Times the random route beside the peers' scripts, on one pinned core.

usage: speed.py BACKSOLVE REFERENCE_FOLDER [tutorial] [sinkhorn]

The reference folder holds `cases` and `peers`. The peers run under this interpreter, which needs their packages.
`sinkhorn` runs `cargo bench`.
"""

import json
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "solve"))
from compare import CORE, run_peer, show, time_backsolve

STEPS = (1000, 21_000)


def tutorial(program: str, reference: Path) -> None:
    rows = [row for row in run_peer(reference, "tutorial_jax.py", "stochastic") if "variant" in row]
    case, plain = reference / "cases/random/poisson-samples", "options.uncertainty=none"
    best = min(row["run_cpu_s"] for row in rows if "run_cpu_s" in row)
    show("poisson-samples", time_backsolve(program, case, plain), "quantile matching in JAX", 1e3 * best)
    short, long = (
        time_backsolve(program, case, plain, "options.optimizer=adam", f"options.iterations={steps}", repeats=5)
        for steps in STEPS
    )
    ours = (long.solve_ms - short.solve_ms) / (STEPS[1] - STEPS[0])
    theirs = next(row["cpu_ms_per_step"] for row in rows if row["variant"] == "sinkhorn")
    print(f"a step of Adam with Sinkhorn: {ours:.3f} ms; JAX: {theirs:.3f} ms; {theirs / ours:.1f} times faster")


def sinkhorn(_: str, reference: Path) -> None:
    command = ["cargo", "bench", "--workspace", "--bench", "sinkhorn"]
    subprocess.run([*command, "--no-run"], check=True)
    lines = subprocess.run(["taskset", "-c", CORE, *command], stdout=subprocess.PIPE, check=True).stdout.splitlines()
    rows = [row for row in run_peer(reference, "sinkhorn_pot.py") if row["method"] == "sinkhorn"]
    for ours, theirs in zip(map(json.loads, lines), rows, strict=False):
        print(f"{ours['n']} points, {ours['dim']}-D: {ours['ms']:.2f} ms; POT: {theirs['cpu_ms']:.1f} ms", end="; ")
        print(f"{theirs['cpu_ms'] / ours['ms']:.1f} times faster")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (tutorial, sinkhorn)}
    for chosen in sys.argv[3:] or jobs:
        jobs[chosen](sys.argv[1], Path(sys.argv[2]))
