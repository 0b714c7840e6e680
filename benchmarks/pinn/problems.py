"""The inverse problems of Meng and Karniadakis (2020), section 3.2, with data computed here by SciPy.

Two corrections make them solvable: the inlet flux is in cm/h, and one head is read inside the column, since the
two ends alone cannot fix two unknowns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.sparse import diags

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    """`text` has places for the two guesses; `readings` and `simulation` give tables at values of the unknowns."""

    title: str
    text: str
    truth: dict[str, float]
    guesses: np.ndarray
    readings: Callable[[float, float], Columns]
    simulation: Callable[[float, float], Columns]
    published: tuple[str, str]


def write(path: Path, columns: Columns) -> None:
    rows = [",".join("" if np.isnan(cell) else repr(float(cell)) for cell in row) for row in zip(*columns.values())]
    path.write_text("\n".join([",".join(columns), *rows, ""]))


def heads(alpha: float, m: float, flux: float, outlet: float, x: np.ndarray) -> np.ndarray:
    """Darcy's law with van Genuchten's conductivity, integrated back from the outlet."""

    def slope(_: float, head: np.ndarray) -> np.ndarray:
        saturation = (1 + np.abs(alpha * head) ** (1 / (1 - m))) ** -m
        return -flux / (1.04 * np.sqrt(saturation) * (1 - (1 - saturation ** (1 / m)) ** m) ** 2)

    return solve_ivp(slope, (200, 0), [outlet], dense_output=True, rtol=1e-11, atol=1e-11).sol(x)[0]


def flux_between_heads(alpha: float, m: float) -> float:
    return brentq(lambda flux: heads(alpha, m, flux, -10, np.zeros(1))[0] + 3, 1e-4, 0.02)


def concentrations(k: float, order: float, times: np.ndarray, x: np.ndarray) -> Columns:
    """Central differences on 400 and 800 cells, extrapolated."""

    def solve(cells: int) -> np.ndarray:
        step = 5 / cells

        def rate(_: float, inner: np.ndarray) -> np.ndarray:
            c = np.concatenate([[1], inner, inner[-2:-1]])
            transport = 0.31536 * np.diff(c, 2) / step**2 - 1.25 * (c[2:] - c[:-2]) / (2 * step)
            return transport - k * np.sign(inner) * np.abs(inner) ** order

        pattern = diags([1.0, 1.0, 1.0], [-1, 0, 1], shape=(cells, cells))
        run = solve_ivp(rate, (0, 1), np.zeros(cells), "BDF", times, jac_sparsity=pattern, rtol=1e-8, atol=1e-10)
        return CubicSpline(np.linspace(0, 5, cells + 1), np.vstack([np.ones(len(times)), run.y]))(x).T.ravel()

    return {"t": np.repeat(times, len(x)), "x": np.tile(x, len(times)), "C": (4 * solve(800) - solve(400)) / 3}


@cache
def solute_simulation(k: float, order: float) -> Columns:
    return concentrations(k, order, np.linspace(0.05, 1, 20), np.linspace(0, 5, 41))


SOIL = """
states = ["h"]
equations = '''
dx(q) = 0
CONDITIONS
'''
domain.x = [0, 200]
define.saturation = "(1 + abs(alpha*h)^(1/(1 - m)))^(-m)"
define.q = "-1.04*sqrt(saturation)*(1 - (1 - saturation^(1/m))^m)^2*dx(h)"
unknown.alpha = {{ guess = {}, range = [0.015, 0.057] }}
unknown.m = {{ guess = {}, range = [0.31, 0.40] }}
"""

SOLUTE = """
states = ["C"]
equations = '''
dt(C) + 1.25*dx(C) = 0.31536*dxx(C) - k*C^a
C = 0 at t = 0
C = 1 at x = 0
dx(C) = 0 at x = 5
'''
domain = {{ x = [0, 5], t = [0, 1] }}
unknown.k = {{ guess = {}, range = [0, inf] }}
unknown.a = {{ guess = {}, range = [0.5, 4] }}
"""

COLUMN, MIDDLE = np.linspace(0, 200, 31), np.array([0.0, 100.0])
LOAM, LOAM_GUESSES = {"alpha": 0.036, "m": 0.36}, np.linspace([0.015, 0.31], [0.057, 0.40], 10)


def between_heads(alpha: float, m: float) -> Columns:
    flux = flux_between_heads(alpha, m)
    return {"x": MIDDLE, "h": np.array([np.nan, heads(alpha, m, flux, -10, MIDDLE)[1]]), "q": np.array([flux, np.nan])}


def solute(title: str, times: list[float], published: tuple[str, str]) -> Case:
    return Case(
        title,
        SOLUTE,
        {"k": 1.577, "a": 2.0},
        np.outer(np.linspace(0.75, 1.25, 10), [1.577, 2.0]),
        lambda k, a: concentrations(k, a, np.array(times), np.array([0.625, 1.25, 2.5, 3.75])),
        solute_simulation,
        published,
    )


CASES = [
    Case(
        "Unsaturated flow, case I",
        SOIL.replace("CONDITIONS", "q = 0.01 at x = 0\nh = -20 at x = 200"),
        LOAM,
        LOAM_GUESSES,
        lambda alpha, m: {"x": MIDDLE, "h": heads(alpha, m, 0.01, -20, MIDDLE)},
        lambda alpha, m: {"x": COLUMN, "h": heads(alpha, m, 0.01, -20, COLUMN)},
        ("0.0438 | 0.359", "0.0344 ± 0.0027 | 0.347 ± 0.018"),
    ),
    Case(
        "Unsaturated flow, case II",
        SOIL.replace("CONDITIONS", "h = -3 at x = 0\nh = -10 at x = 200"),
        LOAM,
        LOAM_GUESSES,
        between_heads,
        lambda alpha, m: {"x": COLUMN, "h": heads(alpha, m, flux_between_heads(alpha, m), -10, COLUMN)},
        ("0.0440 | 0.377", "0.0337 ± 0.0008 | 0.349 ± 0.004"),
    ),
    solute("Reactive transport, case I", [0.5, 1.0], ("0.441 | 0.558", "1.414 ± 0.007 | 1.790 ± 0.009")),
    solute("Reactive transport, case II", [0.25, 0.75], ("1.224 | 1.516", "1.557 ± 0.021 | 1.960 ± 0.026")),
]
