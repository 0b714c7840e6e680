"""The regression problems of Meng and Karniadakis (2020), section 3.1, and their Table 1, as Markdown tables.

usage: python paper.py BACKSOLVE WORK_FOLDER small|sizes|large [--seeds N]
"""

import argparse
from pathlib import Path

import numpy as np
from measure import run_backsolve
from numpy import pi, sin
from problems import Array, Function, write_table


def forrester(x: Array) -> Array:
    return (6 * x[0] - 2) ** 2 * sin(12 * x[0] - 4)


def cheap_forrester(x: Array) -> Array:
    return 0.5 * forrester(x) + 10 * x[0] - 10


def wave(x: Array) -> Array:
    return sin(8 * pi * x[0])


def chain(x: Array) -> Array:
    return (x[0] - 1) ** 2 + ((2 * x[1:] ** 2 - x[:-1]) ** 2).sum(0)


def cheap_chain(x: Array) -> Array:
    return 0.8 * chain(x) - 0.4 * (x[1:] * x[:-1]).sum(0) - 50


def even(rows: int) -> Array:
    return np.linspace(0, 1, rows)[:, None]


def at(*points: float) -> Array:
    return np.array(points)[:, None]


def write(folder: Path, points: list[Array], low: Function, high: Function) -> Path:
    """`points` are those of the cheap, the accurate and the test table."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, x, function in zip(("low", "high", "test"), points, (low, high, high)):
        write_table(folder / f"{name}.csv", x, function(x.T))
    return folder


def small_problems(work: Path) -> dict[str, Path]:
    problems = {
        "Forrester": ([even(11), at(0, 0.4, 0.6, 1)], cheap_forrester, forrester),
        "Forrester with slopes": ([even(11), at(0, 0.4, 0.6, 1)], cheap_forrester, forrester),
        "jump": (
            [even(38), at(0, 0.2, 0.4, 0.6, 1)],
            lambda x: cheap_forrester(x) + 3 * (x[0] > 0.5),
            lambda x: forrester(x) + 10 * (x[0] > 0.5),
        ),
        "nonlinear": ([even(51), even(14)], wave, lambda x: (x[0] - 2**0.5) * wave(x) ** 2),
        "phase shift": ([even(51), even(16)], wave, lambda x: x[0] ** 2 + wave(x + 1 / 80) ** 2),
    }
    folders = {name: write(work / name, [*x, even(1000)], low, high) for name, (x, low, high) in problems.items()}
    x = even(11).T
    rows = np.vstack([x, cheap_forrester(x), cheap_forrester(x + 1e-20j).imag * 1e20]).T
    np.savetxt(folders["Forrester with slopes"] / "low.csv", rows, delimiter=",", header="x1,y,dy/dx1", comments="")
    return folders


def errors(program: str, folder: Path, options: str, seeds: int) -> Array:
    return np.array([run_backsolve(program, folder, *options.split(), f"--seed={s}")["error"] for s in range(seeds)])


def configuration(name: str, decay: float, nonlinear: str = "10,10") -> str:
    low = "20,20" if name.startswith(("Forrester", "jump")) else "20,20,20,20"
    layers = f"--low-layers {low} --nonlinear-layers {nonlinear} --linear-layers 10"
    return (
        f"--method network {layers} --activation tanh --optimizer lbfgs --decay {decay} --delays {int('phase' in name)}"
    )


def small(program: str, work: Path, seeds: int) -> None:
    print("| problem | default | `--method network` | paper's networks, decay 1e-2 | the same, decay 1e-6 |")
    print("| --- " * 5 + "|")
    for name, folder in small_problems(work).items():
        ways = ["", "--method network", configuration(name, 1e-2), configuration(name, 1e-6)]
        found = [errors(program, folder, options, seeds) for options in ways]
        print(f"| {name} | " + " | ".join(f"{np.median(e):.1e} ({e.max():.1e})" for e in found) + " |", flush=True)


def sizes(program: str, work: Path, seeds: int) -> None:
    """Mean errors in thousandths, from values alone and with slopes."""
    folders, widths = small_problems(work), (4, 8, 16, 32)
    print("| depth | " + " | ".join(f"width {width}" for width in widths) + " |\n" + "| --- " * 5 + "|")
    for depth in range(1, 5):
        cells = []
        for width in widths:
            options = f"--method network --delays 0 --nonlinear-layers {','.join([str(width)] * depth)}"
            means = [errors(program, folders[name], options, seeds).mean() for name in list(folders)[:2]]
            cells.append(" / ".join(f"{1e3 * mean:.2g}" for mean in means))
        print(f"| {depth} | {' | '.join(cells)} |", flush=True)


def large(program: str, work: Path, seeds: int) -> None:
    rng = np.random.default_rng(0)
    points = [rng.uniform(-3, 3, (rows, 20)) for rows in (30000, 5000, 10000)]
    turn = np.linalg.qr(rng.standard_normal((20, 20)))[0]
    plain = write(work / "twenty", points, cheap_chain, chain)
    rotated = write(work / "rotated", points, lambda x: cheap_chain(turn @ x), lambda x: chain(turn @ x))
    for folder, threads in [(plain, 1), (plain, 2), (rotated, 1)]:
        for seed in range(seeds):
            scores = run_backsolve(program, folder, f"--seed={seed}", threads=threads)
            print(
                folder.name, f"threads {threads}:", {key: round(value, 4) for key, value in scores.items()}, flush=True
            )


def main() -> None:
    parts = {"small": small, "sizes": sizes, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("work", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.program, arguments.work, arguments.seeds)


if __name__ == "__main__":
    main()
