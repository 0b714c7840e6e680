"""A problem for each route and kind of unknown, at any scale. None is an example or a reference case.

Each function writes `problem.toml` and `data.csv` into a folder. The readings are simulated, with noise.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import backsolve

Generator = np.random.Generator
Writer = Callable[[Path, int, Generator], None]


def positive(guess: float, more: str = "") -> str:
    return f"{{ guess = {guess}, range = [0, inf]{more} }}"


def write(folder: Path, model: str, unknowns: dict[str, str], data: pd.DataFrame, entry: str = "") -> None:
    declared = "".join(f"unknown.{name} = {own}\n" for name, own in unknowns.items())
    (folder / "problem.toml").write_text(f"{model}\n{declared}[[data]]\nfile = 'data.csv'\n{entry}\n")
    data.to_csv(folder / "data.csv", index=False)


def observe(folder: Path, model: str, truth: str, points: pd.DataFrame, name: str, random: Generator) -> pd.DataFrame:
    """The points with one quantity of the true model, and noise of 2% of its spread."""
    (folder / "truth.toml").write_text(f"{model}\n{truth}\n")
    exact = backsolve.simulate(folder / "truth.toml", points)[name]
    return points.assign(**{name: exact + 0.02 * exact.std() * random.normal(size=len(points))})


def scattered(random: Generator, rows: int, **ends: float) -> pd.DataFrame:
    return pd.DataFrame({name: end * random.uniform(0.02, 0.98, rows) for name, end in ends.items()})


def equations(states: str, *lines: str, **domain: float) -> str:
    ranges = "".join(f"\ndomain.{name} = [0, {end}]" for name, end in domain.items())
    return f"states = {states.split()}\nequations = '''\n" + "\n".join(lines) + f"\n'''{ranges}"


def peak(folder: Path, scale: int, random: Generator, rows: int = 1000, options: str = "") -> None:
    """A spectral line on a falling background."""
    model = f"inputs = ['x']\ndefine.y = 'a*exp(-((x - c)/w)^2) + b*exp(-x/8)'\n{options}"
    truth = "unknown = { a = 3, c = 4.2, w = 0.7, b = 2 }"
    data = observe(folder, model, truth, scattered(random, rows * scale, x=10), "y", random)
    write(folder, model, {"a": positive(1), "c": "5", "w": positive(1), "b": positive(1)}, data)


def posterior(folder: Path, scale: int, random: Generator) -> None:
    peak(folder, scale, random, 50, "options.uncertainty = 'mcmc'")


def enzyme(folder: Path, scale: int, random: Generator) -> None:
    """Batches of an enzyme that decays, each with its own substrate."""
    lines = "dt(s) = -V*e*s/(K + s)", "dt(e) = -d*e", "s = s0 at t = 0", "e = 1 at t = 0"
    model = equations("s e", *lines, t=12) + "\ninputs = ['s0']"
    points = scattered(random, 36 * scale, t=12).assign(s0=np.repeat(np.linspace(1, 9, 3 * scale), 12))
    data = observe(folder, model, "unknown = { V = 1.3, K = 2.1, d = 0.12 }", points, "s", random)
    write(folder, model, {"V": positive(1), "K": positive(1), "d": positive(0.3)}, data)


def wall(folder: Path, scale: int, random: Generator) -> None:
    """Three thermocouples in a wall, under a logged air temperature, for two days at the smallest scale."""
    t = np.arange(48.0 * scale + 1)
    air = 8 * np.sin(2 * np.pi * t / 24) + np.convolve(random.normal(size=len(t)), np.hanning(9), "same")
    pd.DataFrame({"t": t, "air": air}).to_csv(folder / "air.csv", index=False)
    lines = "dt(T) = a*dxx(T)", "T = 0 at t = 0", "-dn(T) = h*(T - air) at x = 0", "T = 0 at x = 0.3"
    model = equations("T", *lines, x=0.3, t=t[-1]) + "\ndefine.air = { file = 'air.csv', of = ['t'] }"
    points = pd.DataFrame({"x": np.repeat([0.02, 0.08, 0.16], len(t) - 1), "t": np.tile(t[1:], 3)})
    data = observe(folder, model, "unknown = { a = 0.0021, h = 14 }", points, "T", random)
    write(folder, model, {"a": positive(0.005), "h": positive(5)}, data)


def fin(folder: Path, scale: int, random: Generator) -> None:
    """A cooled plate on a Gmsh mesh of 512 triangles at the smallest scale."""
    side = round(16 * scale**0.5)
    y, x = np.indices((side + 1, side + 1)).reshape(2, -1) / side
    corners = [1 + i + j * (side + 1) for j in range(side) for i in range(side)]
    cells = [f"2 2 2 2 {k} {k + a} {k + b}" for k in corners for a, b in ((1, side + 2), (side + 2, side + 1))]
    cells += [f"1 2 1 1 {k} {k + 1}" for k in range(1, side + 1)]
    sections = {
        "PhysicalNames": ['1 1 "base"', '2 2 "plate"'],
        "Nodes": [f"{k + 1} {x[k]} {y[k] * (1 - 0.3 * x[k])} 0" for k in range(len(x))],
        "Elements": [f"{k + 1} {cell}" for k, cell in enumerate(cells)],
    }
    text = "".join(f"${name}\n{len(rows)}\n" + "\n".join(rows) + f"\n$End{name}\n" for name, rows in sections.items())
    (folder / "fin.msh").write_text("$MeshFormat\n2.2 0 8\n$EndMeshFormat\n" + text)
    lines = "k*lap(T) = h*T", "k*dn(T) = 50*(1 + x) on base", "dn(T) = 0 on boundary"
    model = equations("T", *lines) + "\ndomain.mesh = 'fin.msh'"
    data = observe(folder, model, "unknown = { k = 1.7, h = 6 }", scattered(random, 30, x=1, y=0.7), "T", random)
    write(folder, model, {"k": positive(1), "h": positive(1)}, data)


def plume(folder: Path, scale: int, random: Generator) -> None:
    """A patch that drifts and spreads in a rectangle."""
    lines = "dt(c) + v*dx(c) = D*lap(c)", "c = exp(-8*((x - 1)^2 + (y - 1)^2)) at t = 0", "c = 0 on boundary"
    model = equations("c", *lines, x=4, y=2, t=2)
    points = scattered(random, 40 * scale, x=3, y=2, t=2)
    data = observe(folder, model, "unknown = { v = 0.6, D = 0.07 }", points, "c", random)
    write(folder, model, {"v": "0.4", "D": positive(0.1)}, data)


def rod(folder: Path, scale: int, random: Generator) -> None:
    """A conductivity that varies along a rod."""
    model = equations("u", "dt(u) = dx(K*dx(u))", "u = 0 at t = 0", "u = t at x = 0", "dn(u) = 1 at x = 1", x=1, t=1)
    points = scattered(random, 100 * scale, x=1, t=1)
    data = observe(folder, model, "define.K = '0.5 + 0.3*sin(5*x)'", points, "u", random)
    write(folder, model, {"K": positive(1, ", of = ['x']")}, data)


def growth(folder: Path, scale: int, random: Generator) -> None:
    """The law by which a spreading population grows."""
    lines = "dt(u) = 0.02*dxx(u) + u*R", "u = 0.05 + 0.9*exp(-10*x^2) at t = 0", "dn(u) = 0 on boundary"
    model, points = equations("u", *lines, x=2, t=4), scattered(random, 100 * scale, x=2, t=4)
    data = observe(folder, model, "define.R = '(1 - u)*(0.5 + 2*u)'", points, "u", random)
    write(folder, model, {"R": "{ of = ['u'], guess = 0.5 }"}, data)


def leakage(folder: Path, scale: int, random: Generator) -> None:
    """A map of leakage under an aquifer."""
    model = equations("h", "lap(h) = L*h - 20", "h = 0 on boundary", x=2, y=1)
    points = scattered(random, 40 * scale, x=2, y=1)
    data = observe(folder, model, "define.L = '20*exp(sin(3*x)*cos(4*y))'", points, "h", random)
    write(folder, model, {"L": positive(10, ", of = ['x', 'y']")}, data)


def specimens(folder: Path, scale: int, random: Generator) -> None:
    """A skewed stiffness, from one deflection of each specimen."""
    model = equations("u", "-E*dxx(u) + u^3 = 8", "u = 0 on boundary", x=1)
    stiffness = 0.6 + random.gamma(3, 0.3, 500 * scale)
    grid = np.geomspace(0.5, 10, 40)
    (folder / "truth.toml").write_text(model + "\ninputs = ['E']")
    response = backsolve.simulate(folder / "truth.toml", {"x": 0.5, "E": grid})["u"]
    data = pd.DataFrame({"x": 0.5, "u": np.exp(np.interp(np.log(stiffness), np.log(grid), np.log(response)))})
    write(folder, model, {"E": positive(1, ", random = true")}, data)


def subjects(folder: Path, scale: int, random: Generator) -> None:
    """Logistic growth of subjects who each have their own rate, size and visits."""
    who = np.repeat(np.arange(30 * scale), random.integers(3, 7, 30 * scale))
    rate, size = (np.exp(random.normal(mean, 0.25, 30 * scale))[who] for mean in (-0.2, 2))
    t = random.uniform(0.5, 10, len(who))
    w = size / (1 + (size - 1) * np.exp(-rate * t)) + 0.15 * random.normal(size=len(who))
    model = equations("w", "dt(w) = r*w*(1 - w/K)", "w = 1 at t = 0", t=10)
    unknowns = {"r": positive(0.5, ", random = true"), "K": positive(5, ", random = true")}
    write(folder, model, unknowns, pd.DataFrame({"sample": who, "t": t, "w": w}))


def network(folder: Path, scale: int, random: Generator) -> None:
    """A decaying wave with no known conditions, which takes the pinn route."""
    points = scattered(random, 150 * scale, x=3, t=1)
    u = sum(np.exp(-0.3 * k * k * points.t) * np.sin(k * (points.x - 0.8 * points.t)) / k for k in (1, 2))
    data = points.assign(u=u + 0.01 * random.normal(size=len(points)))
    write(folder, equations("u", "dt(u) + v*dx(u) = D*dxx(u)", x=3, t=1), {"v": "0.5", "D": positive(0.1)}, data)


def program(folder: Path, scale: int, random: Generator) -> None:
    """A cooling law that only a program knows."""
    script = 'BEGIN { print "T" } NR > 1 { printf "%.12g\\n", 20 + a*exp(-k*$1) }'
    command = ["awk", "-v", "a={a}", "-v", "k={k}", "-f", "cooling.awk", "{points}"]
    (folder / "cooling.awk").write_text(script)
    points = scattered(random, 50 * scale, t=10)
    data = points.assign(T=20 + 60 * np.exp(-0.3 * points.t) + random.normal(size=len(points)))
    model = f"inputs = ['t']\nmodel = {{ outputs = ['T'], command = {command} }}"
    write(folder, model, {"a": "40", "k": positive(1)}, data)


def levels(folder: Path, scale: int, random: Generator, labelled: bool = False) -> None:
    """Not a problem file, but `low.csv` and `data.csv` for `fit`."""
    for name, rows, bias in (("low", 40, 1), ("data", 12, 0)):
        frame = scattered(random, rows * scale, a=1, b=1, c=1)
        y = np.sin(4 * frame.a) * np.exp(frame.b) * (1 - 0.2 * bias) + frame.c**2 + 0.3 * bias * frame.b
        y += 0.01 * random.normal(size=len(frame))
        frame.assign(y=np.where(y > 1.2, "above", "below") if labelled else y).to_csv(
            folder / f"{name}.csv", index=False
        )


def labels(folder: Path, scale: int, random: Generator) -> None:
    levels(folder, scale, random, labelled=True)
