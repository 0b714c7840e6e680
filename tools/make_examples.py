"""Writes the tables and meshes of the built-in examples, from closed forms or SciPy's solvers plus seeded noise.

Nothing here calls backsolve, so an example that recovers its true values checks the solver too.
Needs NumPy, SciPy and Gmsh: python tools/make_examples.py
"""

import zlib
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import gmsh
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy import integrate, interpolate, optimize, sparse, special

EXAMPLES = Path(__file__).resolve().parents[1] / "crates/backsolve/examples"

Array = NDArray[np.float64]
Tables = dict[str, dict[str, ArrayLike]]


def pairs(outer: ArrayLike, inner: ArrayLike) -> tuple[Array, Array]:
    """Every combination, with `inner` running fastest."""
    first, second = np.meshgrid(outer, inner, indexing="ij")
    return first.ravel(), second.ravel()


def noisy(values: ArrayLike, sigma: ArrayLike, decimals: int, rng: Generator) -> Array:
    drawn = rng.normal(np.asarray(values, dtype=float), np.asarray(sigma, dtype=float))
    return np.asarray(np.round(drawn, decimals) + 0.0, dtype=np.float64)


def march(
    rates: Callable[[Array, float], Array], start: Array, steps: dict[float, float], times: Array, **options: object
) -> Array:
    """The states at `times`, a row for each, under a forcing that `steps` holds from each of its times on."""
    rows = []
    for begin, end in pairwise([*steps, times[-1]]):
        piece = integrate.solve_ivp(
            lambda _, y, forcing: rates(y, forcing),
            (begin, end),
            start,
            "BDF",
            args=(steps[begin],),
            dense_output=True,
            rtol=1e-8,
            atol=1e-10,
            **options,
        )
        rows += [piece.sol(t) for t in times if begin < t <= end]
        start = piece.y[:, -1]
    return np.array(rows)


def tridiagonal(size: int) -> sparse.dia_array:
    return sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(size, size))


def poisson(rng: Generator) -> Tables:
    x = np.array([0.2, 0.5, 0.7])
    return {"readings.csv": {"x": x, "u": noisy(4 * x * (1 - x) / (2 * 1.6), 0.002, 4, rng)}}


def unsaturated_flow(rng: Generator) -> Tables:
    """The flux is constant, so the head follows from one ODE, integrated from the outlet."""
    alpha, n = 0.03, 1.7
    m = 1 - 1 / n

    def slope(_: float, h: Array) -> Array:
        saturation = (1 + (-alpha * h) ** n) ** -m
        return -0.04 / (1.5 * np.sqrt(saturation) * (1 - (1 - saturation ** (1 / m)) ** m) ** 2)

    x = np.array([5.0, 20, 35, 50, 65, 80, 90, 95])
    heads = integrate.solve_ivp(slope, (100, 0), [-60.0], rtol=1e-10, dense_output=True).sol(x)[0]
    return {"tensiometers.csv": {"x": x, "h": noisy(heads, 0.1, 2, rng)}}


def reactive_transport(rng: Generator) -> Tables:
    """Central differences on 800 cells."""
    cells, velocity, dispersion = 800, 0.4, 0.02
    dx = 2 / cells

    def transport(c: Array, inlet: float) -> Array:
        padded = np.concatenate([[inlet], c, [c[-2]]])
        return dispersion * np.diff(padded, 2) / dx**2 - velocity * (padded[2:] - padded[:-2]) / (2 * dx)

    def rates(y: Array, inlet: float) -> Array:
        a, b = y.reshape(2, -1)
        rate = 0.8 * np.maximum(a, 0) ** 1.8
        return np.concatenate([transport(a, inlet) - rate, transport(b, 0) + rate / 2])

    places, times = np.array([0.25, 0.6, 1.0]), np.arange(1, 9) / 2
    pattern = sparse.kron(np.ones((2, 2)), tridiagonal(cells))
    states = march(rates, np.zeros(2 * cells), {0: 1}, times, jac_sparsity=pattern).reshape(len(times), 2, cells)
    a, b = states[:, :, np.rint(places / dx).astype(int) - 1].transpose(1, 2, 0).reshape(2, -1)
    x, t = pairs(places, times)
    return {"samples.csv": {"x": x, "t": t, "A": noisy(a, 0.005, 4, rng), "B": noisy(b, 0.002, 4, rng)}}


def pumping_test(rng: Generator) -> Tables:
    """Theis's solution."""
    r, t = pairs([25, 80], [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000])
    drawdown = 0.6 / (4 * np.pi * 0.25) * special.exp1(r**2 * 4e-4 / (4 * 0.25 * t))
    return {"drawdown.csv": {"r": r, "t": t, "s": noisy(drawdown, 0.01, 3, rng)}}


