"""The result of `solve` or `fit`."""

import html
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from . import _native
from ._errors import InputError, warn
from ._keys import Translation
from ._run import Run
from ._tables import Arrays, Path, Points, TableLike, arrays_of, expanded, listed


class Record(dict[str, Any]):
    """An object of result.json: a dict whose keys are attributes too."""

    def __getattr__(self, key: str) -> Any:
        # A declared field that the file leaves out does not apply.
        if key in self or key in type(self).__annotations__:
            return self.get(key)
        raise AttributeError(f"there is no {key!r} among {', '.join(self)}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Estimate(Record):
    """What is known of one unknown. A figure is None where the data cannot give it.

    Attributes:
        value: The best value; for a random unknown, its median.
        sd: The standard deviation to quote.
        classical_sd: The textbook standard error, which assumes independent errors.
        interval: The two ends of the 95% interval.
        determined: Whether the data tell this value apart from others.
        at_bound: "lower" or "upper", if the value lies on a bound.
        function: How an unknown function was represented. `Result.predict` gives its values.
        distribution: The law of a random unknown. `Result.sample` draws from it.
    """

    value: float | None
    sd: float | None
    classical_sd: float | None
    interval: list[float | None] | None
    determined: bool
    at_bound: str | None
    function: Record | None
    distribution: Record | None


class Answer(Record):
    """The JSON of a command, which shows itself as that command's text."""

    def __init__(self, content: str, text: str) -> None:
        super().__init__(json.loads(content, object_hook=Record))
        self._text = text.rstrip()
        warn(self.get("warnings", []))

    def __repr__(self) -> str:
        return self._text


class Suggestion(Answer):
    """What `Result.suggest` returns. `table` holds the measurements as a dict of arrays."""

    def __init__(self, content: str, text: str, table: Arrays) -> None:
        super().__init__(content, text)
        self.table = table


class Result:
    """What `solve`, `fit` and `load` return. Every key of result.json is an attribute.

    Attributes:
        unknowns: The `Estimate` of each unknown, by name.
        method: The route or the engine that was used.
        seconds: The time of the computation.
        warnings: What must be known before the result is used.
    """

    unknowns: dict[str, Estimate]
    status: str
    method: str
    seconds: float
    warnings: list[str]

    def __init__(self, outcome: _native.Outcome) -> None:
        self._outcome = outcome
        self._summary = json.loads(outcome.json(), object_hook=Record)
        for key in self._summary.keys() & {"unknowns", "derived"}:
            self._summary[key] = Record({name: Estimate(own) for name, own in self._summary[key].items()})

    def _delivered(self, output: Path | None) -> Self:
        # Saved first, since a warning may have been made an error.
        if output is not None:
            self.save(output)
        warn(self.warnings)
        return self

    def __getattr__(self, key: str) -> Any:
        return getattr(self._summary, key) if key in self._summary else object.__getattribute__(self, key)

    def __getitem__(self, key: str) -> Any:
        return self._summary[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._summary)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._summary]

    def __reduce__(self) -> tuple[type[Self], tuple[_native.Outcome]]:
        return type(self), (self._outcome,)

    def __repr__(self) -> str:
        return self._outcome.summary().rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the report's styles and the notebook's apart.
        style = "width: 100%; height: 44em; border: 0; resize: vertical"
        return (
            f'<iframe title="backsolve report" sandbox style="{style}" srcdoc="{html.escape(self.report())}"></iframe>'
        )

    def to_dict(self) -> dict[str, Any]:
        """The content of result.json."""
        return json.loads(self._outcome.json())

    def report(self) -> str:
        """The content of report.html. A notebook shows it by itself."""
        return self._outcome.report()

    def table(self, name: str = "readings") -> Arrays:
        """A table of the result folder, such as "readings", a fit's "validation", or an unknown function's name."""
        function = self.unknowns[name].function if name in self.unknowns else None
        file = function.table if function else name.removesuffix(".csv") + ".csv"
        return arrays_of((self._outcome.table(file).columns(), []))

    def predict(
        self,
        points: TableLike = None,
        /,
        *,
        sd: bool = True,
        new_reading: bool = False,
        define: Mapping[str, Any] | None = None,
        set: Mapping[str, Any] | None = None,
        threads: int | None = None,
        **columns: Any,
    ) -> Any:
        """The values at new points, with their standard deviations.

        Args:
            points: A DataFrame, the path of a table, or a dict of arrays, which broadcast against each other.
            sd: Whether to give the standard deviations, which for a fit can cost more than the values.
            new_reading: Whether each sd is that of a new reading, with its measurement error, or the model's.
            define: Other known numbers or tables to predict under, as in `{"Q": 500}`.
            set: Any other changes to the problem, by their dotted paths.
            threads: How many to use; by default one on each core.
            **columns: The points as keywords, as in `predict(r=30, t=times)`.

        Returns:
            The points with `NAME` and `NAME_sd` for everything that their columns suffice for: a DataFrame if
            they are one, and otherwise a dict of arrays.
        """
        if (points is None) == (not columns):
            raise InputError("give the points either as one table, or as keywords such as t=[1, 2]")
        at, translation = Points(columns or points), Translation(from_file=True)
        overrides = list(translation.overrides({"define": define, **(set or {})}))
        new = arrays_of(self._outcome.predict(at.table, overrides, translation.tables, sd, new_reading, Run(threads)))
        for name, target in self._summary.get("targets", {}).items():
            if (
                target.classes
                and name in new
                and all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", own) for own in target.classes)
            ):
                # Labels that came as numbers go back as numbers.
                new[name] = np.where(new[name] == "", "nan", new[name]).astype(float)
        return at.beside(new)

    def sample(self, n: int = 1000, *, seed: int = 0) -> Arrays:
        """Draws of the random unknowns, or else from the posterior of the unknown numbers, by name."""
        if n < 1 or seed < 0:
            raise InputError(f"cannot make {n} draws with the seed {seed}; n is at least 1, and the seed at least 0")
        return arrays_of(self._outcome.sample(n, seed, Run()))

    def suggest(
        self,
        n: int = 5,
        *,
        among: TableLike = None,
        ranges: Mapping[str, float | Sequence[float]] | None = None,
        observe: str | Sequence[str] | Mapping[str, float | None] = (),
        aims: str | Sequence[str] = (),
        costs: Sequence[float] = (),
        seed: int = 0,
    ) -> "Suggestion":
        """Where the next measurements would most shrink the uncertainty, best first.

        Args:
            n: How many measurements.
            among: A table of the points to choose among; by default the domain, and the inputs' range in the data.
            ranges: Other ranges for coordinates and inputs, or values to hold them at: `{"t": (10, 20), "r": 30}`.
            observe: What can be measured, or a dict of that with its errors; by default what the data observe.
            aims: The unknowns, derived numbers or targets that matter; by default all.
            costs: For a fit, the cost of a row of each table, cheapest first.
            seed: The seed of the candidate points.
        """
        request = {
            "count": n,
            "ranges": [(name, np.broadcast_to(ends, 2).tolist()) for name, ends in (ranges or {}).items()],
            "observe": list((observe if isinstance(observe, Mapping) else dict.fromkeys(listed(observe))).items()),
            "aims": listed(aims),
            "costs": list(costs),
            "seed": seed,
        }
        table = None if among is None else Points(among).table
        content, text, columns = self._outcome.suggest(request, table, Run())
        return Suggestion(content, text, arrays_of((columns, [])))

    def to_onnx(self, path: Path | None = None, *, of: str | None = None, single: bool = False) -> bytes:
        """The fitted network as an ONNX model, which maps a matrix `inputs` to a matrix `outputs`.

        Its metadata name their columns. It gives values, without their sd.

        Args:
            path: A file to write it to, ending in .onnx.
            of: The one target or unknown function to export; by default all targets, or the states.
            single: Whether to use 32-bit numbers in place of 64-bit ones.
        """
        return self._outcome.export(of, single, None if path is None else expanded(path))

    def save(self, folder: Path) -> None:
        """Writes the folder that the command writes, whole or not at all. It replaces only an earlier result."""
        self._outcome.save(expanded(folder))


def load(folder: Path) -> Result:
    """Opens a result folder, from the command or from `Result.save`."""
    return Result(_native.Outcome.load(expanded(folder)))


def compare(results: Mapping[str, Result | Path] | Sequence[Result | Path]) -> Answer:
    """Sets results of `solve` side by side, and says which model the readings prefer.

    Args:
        results: Results or their folders, in a dict by name or in a list.
    """
    if not isinstance(results, Mapping):
        results = {f"model {place}" if isinstance(own, Result) else str(own): own for place, own in enumerate(results)}
    return Answer(*_native.compare([(str(name), outcome_of(own)) for name, own in results.items()]))


def outcome_of(result: Result | Path) -> _native.Outcome:
    return result._outcome if isinstance(result, Result) else _native.Outcome.load(expanded(result))
