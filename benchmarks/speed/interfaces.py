"""The time and the peak memory of a call through the command, Rust and Python."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jobs import Call

PROJECT = Path(__file__).parents[2]
MOST_REPEATS = 15


class Cost(NamedTuple):
    milliseconds: float
    megabytes: float


@cache
def built(*target: str) -> str:
    """The path of a program or a benchmark, as in `built("--bench", "calls")`."""
    command = ["cargo", "build", "--quiet", "--release", "--workspace", "--all-features", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output([*command, *target], cwd=PROJECT).splitlines())
    return next(own["executable"] for own in messages if own.get("executable") and own["target"]["name"] == target[1])


def pinned(threads: int) -> list[str]:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[-threads:]))
    return ["env", f"RAYON_NUM_THREADS={threads}", "taskset", "--cpu-list", cores]


def median_milliseconds(once: Callable[[], float]) -> float:
    """Over as many calls as fit in half a second, and at least three unless they take long."""
    times = [once()]
    while sum(times) < (3 if len(times) < 3 else 0.5) and len(times) < MOST_REPEATS:
        times.append(once())
    return 1e3 * statistics.median(times)


def watched(threads: int, log: Path) -> list[str]:
    # A child's own peak would count this interpreter's memory from before it started; that of `time` is small.
    return [*pinned(threads), "time", "--format=%M", f"--output={log}"]


def through_command(call: Call, threads: int) -> Cost | None:
    """A fresh process for each call, from files to files."""
    with tempfile.TemporaryDirectory() as scratch:
        log, output = Path(scratch, "peak"), ["-o", f"{scratch}/result"]
        words: dict[str, list[object]] = {
            "solve": ["solve", call.argument, *output],
            "fit": ["fit", *call.tables, *output],
            "classify": ["fit", "--classify", *call.tables, *output],
            "predict": ["predict", call.result, *call.tables],
            "simulate": ["simulate", call.argument, "--at", *call.tables],
            "sample": ["sample", call.result, "-n", call.argument],
            "suggest": ["suggest", call.result],
            "check": ["check", call.argument],
        }
        if call.verb not in words:
            return None
        command = [*watched(threads, log), built("--bin", "backsolve"), *map(str, words[call.verb])]

        def once() -> float:
            started = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
            return time.perf_counter() - started

        return Cost(median_milliseconds(once), int(log.read_text()) / 1024)


def through_library(caller: list[str], call: Call, threads: int) -> Cost:
    """One process that is told each call on a line, and answers with its seconds."""
    with tempfile.NamedTemporaryFile("r") as log:
        command = [*watched(threads, Path(log.name)), *caller]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def ask(*words: object) -> float:
                assert process.stdin and process.stdout
                print(*words, sep="\t", file=process.stdin, flush=True)
                return float(process.stdout.readline())

            if call.result:
                ask("load", call.result)
            milliseconds = median_milliseconds(lambda: ask(call.verb, call.argument, *call.tables))
        return Cost(milliseconds, int(log.read()) / 1024)


INTERFACES: dict[str, Callable[[Call, int], Cost | None]] = {
    "command": through_command,
    "rust": lambda call, threads: through_library([built("--bench", "calls")], call, threads),
    "python": lambda call, threads: through_library(
        [sys.executable, f"{Path(__file__).parent}/calls.py"], call, threads
    ),
}
