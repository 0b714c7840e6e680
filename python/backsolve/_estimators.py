"""`fit` as estimators of scikit-learn."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InputError, warn
from ._fit import Method, fit
from ._result import Result
from ._tables import Arrays, Path, as_array, is_pandas

try:
    from joblib import effective_n_jobs
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("the estimators need scikit-learn 1.6 or later: pip install 'backsolve[sklearn]'") from error

Levels = Sequence[tuple[ArrayLike, ArrayLike]]


class _MultiFidelity(BaseEstimator):
    method: Method
    network: Mapping[str, Any] | None
    random_state: Any
    n_jobs: int | None
    result_: Result

    def _columns(self, X: Any, *, reset: bool = False) -> Arrays:
        """The columns of X by name. Those of a DataFrame may hold labels."""
        kinds = list(X.dtypes) if is_pandas(X, "DataFrame") else []
        labelled = [kind.kind == "O" and not _holds_numbers(X.iloc[:, place]) for place, kind in enumerate(kinds)]
        if any(labelled):
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = [own for _, own in X.items()]
            if gaps := [own.name for own in columns if own.isna().any()]:
                raise InputError(f"Input X contains NaN, in {gaps}; drop or fill those rows")
        else:
            columns = list(validate_data(self, X, reset=reset, dtype=np.float64, ensure_min_samples=1 + reset).T)
        if reset:
            names = [name.strip() for name in getattr(self, "feature_names_in_", [])]
            is_named = len(set(names) - {""}) == len(columns)
            self._inputs = names if is_named else [f"x{place}" for place in range(len(columns))]
            self._categorical = [name for name, own in zip(self._inputs, labelled, strict=False) if own]
        return {name: as_array(column) for name, column in zip(self._inputs, columns, strict=True)}

    def _levels(self, X: ArrayLike, y: ArrayLike, low: Levels | None) -> list[tuple[Arrays, Any]]:
        """The columns and the values of each level, cheapest first."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        pairs = [] if low is None else list(low)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InputError("low is a list of pairs, cheapest first: low=[(X_low, y_low)]")
        high = self._columns(X, reset=True)
        levels = [*((self._columns(own), values) for own, values in pairs), (high, y)]
        for (columns, _), (_, values) in zip(levels, [*pairs, (X, y)], strict=True):
            check_consistent_length(columns[self._inputs[0]], np.asarray(values))
            warn(self._mismatch(columns, high))
        return levels

    def _mismatch(self, low: Arrays, high: Arrays) -> list[str]:
        numeric = [name for name in self._inputs if name not in self._categorical and np.ptp(low[name] * 1.0) > 0]
        apart = [name for name in numeric if low[name].min() > high[name].max() or low[name].max() < high[name].min()]
        advice = "A Pipeline transforms X but not `low`; leave out its scaler, since the inputs are scaled here."
        return [f"The cheap and the accurate rows do not overlap in `{name}`. {advice}" for name in apart[:1]]

    def _fit(self, tables: list[Arrays], targets: list[str], **options: Any) -> None:
        state = self.random_state
        self._targets = targets
        self.result_ = fit(
            *tables,
            target=targets,
            inputs=self._inputs,
            categorical=self._categorical,
            method=self.method,
            network=self.network,
            seed=int(state) if isinstance(state, Integral) else check_random_state(state).randint(2**31),
            threads=self._threads(),
            **options,
        )

    def _target_names(self, y: Any, count: int) -> list[str]:
        """The names of y's columns, unless they or the columns that go with them could be taken for inputs."""
        names = [str(name).strip() for name in getattr(y, "columns", [getattr(y, "name", None) or "y"])]
        if len(set(names) - {""}) != count:
            names = [f"y{place}" for place in range(count)]
        while any(name in self._inputs or self._has_attachment(name, names) for name in names):
            names = [f"{name} (output {place})" for place, name in enumerate(names)]
        return names

    def _has_attachment(self, name: str, targets: list[str]) -> bool:
        return any(own.startswith((f"{name}_sd", f"{name}_p_", f"d{name}/d")) for own in self._inputs + targets)

    def _threads(self) -> int | None:
        return None if self.n_jobs is None else effective_n_jobs(self.n_jobs)

    def _predict(self, X: ArrayLike, *, sd: bool = True) -> Arrays:
        check_is_fitted(self, "result_")
        return self.result_.predict(self._columns(X), sd=sd, threads=self._threads())


