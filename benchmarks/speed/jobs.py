"""Every feature as a call on files, which any of the three interfaces can make."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import problems
from problems import Writer

import backsolve


class Call(NamedTuple):
    """`result` is opened, and `tables` are read, before the clock of a library starts."""

    verb: str
    argument: str = ""
    tables: tuple[Path, ...] = ()
    result: Path | None = None


FITS = {problems.levels: "fit", problems.labels: "classify"}


@cache
def written(root: Path, writer: Writer, scale: int) -> Path:
    folder = root / f"{writer.__name__}-{scale}"
    folder.mkdir(exist_ok=True)
    writer(folder, scale, np.random.default_rng(scale))
    return folder


def solving(root: Path, writer: Writer, scale: int) -> Call:
    folder = written(root, writer, scale)
    if writer in FITS:
        return Call(FITS[writer], tables=(folder / "low.csv", folder / "data.csv"))
    return Call("solve", str(folder / "problem.toml"), (folder / "data.csv",))


@cache
def solved(root: Path, writer: Writer, scale: int) -> Path:
    call, output = solving(root, writer, scale), written(root, writer, scale) / "result"
    if call.verb == "solve":
        backsolve.solve(call.argument, output=output)
    else:
        backsolve.fit(*call.tables, output=output)
    return output


def points(root: Path, writer: Writer, rows: int) -> tuple[Path]:
    """Random points in the box of the smallest problem's readings."""
    known, path = (
        pd.read_csv(written(root, writer, 1) / "data.csv").iloc[:, :-1],
        root / f"{writer.__name__}-{rows}.csv",
    )
    drawn = np.random.default_rng(0).uniform(known.min(), known.max(), (rows, known.shape[1]))
    pd.DataFrame(drawn, columns=known.columns).to_csv(path, index=False)
    return (path,)


def predicting(root: Path, writer: Writer, scale: int) -> Call:
    return Call("predict", "", points(root, writer, 1000 * scale), solved(root, writer, 1))


def simulating(root: Path, writer: Writer, scale: int) -> Call:
    return Call("simulate", str(written(root, writer, 1) / "truth.toml"), points(root, writer, 1000 * scale))


def sampling(root: Path, writer: Writer, scale: int) -> Call:
    return Call("sample", str(10_000 * scale), result=solved(root, writer, 1))


def suggesting(root: Path, writer: Writer, scale: int) -> Call:
    return Call("suggest", result=solved(root, writer, scale))


def reading(root: Path, writer: Writer, scale: int) -> Call:
    return Call("check", str(written(root, writer, 10 * scale) / "problem.toml"))


def opening(root: Path, writer: Writer, scale: int) -> Call:
    return Call("load", str(solved(root, writer, scale)))


def saving(root: Path, writer: Writer, scale: int) -> Call:
    return Call("save", str(root / "saved"), result=solved(root, writer, scale))


def reporting(root: Path, writer: Writer, scale: int) -> Call:
    return Call("report", result=solved(root, writer, scale))


JOBS: dict[str, tuple[Callable[[Path, Writer, int], Call], Writer]] = {
    "numbers in a formula": (solving, problems.peak),
    "numbers in ODEs": (solving, problems.enzyme),
    "numbers in a 1-D PDE": (solving, problems.wall),
    "numbers in a 2-D PDE": (solving, problems.plume),
    "numbers on a mesh": (solving, problems.fin),
    "numbers in a program": (solving, problems.program),
    "numbers by MCMC": (solving, problems.posterior),
    "numbers by a PINN": (solving, problems.network),
    "a 1-D field": (solving, problems.rod),
    "a 2-D field": (solving, problems.leakage),
    "a law": (solving, problems.growth),
    "a distribution of samples": (solving, problems.specimens),
    "a distribution of subjects": (solving, problems.subjects),
    "fit": (solving, problems.levels),
    "classify": (solving, problems.labels),
    "predict a formula": (predicting, problems.peak),
    "predict a 1-D PDE": (predicting, problems.wall),
    "predict a 2-D field": (predicting, problems.leakage),
    "predict a PINN": (predicting, problems.network),
    "predict a fit": (predicting, problems.levels),
    "simulate a 1-D PDE": (simulating, problems.wall),
    "simulate a 2-D PDE": (simulating, problems.plume),
    "sample a posterior": (sampling, problems.peak),
    "sample a distribution": (sampling, problems.specimens),
    "suggest for ODEs": (suggesting, problems.enzyme),
    "suggest for a fit": (suggesting, problems.levels),
    "read a problem": (reading, problems.peak),
    "open a result": (opening, problems.peak),
    "save a result": (saving, problems.peak),
    "write the report": (reporting, problems.peak),
}