def kinetics(rng: Generator) -> Tables:
    """Bateman's solution."""
    temperature, t = pairs([315, 330, 345], [2, 5, 10, 15, 20, 30, 45, 60, 90])
    k1, k2 = (k * np.exp(-e / 0.008314462 * (1 / temperature - 1 / 330)) for k, e in [(0.05, 60), (0.02, 85)])
    a = np.exp(-k1 * t)
    b = k1 / (k2 - k1) * (a - np.exp(-k2 * t))
    return {"runs.csv": {"T": temperature, "t": t, "A": noisy(a, 0.008, 3, rng), "B": noisy(b, 0.008, 3, rng)}}


def slug_test(rng: Generator) -> Tables:
    """The Laplace transform of the level, inverted along Talbot's contour."""
    transmissivity, storativity, casing, screen = 2e-4, 1e-3, 0.05, 0.08

    def transform(p: NDArray[np.complex128]) -> NDArray[np.complex128]:
        z = screen * np.sqrt(p * storativity / transmissivity)
        return 0.5 / (p + 2 * transmissivity / casing**2 * z * special.kve(1, z) / special.kve(0, z))

    def level(t: float, terms: int = 24) -> float:
        angle = (np.arange(terms) + 0.5) * np.pi / terms
        radius, cot = 0.4 * terms / t, 1 / np.tan(angle)
        p = radius * angle * (cot + 1j)
        return radius / terms * np.sum(np.exp(p * t) * transform(p) * (1 + 1j * (angle * (1 + cot**2) - cot))).real

    times = [1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 30, 40, 50, 65, 80, 100, 130, 160, 200, 250, 300]
    return {"level.csv": {"t": times, "H": noisy([level(t) for t in times], 0.002, 4, rng)}}


def battery(rng: Generator) -> Tables:
    """The series for a sphere under a constant flux, less the same from the start of the rest."""
    diffusivity, radius = 1e-14, 6e-6
    roots = np.array(
        [optimize.brentq(lambda a: np.sin(a) - a * np.cos(a), k * np.pi, (k + 0.5) * np.pi) for k in range(1, 200)]
    )

    def rise(t: Array) -> Array:
        tau = diffusivity * np.maximum(t, 0) / radius**2
        series = 3 * tau + 0.2 - 2 * (np.exp(-np.outer(tau, roots**2)) / roots**2).sum(axis=1)
        return np.where(t > 0, 2 * radius**2 / (3 * 7200 * diffusivity) * series, 0)

    c = np.linspace(0, 1, 41)
    potential = np.round(4.25 - 0.6 * c - 0.08 * np.tanh((c - 0.45) / 0.12) - 0.5 * np.exp(25 * (c - 1)), 4)
    t = np.arange(30.0, 3000, 60)
    voltage = interpolate.PchipInterpolator(c, potential)(0.2 + rise(t) - rise(t - 1500)) - 0.03 * 2 * (t <= 1500)
    return {
        "open-circuit.csv": {"c": c, "U": potential},
        "voltage.csv": {"t": t, "voltage": noisy(voltage, 0.001, 4, rng)},
    }


def layered_soil(rng: Generator) -> Tables:
    """Finite volumes in w = exp(alpha h), in which the equation is linear; the layers meet at a node."""
    cells, alpha, rain = 500, 0.04, {0.0: 0.02, 4.0: 0.6, 10.0: 0.2, 16.0: 0.0}
    dz = 100 / cells
    in_top = (np.arange(cells) + 0.5) * dz < 40
    conductivity, halves = np.where(in_top, 2.0, 0.8), np.where(in_top, 0.34, 0.3) * dz / 2
    capacity = halves + np.concatenate([[0], halves[:-1]])

    def rates(w: Array, inflow: float) -> Array:
        padded = np.append(w, 1)
        flux = conductivity * ((padded[1:] + w) / 2 - np.diff(padded) / (alpha * dz))
        return -np.diff(flux, prepend=inflow) / capacity

    offset = rates(np.zeros(cells), rain[0])
    steady = np.linalg.solve(np.array([rates(unit, rain[0]) - offset for unit in np.eye(cells)]).T, -offset)
    depths, times = np.array([10, 30, 60]), np.array([2.0, 5, 6, 8, 10, 12, 15, 18, 22, 28, 36, 48])
    states = march(rates, steady, rain, times, jac_sparsity=tridiagonal(cells))
    heads = np.log(states[:, np.rint(depths / dz).astype(int)].T.ravel()) / alpha
    z, t = pairs(depths, times)
    return {
        "rain.csv": {"t": list(rain), "rain": list(rain.values())},
        "tensiometers.csv": {"z": z, "t": t, "h": noisy(heads, 0.3, 1, rng)},
    }


