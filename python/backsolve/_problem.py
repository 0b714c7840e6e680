"""Solving, simulating and checking one problem."""

import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

from . import _native
from ._errors import InputError
from ._keys import Translation, entries_of, is_bare
from ._result import Result, outcome_of
from ._run import Callback, Run, watched
from ._tables import Path, Points, TableLike, arrays_of, expanded, is_path, native_table

# The path of a problem file or of its folder, the text of one, or its keys.
ProblemLike: TypeAlias = Path | Mapping[str, Any] | None


class Keys(TypedDict, total=False):
    """The keys of a problem file, and three ways to change one."""

    states: Sequence[str]
    inputs: Sequence[str]
    equations: str | Sequence[str]
    model: Mapping[str, Any] | Callable[..., Any]
    domain: Mapping[str, Any]
    define: Mapping[str, Any]
    unknown: Mapping[str, Any]
    data: Any
    options: Mapping[str, Any]
    tables: Mapping[str, TableLike]
    set: Mapping[str, Any]
    seed: int


def source_of(problem: ProblemLike, *layers: Mapping[str, Any]) -> _native.Source:
    """The problem with each layer of keys laid over it in turn."""
    source = None
    if isinstance(problem, Mapping):
        layers = (problem, *layers)
    elif isinstance(problem, str) and "\n" in problem:
        source = _native.Source.text(problem)
    elif problem is not None:
        if not is_path(problem):
            raise InputError(
                f"a problem is a path, a text or a dict, not a {type(problem).__name__}; pass tables as data="
            )
        source = _native.Source.file(expanded(problem))
    for layer in filter(None, layers):
        source = _overlaid(source, {key: value for key, value in layer.items() if value is not None})
    if source is None:
        raise InputError("there is no problem; give the path of a problem file, or its keys as keyword arguments")
    return source


def _overlaid(source: _native.Source | None, keys: dict[str, Any]) -> _native.Source:
    if "model" in keys:
        from . import _black_box

        keys["model"], code = _black_box.split(keys["model"])
        if code:
            return _black_box.attached(_overlaid(source, keys), **code)
    supplied = [native_table(table, str(name)) for name, table in keys.pop("tables", {}).items()]
    changes = dict(keys.pop("set", {}))
    if "seed" in keys:
        changes["options.seed"] = keys.pop("seed")
    translation = Translation(from_file=source is not None)
    if source is None:
        source, keys = _native.Source.keys(translation.plain(keys, ())), {}
    elif "data" in keys and all(map(is_bare, entries := entries_of(keys["data"]))):
        # Tables by themselves keep the problem's own sigma, columns and so on.
        if (count := source.data_entries()) not in (0, len(entries)):
            raise InputError(
                f"the problem has {count} entries under [[data]], and data= has {len(entries)}; "
                "give a table for each, or replace some by name, as in tables={'readings.csv': frame}"
            )
        del keys["data"]
        keys |= {f"data.{index}.file": entry for index, entry in enumerate(entries)}
    overrides = [*translation.overrides(keys), *translation.overrides(changes)]
    return source.changed(overrides, translation.tables + supplied)


def solve(
    problem: ProblemLike = None,
    *,
    start: Result | Path | None = None,
    output: Path | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    **keys: Unpack[Keys],
) -> Result:
    """Finds the unknowns of a problem.

    Args:
        problem: The path of a problem file or of its folder, the text of one, or a dict of its keys.
        start: An earlier result or its folder, whose estimates the unknowns start from, matched by name.
        output: A folder to save the result in. Without it, nothing is written.
        threads: How many to use; by default one on each core. The result does not depend on it.
        progress: Whether a long run shows its stage; by default in a terminal or a notebook.
        callback: Called with a `Progress` at each stage. An exception that it raises stops the run.
        **keys: `states`, `inputs`, `equations`, `domain`, `define`, `unknown`, `data` and `options`, as in a
            problem file. A DataFrame or a dict of arrays may stand for any `file`, or by itself under `data`.
            With `problem`, they change its entries. So do `seed`, `set={"data.0.sigma": 0.1}` and
            `tables={"readings.csv": frame}`. In place of equations, `model={"function": f, "outputs": ["y"]}` fits
            a black box, which gets the unknowns and the inputs as keywords.

    Raises:
        InputError: The problem or a table is wrong.
        ConvergenceError: No answer was found.
    """
    source = source_of(problem, keys)
    if output is not None:
        _native.check_destination(expanded(output))
    with watched(threads, progress, callback) as run:
        result = Result(source.solve(None if start is None else outcome_of(start), run))
    return result._delivered(output)


def simulate(
    problem: ProblemLike = None, at: TableLike = None, *, threads: int | None = None, **keys: Unpack[Keys]
) -> Any:
    """Runs a model at its guesses. Its data need not exist yet.

    Args:
        problem: As for `solve`, and so are `threads` and the keys.
        at: The points, as for `Result.predict`; by default an even grid.

    Returns:
        The points with a column for each state and formula: a DataFrame if they are one, else a dict of arrays.
    """
    source = source_of(problem, keys)
    if at is None:
        return arrays_of(source.simulate(None, Run(threads)))
    points = Points(at)
    return points.beside(arrays_of(source.simulate(points.table, Run(threads))))


def check(problem: ProblemLike = None, **keys: Unpack[Keys]) -> str:
    """Reads a problem as `solve` does, and says what was understood."""
    return source_of(problem, keys).check(Run())


def example(name: str, folder: Path | None = None) -> pathlib.Path:
    """Writes a built-in example, such as "pumping-test", to a folder. Returns the path of its problem file."""
    place = pathlib.Path(name if folder is None else expanded(folder))
    _native.write_example(name, place)
    return place / "problem.toml"
