"""backsolve against SMT's co-kriging on 21 problems with three designs each, as a Markdown table.

usage: python suite.py BACKSOLVE WORK_FOLDER [--seed N] [-- FIT_OPTIONS]

SMT's scores are kept in the work folder, and are computed only where they are missing.
Pin the run to one core, with OMP_NUM_THREADS=1.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from measure import Scores, run_backsolve, run_smt
from problems import PROBLEMS, write_suite


def peer(folder: Path) -> Scores:
    kept = folder / "smt.json"
    if not kept.exists():
        kept.write_text(json.dumps(run_smt(folder)))
    return json.loads(kept.read_text())


def row(label: str, runs: list[tuple[Scores, Scores]]) -> str:
    def both(key: str) -> np.ndarray:
        return np.array([[ours[key], theirs[key]] for ours, theirs in runs])

    error, seconds = (np.exp(np.log(both(key)).mean(0)) for key in ("error", "seconds"))
    pairs = [(error, ".1e"), (np.median(both("density"), 0), ".2f"), (np.median(both("coverage"), 0), ".2f")]
    cells = [f"{ours:{style}} / {theirs:{style}}" for (ours, theirs), style in pairs]
    wins = int((both("error")[:, 0] <= both("error")[:, 1]).sum())
    mean_density = " / ".join(f"{density:.2f}" for density in both("density").mean(0))
    shown = [label, cells[0], f"{error[0] / error[1]:.2g}", f"{wins} of {len(runs)}", mean_density, *cells[1:]]
    return f"| {' | '.join(shown)} | {seconds[1] / seconds[0]:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("work", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--seed", type=int, default=0, help="of the designs and the noise")
    arguments = parser.parse_intermixed_args()
    folders = write_suite(arguments.work / f"suite{arguments.seed}", arguments.seed)
    runs = {
        folder.name: (run_backsolve(arguments.program, folder, *arguments.options), peer(folder)) for folder in folders
    }
    print("| family | error | ratio | wins | mean density | median density | coverage | times faster |")
    print("| --- " * 8 + "|")
    for family in dict.fromkeys(problem.family for problem in PROBLEMS):
        print(row(family, [run for name, run in runs.items() if name.startswith(family)]))
    print(row("all", list(runs.values())))
    seconds = np.array([[ours["seconds"], theirs["seconds"]] for ours, theirs in runs.values()])
    print(f"\nSeconds in all: {seconds.sum(0).round(1)}. Least speed-up: {(seconds[:, 1] / seconds[:, 0]).min():.1f}.")
    print(f"Least coverage: {min(ours['coverage'] for ours, _ in runs.values()):.2f}.")


if __name__ == "__main__":
    main()