def fed_batch(rng: Generator) -> Tables:
    schedules: dict[int, dict[float, float]] = {
        1: {0: 0, 7: 0.02},
        2: {0: 0, 5: 0.01, 9: 0.05, 13: 0},
        3: {0: 0.005, 8: 0.035},
    }

    def rates(y: Array, feed: float) -> Array:
        biomass, substrate, volume = y
        growth, dilution = 0.4 * substrate / (0.8 + substrate) * biomass, feed / volume
        return np.array([growth - dilution * biomass, dilution * (100 - substrate) - growth / 0.5, feed])

    times = np.arange(1.0, 17)
    x, s, _ = np.vstack([march(rates, np.array([0.2, 5, 1]), steps, times) for steps in schedules.values()]).T
    run, t = pairs(list(schedules), times)
    feed = np.array([(number, *step) for number, steps in schedules.items() for step in steps.items()])
    samples = {"run": run, "t": t, "X": noisy(x, 0.01 + 0.02 * x, 3, rng), "S": noisy(s, 0.02 + 0.02 * s, 3, rng)}
    return {"feed.csv": dict(zip(["run", "t", "feed"], feed.T, strict=True)), "samples.csv": samples}


def poisson_field(rng: Generator) -> Tables:
    """The chosen solution, for which the source was worked out."""
    x = np.arange(1, 50) / 50
    return {"readings.csv": {"x": x, "u": noisy(x * (1 - x), 1e-4, 6, rng)}}


def poisson_law(rng: Generator) -> Tables:
    """The same solution, under another source."""
    return poisson_field(rng)


def heat_flux(rng: Generator) -> Tables:
    """The cosine series of an insulated slab, each mode of which filters the flux."""
    conductivity, capacity, thickness = 16, 3.9e6, 0.02
    depths, times = np.array([0.003, 0.01]), np.arange(1.0, 81)
    waves = np.arange(400) * np.pi / thickness
    decays = conductivity / capacity * waves**2

    def rates(t: float, modes: Array) -> Array:
        flux = 2e5 * np.exp(-(((t - 25) / 8) ** 2)) + 8e4 * np.exp(-(((t - 52) / 10) ** 2))
        return np.where(waves > 0, 2, 1) * flux / (capacity * thickness) - decays * modes

    modes = integrate.solve_ivp(
        rates, (0, 80), np.zeros_like(waves), "BDF", times, jac=sparse.diags_array(-decays), rtol=1e-9, atol=1e-10
    ).y
    temperatures = 20 + np.cos(np.outer(depths, waves)) @ modes
    x, t = pairs(depths, times)
    return {"thermocouples.csv": {"x": x, "t": t, "T": noisy(temperatures.ravel(), 0.1, 2, rng)}}


def soil_conductivity(rng: Generator) -> Tables:
    """The flux of each run is constant, so its heads follow from one ODE, integrated from the water table."""

    def slope(_: float, h: Array, upward: float) -> Array:
        return -1 - upward * (1 + (-h / 25) ** 2.5) / 12

    heights, rates = np.arange(10.0, 81, 10), [-9, -5, -1.5, 0.25, 0.45]
    heads = [integrate.solve_ivp(slope, (0, 80), [0.0], t_eval=heights, args=(q,), rtol=1e-10).y[0] for q in rates]
    upward, z = pairs(rates, heights)
    return {"tensiometers.csv": {"q": upward, "z": z, "h": noisy(np.ravel(heads), 0.2, 1, rng)}}


def mesh_and_save(file: str, size: float) -> None:
    """Meshes Gmsh's current surfaces with curved triangles."""
    gmsh.option.setNumber("Mesh.MeshSizeMax", size)
    gmsh.model.mesh.generate(2)
    gmsh.model.mesh.setOrder(2)
    gmsh.write(str(EXAMPLES / file))


