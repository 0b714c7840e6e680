"""Error, coverage, time and memory of a field inversion as the mesh grows.

usage: scale.py BACKSOLVE DIMENSION CELLS...

The truth is a log-conductivity of unit variance with a Matérn spectrum (5/2, length 0.2), in the unit square or cube
under uniform recharge. 500 heads carry noise of 1% of their mean. They come from finite differences on a finer grid,
solved here. CELLS fixes linear elements and a nodal field of that size; 0 leaves both to the program.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import LinearOperator, cg

Array = NDArray[np.float64]
READINGS = 500


def draw_field(dimension: int, cells: int, random: np.random.Generator) -> Array:
    """A corner of a periodic field on twice the box, scaled to unit variance."""
    waves = np.meshgrid(*[2 * np.pi * fft.fftfreq(2 * cells, 1 / cells)] * dimension, indexing="ij", sparse=True)
    spectrum = (5 + sum((0.2 * wave) ** 2 for wave in waves)) ** -(2.5 + dimension / 2)
    field = fft.ifftn(np.sqrt(spectrum) * fft.fftn(random.normal(size=spectrum.shape))).real
    field = field[(slice(cells + 1),) * dimension]
    return (field - field.mean()) / field.std()


def solve_heads(field: Array) -> Array:
    """-div(exp(field) grad h) = 10 with h = 0 on the boundary, by conjugate gradients on a sine transform."""
    cells, inner = len(field) - 1, (slice(1, -1),) * field.ndim
    shape, scale = field[inner].shape, np.exp(-field[inner] / 2)
    links = [np.exp(np.delete(field, 0, axis) / 2 + np.delete(field, -1, axis) / 2) for axis in range(field.ndim)]
    along = 4 * np.sin(np.pi * np.arange(1, cells) / (2 * cells)) ** 2
    eigenvalues = sum(np.meshgrid(*[along] * field.ndim, indexing="ij", sparse=True))

    def apply(vector: Array) -> Array:
        heads, total = np.pad(vector.reshape(shape), 1), np.zeros(shape)
        for axis, link in enumerate(links):
            others = tuple(slice(None) if own == axis else slice(1, -1) for own in range(field.ndim))
            total -= np.diff(link * np.diff(heads, axis=axis), axis=axis)[others]
        return total.ravel()

    def precondition(vector: Array) -> Array:
        return (scale * fft.idstn(fft.dstn(scale * vector.reshape(shape), 1) / eigenvalues, 1)).ravel()

    size = (scale.size,) * 2
    recharge = np.full(scale.size, 10 / cells**2)
    heads, failed = cg(LinearOperator(size, apply), recharge, M=LinearOperator(size, precondition), rtol=1e-8)
    assert not failed
    return np.pad(heads.reshape(shape), 1)


def write_problem(folder: Path, dimension: int, seed: int = 0) -> Array:
    """Writes the problem, its heads and some points, and returns the truth at those."""
    random, names, cells = np.random.default_rng(seed), "xyz"[:dimension], {2: 512, 3: 96}[dimension]
    field = draw_field(dimension, cells, random)
    axes = [np.linspace(0, 1, cells + 1)] * dimension
    wells, points = (random.uniform(0.02, 0.98, (count, dimension)) for count in (READINGS, 4000))
    heads = RegularGridInterpolator(axes, solve_heads(field))(wells)
    sigma = 0.01 * heads.mean()
    table = np.c_[wells, heads + sigma * random.normal(size=READINGS)]
    np.savetxt(folder / "wells.csv", table, delimiter=",", header=",".join(names + "h"), comments="")
    np.savetxt(folder / "points.csv", points, delimiter=",", header=",".join(names), comments="")
    (folder / "problem.toml").write_text(
        "states = ['h']\nequations = '''\n-div(exp(Y)*grad(h)) = 10\nh = 0 on boundary\n'''\n"
        + "".join(f"domain.{name} = [0, 1]\n" for name in names)
        + f"unknown.Y = {{ of = {list(names)}, guess = 0 }}\ndata = [{{ file = 'wells.csv', sigma = {sigma} }}]\n"
    )
    return RegularGridInterpolator(axes, field)(points)


def measure(program: str, folder: Path, cells: int, truth: Array) -> dict[str, float]:
    sizes = [f"options.cells={cells}", "options.order=1", "unknown.Y.form=nodal", f"unknown.Y.size={cells + 1}"]
    settings = [word for setting in sizes for word in ("--set", setting) if cells]
    command = [program, "solve", str(folder / "problem.toml"), "-o", str(folder / "result"), "--json", *settings]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    whole = time.perf_counter() - start
    command = [program, "predict", str(folder / "result"), str(folder / "points.csv")]
    found = np.genfromtxt(io.BytesIO(subprocess.check_output(command)), delimiter=",", names=True)
    return {
        "cells": cells,
        "coefficients": result["unknowns"]["Y"]["function"]["coefficients"],
        "solve_s": round(result["seconds"], 2),
        "command_s": round(whole, 2),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 2),
        "gigabytes": round(usage.ru_maxrss / 1e6, 2),
        "error": round(float(np.linalg.norm(found["Y"] - truth) / np.linalg.norm(truth)), 3),
        "coverage": round(float(np.mean(abs(found["Y"] - truth) < 1.96 * found["Y_sd"])), 3),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        known = write_problem(Path(scratch), int(sys.argv[2]))
        for count in sys.argv[3:]:
            print(json.dumps(measure(sys.argv[1], Path(scratch), int(count), known)), flush=True)
