"""Two-level test problems on the unit box, in five families, and the designs that sample them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt, tanh
from scipy.stats import qmc

Array = np.ndarray
Function = Callable[[Array], Array]  # takes one row for each input
DESIGNS = ("nested", "random", "halton")


@dataclass(frozen=True)
class Problem:
    """`noise` is the sd added to each table, as a share of that level's own sd."""

    family: str
    name: str
    inputs: int
    rows: tuple[int, int]
    low: Function
    high: Function
    noise: tuple[float, float] = (0.0, 0.0)


def branin(x: Array) -> Array:
    a, b = 15 * x[0] - 5, 15 * x[1]
    return (b - 5.1 * a**2 / (4 * pi**2) + 5 * a / pi - 6) ** 2 + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def borehole(x: Array, gain: float = 2 * pi, base: float = 1.0) -> Array:
    least = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])[:, None]
    most = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])[:, None]
    rw, r, tu, hu, tl, hl, length, kw = least + (most - least) * x
    return gain * tu * (hu - hl) / (log(r / rw) * (base + 2 * length * tu / (log(r / rw) * rw**2 * kw) + tu / tl))


def park(x: Array) -> Array:
    return 2 / 3 * exp(x[0] + x[1]) - x[3] * sin(x[2]) + x[2]


def friedman(x: Array) -> Array:
    return 10 * sin(pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def ripples(x: Array) -> Array:
    weights = 1 / np.arange(1, len(x) + 1)[:, None]
    return (weights * sin(3 * x + weights)).sum(0) + x[0] * x[-1]


def chirp(x: Array) -> Array:
    return exp(-x[0]) * sin(9 * x[0] + 10 * x[0] ** 2)


def hills(x: Array) -> Array:
    return sin(5 * x[0]) * cos(4 * x[1]) + 0.5 * x[1]


def plume(x: Array) -> Array:
    return exp(-4 * (x[0] - 0.4) ** 2 - 6 * (x[1] - 0.5) ** 2 - 2 * (x[2] - 0.6) ** 2)


def resonance(x: Array, centre: float) -> Array:
    return 1 / sqrt((1 - ((0.3 + x[0]) / centre) ** 2) ** 2 + 0.09)


def shock(x: Array) -> Array:
    return sin(6 * x[0]) + 2.0 * (x[0] > 0.63)


def front(x: Array) -> Array:
    return cos(3 * x[0]) * x[1] + 1.5 * (x[0] + 0.6 * x[1] > 0.8)


def inclusion(x: Array) -> Array:
    return x[0] + sin(2 * x[1]) + 1.0 * ((x[0] - 0.5) ** 2 + (x[1] - 0.45) ** 2 < 0.1)


def stall(x: Array) -> Array:
    return np.where(x[0] < 0.7, 3 * x[0], 1.2 - 0.5 * x[0]) * (1 + 0.4 * x[1]) + 0.5 * sin(3 * x[2]) * x[3]


def moved(x: Array, *shift: float) -> Array:
    return x + np.array(shift)[:, None]


PROBLEMS = [
    Problem("linear", "chirp", 1, (30, 6), lambda x: 0.7 * chirp(x) + 0.4 * x[0] ** 2 - 1, chirp),
    Problem("linear", "branin", 2, (60, 8), lambda x: 0.8 * branin(x) + 30 * sin(2 * x[0] + x[1]), branin),
    Problem("linear", "park", 4, (120, 16), lambda x: 1.2 * park(x) - 1 + 0.3 * x[1] * x[2], park),
    Problem("linear", "borehole", 8, (240, 32), lambda x: borehole(x, 5, 1.5), borehole),
    Problem("linear", "ripples", 10, (300, 40), lambda x: 0.9 * ripples(x) + 0.3 * cos(x[1] + x[4]), ripples),
    Problem("nonlinear", "chirp", 1, (40, 12), chirp, lambda x: exp(1.5 * chirp(x)) + 0.5 * x[0]),
    Problem("nonlinear", "hills", 2, (60, 16), hills, lambda x: (1 + x[0]) * hills(x) ** 2),
    Problem("nonlinear", "plume", 3, (90, 15), plume, lambda x: tanh(3 * plume(x)) + 0.2 * x[2]),
    Problem("nonlinear", "friedman", 5, (150, 20), friedman, lambda x: sin(friedman(x) / 6) + 0.3 * x[3]),
    Problem("shifted", "resonance", 1, (40, 10), lambda x: resonance(x, 0.75), lambda x: 1.1 * resonance(x, 0.82)),
    Problem("shifted", "chirp", 1, (40, 10), chirp, lambda x: 1.3 * chirp(moved(x, -0.06)) + 0.3 * x[0]),
    Problem("shifted", "hills", 2, (60, 14), hills, lambda x: hills(moved(x, 0.1, -0.07)) + 0.2 * x[0] ** 2),
    Problem("shifted", "plume", 3, (90, 15), plume, lambda x: 0.8 * plume(moved(x, -0.12, 0.05, 0.1))),
    Problem("noisy", "chirp", 1, (80, 10), lambda x: 0.7 * chirp(x) + 0.4 * x[0], chirp, (0.1, 0.03)),
    Problem("noisy", "hills", 2, (120, 14), lambda x: 1.4 * hills(x) - x[0] * x[1], hills, (0.05, 0.05)),
    Problem("noisy", "plume", 3, (120, 18), lambda x: plume(x) + 0.2 * x[0] ** 2, plume, (0.02, 0.1)),
    Problem("noisy", "friedman", 6, (180, 24), lambda x: 0.8 * friedman(x) + 2 * x[5], friedman, (0.1, 0.02)),
    Problem("jumps", "shock", 1, (40, 7), shock, lambda x: 1.5 * shock(x) - x[0] ** 2),
    Problem("jumps", "front", 2, (120, 14), front, lambda x: 1.2 * front(x) + 0.4 * sin(2 * x[1])),
    Problem("jumps", "inclusion", 2, (150, 16), inclusion, lambda x: 0.9 * inclusion(x) + 0.3 * x[0] * x[1]),
    Problem("jumps", "stall", 4, (160, 20), stall, lambda x: 1.1 * stall(x) + 0.2 * x[1] - 0.1 * x[0] ** 2),
]


def sample(problem: Problem, design: str, rng: np.random.Generator) -> tuple[Array, Array]:
    """The points of the cheap and the accurate table."""
    cheap, accurate = problem.rows
    if design == "random":
        return rng.random((cheap, problem.inputs)), rng.random((accurate, problem.inputs))
    if design == "halton":
        return tuple(qmc.Halton(problem.inputs, seed=rng).random(rows) for rows in problem.rows)
    high, extra = (qmc.LatinHypercube(problem.inputs, seed=rng).random(n) for n in (accurate, cheap - accurate))
    return np.vstack([extra, high]), high


def write_table(path: Path, x: Array, y: Array) -> None:
    header = ",".join([*(f"x{i + 1}" for i in range(x.shape[1])), "y"])
    np.savetxt(path, np.column_stack([x, y]), fmt="%.12g", delimiter=",", header=header, comments="")


def write_suite(root: Path, seed: int) -> list[Path]:
    """Writes low.csv, high.csv and a noiseless test.csv into a folder for each problem and design."""
    folders = []
    for number, problem in enumerate(PROBLEMS):
        for design in DESIGNS:
            rng = np.random.default_rng([seed, number, DESIGNS.index(design)])
            folder = root / f"{problem.family}-{problem.name}-{design}"
            folder.mkdir(parents=True, exist_ok=True)
            test = rng.random((1000, problem.inputs))
            write_table(folder / "test.csv", test, problem.high(test.T))
            levels = zip(("low", "high"), sample(problem, design, rng), (problem.low, problem.high), problem.noise)
            for name, x, function, noise in levels:
                y = function(x.T) + noise * function(test.T).std() * rng.standard_normal(len(x))
                write_table(folder / f"{name}.csv", x, y)
            folders.append(folder)
    return folders