def _holds_numbers(column: Any) -> bool:
    return column.dtype == object and not any(isinstance(cell, str) for cell in column)


class MultiFidelityRegressor(RegressorMixin, _MultiFidelity):
    """Regression on few accurate rows with the help of many cheap ones. It needs no scaling and no tuning.

    Args:
        method: "gp" for Gaussian processes, "network" for composite networks, or "auto" for the better.
        robust: Whether to set aside the rows that the others contradict.
        network: With `method="network"`, settings as for `backsolve.fit`.
        random_state: The seed of every random choice.
        n_jobs: How many threads to use; by default one on each core. The fit does not depend on it.

    Attributes:
        result_: The `Result`, with the cross-validated error, the report and `save`.
    """

    def __init__(
        self,
        method: Method = "auto",
        *,
        robust: bool = False,
        network: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.robust = robust
        self.network = network
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, low: Levels | None = None) -> Self:
        """Fits the accurate rows `X` and `y`. `low` holds the cheaper levels, cheapest first, as pairs (X, y)."""
        levels = [
            (columns, check_array(values, ensure_2d=False, dtype=np.float64, input_name="y"))
            for columns, values in self._levels(X, y, low)
        ]
        self._shape = levels[-1][1].shape[1:]
        targets = self._target_names(y, levels[-1][1][0].size)
        if any(values[0].size != len(targets) for _, values in levels):
            raise InputError(f"y has {len(targets)} columns, and so must each y of `low`")
        tables = [own | dict(zip(targets, values.reshape(len(values), -1).T, strict=True)) for own, values in levels]
        self._fit(tables, targets, robust=self.robust)
        return self

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> NDArray[np.float64]: ...
    @overload
    def predict(self, X: ArrayLike, return_std: Literal[True]) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The accurate level at `X`; with `return_std` also its sd, which leaves out the noise of a new reading."""
        predicted = self._predict(X, sd=return_std)

        def stacked(suffix: str) -> NDArray[np.float64]:
            return np.column_stack([predicted[name + suffix] for name in self._targets]).reshape(-1, *self._shape)

        return (stacked(""), stacked("_sd")) if return_std else stacked("")

    def to_onnx(self, path: Path | None = None, *, single: bool = False) -> bytes:
        """The fit as an ONNX model, as `Result.to_onnx` gives it. It needs `method="network"`."""
        check_is_fitted(self, "result_")
        return self.result_.to_onnx(path, single=single)


class MultiFidelityClassifier(ClassifierMixin, _MultiFidelity):
    """Classification from few accurate labels with the help of many cheap ones, for up to 20 classes.

    Args:
        method: As for `MultiFidelityRegressor`, and so are the others.

    Attributes:
        classes_: The labels of all the levels, sorted.
        result_: The `Result`, with the cross-validated error, the report and `save`.
    """

    def __init__(
        self,
        method: Method = "auto",
        *,
        network: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.network = network
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, low: Levels | None = None) -> Self:
        """Fits the accurate rows `X` and `y`. `low` holds the cheaper levels, cheapest first, as pairs (X, y)."""
        levels = [
            (columns, column_or_1d(check_array(labels, ensure_2d=False, dtype=None, input_name="y"), warn=True))
            for columns, labels in self._levels(X, y, low)
        ]
        for _, labels in levels:
            check_classification_targets(labels)
        self.classes_ = unique_labels(*(labels for _, labels in levels))
        if len(self.classes_) < 2:
            raise InputError("y has 1 class, and classification needs at least 2")
        [target], spelled = self._target_names(y, 1), np.array(self._spellings())
        tables = [own | {target: spelled[np.searchsorted(self.classes_, labels)]} for own, labels in levels]
        self._fit(tables, [target], classify=True)
        return self

    def _spellings(self) -> list[str]:
        """The numbers keep apart labels that a table would merge, or read as missing."""
        return [f"{place}: {label}".strip() for place, label in enumerate(self.classes_)]

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The probability of each of `classes_`, with a row for each row of `X`."""
        predicted = self._predict(X)
        return np.column_stack([predicted[f"{self._targets[0]}_p_{label}"] for label in self._spellings()])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
