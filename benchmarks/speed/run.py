"""Times every feature through the command, Rust and Python at three scales, and then the peers' jobs beside the peers.

It needs Linux with GNU time, and an idle machine. Run it with a Python that has backsolve, pandas and, for --peers,
the peers' packages. It prints the tables of docs/speed.md.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import peers
from interfaces import INTERFACES
from jobs import JOBS

import backsolve


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}"


def features(names: list[str], scales: list[int], through: list[str], root: Path) -> None:
    row("job", *(f"{interface}, ms" for interface in through), "MB", "two cores")
    row(*["---"] * (len(through) + 3))
    for name in names:
        prepare, writer = JOBS[name]
        calls = [prepare(root, writer, scale) for scale in scales]
        costs = {own: [cost for call in calls if (cost := INTERFACES[own](call, 1))] for own in through}
        if first := next((own for own in through if costs[own]), None):
            shared = INTERFACES[first](calls[-1], 2) or costs[first][-1]
            times = ["; ".join(figure(cost.milliseconds) for cost in own) for own in costs.values()]
            memory = "; ".join(figure(cost.megabytes) for cost in costs[first])
            row(name, *times, memory, f"{costs[first][-1].milliseconds / shared.milliseconds:.1f}")


def import_milliseconds() -> float:
    script = "import numpy, time\nstart = time.perf_counter()\nimport backsolve\nprint(time.perf_counter() - start)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(11))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="the jobs whose names hold one of these")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10, 100])
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--peers", type=Path, help="the folder that holds `cases` and `peers`")
    parser.add_argument("--keep", type=Path, help="a folder to leave the inputs in, for a profiler")
    given = parser.parse_args()
    warnings.simplefilter("ignore", backsolve.ResultWarning)

    def is_chosen(name: str) -> bool:
        return any(part in name for part in given.only)

    with tempfile.TemporaryDirectory() as scratch:
        root = (given.keep or Path(scratch)).resolve()
        features(list(filter(is_chosen, JOBS)), given.scales, given.through, root)
    if "python" in given.through:
        print(f"\nAfter NumPy, `import backsolve` takes {figure(import_milliseconds())} ms.")
    if given.peers:
        print()
        row("job", "ours, ms", "peer", "its ms", "times faster")
        row(*["---"] * 5)
        for race in filter(lambda race: is_chosen(race.__name__), peers.RACES):
            for job, ours, peer, theirs in race(given.peers.resolve()):
                row(job, figure(ours), peer, figure(theirs), f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main()
