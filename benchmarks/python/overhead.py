"""Times calls from Python beside the same calls in Rust, in turns, and the import beyond NumPy's.

usage: [RAYON_NUM_THREADS=1] overhead.py [--cpu]

`--cpu` counts processor time in place of the clock's, for a busy Linux machine.
It exits with 1 if a call is slower by more than 10% and 1 ms, or the import takes 50 ms.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import backsolve

BUILD = "cargo bench --no-run --message-format=json --workspace --all-features --bench calls"
BY_CPU = "--cpu" in sys.argv
CLOCK = time.process_time if BY_CPU else time.perf_counter
SECONDS_FOR_EACH = 3
RANDOM = np.random.default_rng(0)
CURVE = """
inputs = ["x"]
define.y = "a*exp(-b*x) + c"
unknown = { a = 1, b = 1, c = 1 }
data = [{ file = "none.csv" }]
"""


class Job(NamedTuple):
    title: str
    call: Callable[[], object]
    verb: str
    argument: object
    tables: list[pd.DataFrame]


def curve(rows: int) -> pd.DataFrame:
    x = np.linspace(0, 4, rows)
    return pd.DataFrame({"x": x, "y": 2 * np.exp(-0.7 * x) + 0.3 + 0.01 * RANDOM.standard_normal(rows)})


def level(rows: int, bias: float) -> pd.DataFrame:
    frame = pd.DataFrame(RANDOM.random((rows, 3)), columns=["a", "b", "c"])
    return frame.assign(y=np.sin(5 * frame.a) * frame.b + frame.c**2 + bias * frame.a)


def jobs(folder: Path) -> Iterator[Job]:
    formula = folder / "curve.toml"
    formula.write_text(CURVE)
    for frame in (curve(100_000), curve(20)):
        solve = partial(backsolve.solve, formula, data=frame)
        yield Job(f"solve a formula, {len(frame):,} rows", solve, "solve", formula, [frame])
    result = solve()
    for points in (curve(1)[["x"]], curve(1_000_000)[["x"]]):
        yield Job(f"predict it, {len(points):,} rows", partial(result.predict, points), "predict", "", [points])
    for count in (100, 1_000_000):
        yield Job(f"sample it, {count:,} draws", partial(result.sample, count), "sample", count, [])

    pumping = backsolve.example("pumping-test", folder / "pumping")
    frame = pd.read_csv(pumping.with_name("drawdown.csv"))
    yield Job("solve a PDE, 36 rows", partial(backsolve.solve, pumping, data=frame), "solve", pumping, [frame])
    points = pd.DataFrame({"r": RANDOM.uniform(1, 100, 100_000), "t": RANDOM.integers(1, 500, 100_000)})
    yield Job("predict it, 100,000 rows", partial(backsolve.solve(pumping).predict, points), "predict", "", [points])
    few = points[:10]
    yield Job("simulate it, 10 rows", partial(backsolve.simulate, pumping, few), "simulate", pumping, [few])

    for tables in ([level(300, 1), level(50, 0)], [level(40, 1), level(10, 0)]):
        yield Job(
            f"fit {len(tables[0]):,} and {len(tables[1])} rows", partial(backsolve.fit, *tables), "fit", "", tables
        )
    result = backsolve.fit(*tables)
    for points in (level(1, 0).drop(columns="y"), level(50_000, 0).drop(columns="y")):
        yield Job(f"predict it, {len(points):,} rows", partial(result.predict, points), "predict", "", [points])


def rust_program() -> str:
    messages = map(json.loads, subprocess.check_output(BUILD.split()).splitlines())
    return next(own["executable"] for own in messages if own.get("executable") and own["target"]["name"] == "calls")


def processor_seconds(pid: int) -> float:
    # This is how Linux numbers the processor clock of another process.
    return time.clock_gettime((~pid << 3) | 2)


def race(job: Job, rust: subprocess.Popen[str], stem: Path) -> tuple[float, float]:
    """The fastest call of each, in milliseconds."""
    assert rust.stdin and rust.stdout
    paths = [f"{stem}-{index}.csv" for index in range(len(job.tables))]
    for table, path in zip(job.tables, paths, strict=True):
        table.to_csv(path, index=False)
    ours: list[float] = []
    theirs: list[float] = []
    while len(ours) < 3 or (sum(ours) < SECONDS_FOR_EACH and len(ours) < 200):
        before = processor_seconds(rust.pid) if BY_CPU else 0
        print(job.verb, job.argument, *paths, sep="\t", file=rust.stdin, flush=True)
        seconds = float(rust.stdout.readline())
        theirs.append(processor_seconds(rust.pid) - before if BY_CPU else seconds)
        started = CLOCK()
        job.call()
        ours.append(CLOCK() - started)
    return 1e3 * min(theirs), 1e3 * min(ours)


def import_milliseconds(statement: str) -> float:
    now = f"time.{CLOCK.__name__}()"
    script = f"import numpy, time\nstarted = {now}\n{statement}\nprint({now} - started)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(11))


def main() -> int:
    warnings.simplefilter("ignore", backsolve.ResultWarning)
    misses = 0
    print("| call | Rust, ms | Python, ms |\n| --- | --- | --- |")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([rust_program()], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rust,
    ):
        for index, job in enumerate(jobs(Path(folder))):
            theirs, ours = race(job, rust, Path(folder, str(index)))
            is_miss = ours > max(1.1 * theirs, theirs + 1)
            misses += is_miss
            print(f"| {job.title} | {theirs:.2f} | {ours:.2f} |", "MISS" * is_miss, flush=True)
    for statement in ("import backsolve", "from backsolve import *"):
        milliseconds = import_milliseconds(statement)
        misses += milliseconds >= 50
        print(f"`{statement}` takes {milliseconds:.1f} ms after NumPy")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
