"""Solves the problems of problems.py on one thread, and compares each result with the truth.

usage: accuracy.py BACKSOLVE WORK_FOLDER REPEATS [NAME ...] [KEY=VALUE ...]

For each problem it prints the CPU time, the mean error of the 5% to 95% quantiles as a share of their span, the share
of the figures (mean, sd, three quantiles; fixed unknowns) whose ±1.96 errors hold the truth, the root mean square of
error over error bar, and for a field that of the error of its correlations.
"""

import json
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from problems import ALL, Array, Case


def solve(program: str, folder: Path, case: Case, settings: list[str]) -> tuple[dict[str, Any], float]:
    folder.mkdir(parents=True, exist_ok=True)
    rows = (",".join(map(str, row)) for row in zip(*case.columns.values(), strict=True))
    (folder / "data.csv").write_text("\n".join([",".join(case.columns), *rows]) + "\n")
    (folder / "problem.toml").write_text(case.text)
    command = [program, "solve", str(folder / "problem.toml"), "--json", "--threads", "1", "-o", str(folder / "result")]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command + [f"--set={own}" for own in settings], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(done.stdout), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def standardised(figure: dict[str, Any], truth: float) -> float:
    return float((figure["value"] - truth) / (figure["sd"] or np.nan))


def judge(law: dict[str, Any], truth: Array) -> tuple[float, list[float]]:
    """The error of the quantiles, and each figure's error over its error bar."""
    exact = {percent: float(np.percentile(truth, float(percent))) for percent in ("5", "25", "50", "75", "95")}
    gaps = [abs(law["quantiles"][percent]["value"] - own) for percent, own in exact.items()]
    scores = [standardised(law["quantiles"][percent], exact[percent]) for percent in ("5", "50", "95")]
    # A sample says nothing of the moments of a law with tails this heavy.
    if truth.max() < 1e3 * np.median(truth):
        scores += [standardised(law["mean"], truth.mean()), standardised(law["sd"], truth.std())]
    return float(np.mean(gaps)) / (exact["95"] - exact["5"] or np.nan), scores


def main(program: str, work: Path, repeats: int, words: list[str]) -> None:
    names, settings = [own for own in words if "=" not in own], [own for own in words if "=" in own]
    for make in (own for own in ALL if own.__name__ in names or not names):
        times, errors, scores, correlations, warned = [], [], [], [], 0
        for seed in range(repeats):
            case = make(np.random.default_rng(seed))
            result, seconds = solve(program, work / make.__name__, case, settings)
            found = result["unknowns"]
            judged = [judge(found[name]["distribution"], truth) for name, truth in case.laws.items()]
            for name, truth in case.fields.items():
                judged += [judge(law, own) for law, own in zip(found[name]["field"]["laws"], truth.T, strict=True)]
                varies = np.ix_(*2 * [truth.std(axis=0) > 1e-9])
                gaps = np.array(found[name]["field"]["correlations"])[varies] - np.corrcoef(truth[:, varies[1][0]].T)
                correlations.append(np.sqrt(np.mean(gaps**2)))
            times.append(seconds)
            errors += [own[0] for own in judged if np.isfinite(own[0])]
            scores += [score for own in judged for score in own[1]]
            scores += [standardised(found[name], truth) for name, truth in case.fixed.items()]
            warned += bool(result["warnings"])
        line = f"{make.__name__:18} {np.mean(times):6.2f} s (most {max(times):.2f}), quantiles {np.median(errors):.3f}"
        line += f", covered {np.mean(np.abs(scores) < 1.96):.2f}, rms {np.sqrt(np.nanmean(np.square(scores))):.2f}"
        line += f", correlations {np.mean(correlations):.3f}" if correlations else ""
        print(line + (f", {warned} warned" if warned else ""), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