def lagged_pipe(rng: Generator) -> Tables:
    bore, seam, jacket = 0.05, 0.07, 0.1
    occ = gmsh.model.occ
    circles = [occ.addCircle(0, 0, 0, radius) for radius in (bore, seam, jacket)]
    rings = [occ.addPlaneSurface([occ.addCurveLoop([own]) for own in pair]) for pair in pairwise(circles[::-1])]
    occ.synchronize()
    for dimension, tag, name in [
        (1, circles[0], "bore"),
        (1, circles[2], "jacket"),
        (2, rings[0], "foam"),
        (2, rings[1], "wool"),
    ]:
        gmsh.model.addPhysicalGroup(dimension, [tag], name=name)
    mesh_and_save("lagged-pipe/pipe.msh", 0.025)

    def resistance(r: Array) -> Array:
        return np.log(np.minimum(r, seam) / bore) / 0.12 + np.log(np.maximum(r, seam) / seam) / 0.04

    angle, r = pairs([0.3, 2.4, 4.5], [0.056, 0.063, 0.075, 0.085, 0.095])
    x, y = np.round(r * np.cos(angle), 4), np.round(r * np.sin(angle), 4)
    drop = 130 * resistance(np.hypot(x, y)) / (resistance(np.array(jacket)) + 1 / (9 * jacket))
    return {"thermocouples.csv": {"x": x, "y": y, "T": noisy(150 - drop, 0.1, 2, rng)}}


def island_aquifer(rng: Generator) -> Tables:
    occ = gmsh.model.occ
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = 1 + 0.15 * np.sin(3 * angles) + 0.08 * np.cos(2 * angles + 1)
    capes = [occ.addPoint(2200 * r * np.cos(a), 1400 * r * np.sin(a), 0) for r, a in zip(radii, angles, strict=True)]
    shores = {"coast": occ.addSpline([*capes, capes[0]]), "lake": occ.addCircle(-600, 100, 0, 300)}
    land = occ.addPlaneSurface([occ.addCurveLoop([shore]) for shore in shores.values()])
    occ.synchronize()
    for name, shore in shores.items():
        gmsh.model.addPhysicalGroup(1, [shore], name=name)
    gmsh.model.addPhysicalGroup(2, [land], name="land")
    mesh_and_save("island-aquifer/island.msh", 260)

    gmsh.model.mesh.setOrder(1)
    for _ in range(4):
        gmsh.model.mesh.refine()
    gmsh.model.mesh.renumberNodes()
    tags, positions, _ = gmsh.model.mesh.getNodes()
    nodes = positions.reshape(-1, 3)[np.argsort(tags), :2]
    cells = gmsh.model.mesh.getElementsByType(2)[1].reshape(-1, 3).astype(int) - 1
    x, y = nodes[cells].mean(axis=1).T
    transmissivity = 200 * np.exp(0.8 * np.sin(x / 1100 + 0.5) * np.cos(y / 900) + 0.4 * y / 1500)
    edges = nodes[np.roll(cells, 1, axis=1)] - nodes[np.roll(cells, -1, axis=1)]
    areas = np.abs(np.linalg.det(edges[:, :2])) / 2
    blocks = edges @ edges.transpose(0, 2, 1) * (transmissivity / (4 * areas))[:, None, None]
    matrix = sparse.csr_array((blocks.ravel(), (np.repeat(cells, 3), np.tile(cells, 3).ravel())), (len(nodes),) * 2)
    heads = np.full(len(nodes), np.nan)
    for shore, level in zip(shores.values(), [0, 3], strict=True):
        heads[gmsh.model.mesh.getNodes(1, shore, includeBoundary=True)[0].astype(int) - 1] = level
    free = np.isnan(heads) & (matrix.diagonal() > 0)
    load = np.bincount(cells.ravel(), np.repeat(0.001 * areas / 3, 3), len(nodes)) - matrix @ np.nan_to_num(heads)
    heads[free] = sparse.linalg.spsolve(matrix[free][:, free], load[free])
    wells = rng.choice(np.flatnonzero(free), 90, replace=False)
    x, y = np.round(nodes[wells], 1).T
    return {"wells.csv": {"x": x, "y": y, "h": noisy(heads[wells], 0.01, 3, rng)}}


MAKERS = [
    poisson,
    unsaturated_flow,
    reactive_transport,
    pumping_test,
    kinetics,
    slug_test,
    battery,
    layered_soil,
    fed_batch,
    poisson_field,
    poisson_law,
    heat_flux,
    soil_conductivity,
    lagged_pipe,
    island_aquifer,
]


def main() -> None:
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    for make in MAKERS:
        gmsh.clear()
        name = make.__name__.replace("_", "-")
        for file, columns in make(np.random.default_rng(zlib.crc32(name.encode()))).items():
            rows = np.column_stack(list(columns.values()))
            np.savetxt(EXAMPLES / name / file, rows, fmt="%g", delimiter=",", header=",".join(columns), comments="")


if __name__ == "__main__":
    main()
