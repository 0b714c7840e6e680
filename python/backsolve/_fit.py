"""Multi-fidelity regression and classification from tables."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from . import _native
from ._keys import Translation
from ._result import Result
from ._run import Callback, watched
from ._tables import Path, TableLike, expanded, is_pandas, listed, native_table

Names = str | Sequence[str]
Method = Literal["auto", "network", "gp"]


def fit(
    *tables: TableLike,
    target: Names = (),
    inputs: Names = (),
    classify: bool = False,
    categorical: Names = (),
    log: Names = (),
    test: TableLike = None,
    groups: str | None = None,
    robust: bool = False,
    method: Method = "auto",
    network: Mapping[str, Any] | None = None,
    seed: int = 0,
    output: Path | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Result:
    """Fits a surrogate to cheap and accurate tables, with no equations.

    Args:
        *tables: DataFrames, dicts of arrays or paths, cheapest first; one alone works too. A column such as
            `dy/dx` is a slope of the target `y`, and `y_sd` is its noise.
        target: The columns to predict; by default the last.
        inputs: The columns to predict from; by default all others that hold numbers or recurring labels.
        classify: Whether the targets hold labels.
        categorical: Inputs that are labels though they look like numbers. Pandas' categories are so already.
        log: Inputs and targets to fit by their logarithms.
        test: A table of accurate rows to test the fit on.
        groups: The column that names groups of rows, such as batches; each is left out in turn.
        robust: Whether to set aside the rows that the others contradict.
        method: "gp" for Gaussian processes, "network" for composite networks, or "auto" for the better.
        network: With `method="network"`, what not to choose from the data: `low_layers`, `nonlinear_layers`,
            `linear_layers`, `activation`, `delays`, `optimizer`, `decay` and `steps`.
        seed: The seed of every random choice.
        output: As for `solve`, and so are `threads`, `progress` and `callback`.
    """
    if len(tables) == 1 and isinstance(tables[0], list | tuple):
        tables = tuple(tables[0])
    targets, inputs = listed(target), listed(inputs)
    named = {*targets, *inputs, *listed(groups or ())}
    options = {
        "targets": targets,
        "inputs": inputs,
        "classify": classify,
        "categorical": list(dict.fromkeys([*listed(categorical), *_categories(tables, targets, inputs, groups)])),
        "log": listed(log),
        "groups": groups,
        "robust": robust,
        "settings": {"engine": None if method == "auto" else method, "network": network, "seed": seed},
    }
    names = {1: ["table"], 2: ["low", "high"]}.get(len(tables), [f"tables[{index}]" for index in range(len(tables))])
    native = [native_table(table, name, index=named) for table, name in zip(tables, names, strict=True)]
    trial = None if test is None else native_table(test, "test", index=named)
    if output is not None:
        _native.check_destination(expanded(output))
    with watched(threads, progress, callback) as run:
        outcome = _native.fit(native, trial, json.dumps(Translation(from_file=False).plain(options, ())), run)
    return Result(outcome)._delivered(output)


def _categories(tables: Sequence[Any], targets: list[str], inputs: list[str], groups: str | None) -> list[str]:
    """The inputs that pandas holds as categories."""
    if not tables or not is_pandas(tables[-1], "DataFrame"):
        return []
    kinds = {str(heading).strip(): kind for heading, kind in tables[-1].dtypes.items()}
    inputs = inputs or [name for name in kinds if name not in [*(targets or list(kinds)[-1:]), groups]]
    return [name for name in inputs if name in kinds and kinds[name].name == "category"]
