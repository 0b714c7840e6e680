"""A scheme: its unknowns, its roots and loops, and what it is fitted to."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._errors import InputError
from .._keys import Translation
from .._result import Result
from .._run import Callback, Run, watched
from .._tables import Path
from ._array import Array, numbers, on, places
from ._matrix import Matrix, matrix_on
from ._objective import Objective


def _plain(keys: Mapping[str, Any], *path: str) -> Any:
    return Translation(from_file=False).plain(keys, path)


def _count(value: Any, what: str) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**40:
        raise InputError(f"{what} is {value!r}; give a whole number from 0")
    return operator.index(value)


class Function:
    """An unknown function. Called at known points it is a field, and called at the state, a law."""

    def __init__(self, tape: _native.Tape, function: _native.Function) -> None:
        self._tape, self._function = tape, function

    def __call__(self, *arguments: Any) -> Array:
        return Array(self._tape, self._function.at([on(self._tape, own)._node for own in arguments]))

    def derivative(self, argument: int = 0) -> "Function":
        """Its derivative in one argument, as a function."""
        return Function(self._tape, self._function.derivative(_count(argument, "the argument")))


class Scheme:
    """A computation from unknowns to what was measured. The title heads its report."""

    def __init__(self, title: str = "A scheme") -> None:
        self._scheme = _native.Scheme(title)
        self._tape = self._scheme.tape()

    def number(self, name: str, guess: float | None = None, *, count: int | None = None, **keys: Any) -> Array:
        """An unknown number, or a vector of `count`. The keys are a problem file's: `range`, `prior` and `fixed`."""
        count = None if count is None else _count(count, "count")
        return Array(self._tape, self._scheme.numbers(name, count, _plain({"guess": guess, **keys}, "unknown", name)))

    def random(self, name: str, guess: float | None = None, **keys: Any) -> Array:
        """An unknown distribution. Write the scheme for one realisation, and `observe` many."""
        return self.number(name, guess, random=True, **keys)

    def function(self, name: str, of: str | Sequence[str], guess: float | None = None, **keys: Any) -> Function:
        """An unknown function, whose arguments have these names in the result. Keys: `range`, `form` and `size`."""
        arguments, plain = [of] if isinstance(of, str) else list(of), _plain({"guess": guess, **keys}, "unknown", name)
        return Function(self._tape, self._scheme.function(name, arguments, plain))

    def array(self, values: Any) -> Array:
        """Known values, or a list of arrays, as an array: to assign into, or to index by a loop's count."""
        return on(self._tape, values).copy()

    def diags(self, diagonals: Mapping[int, Any], size: int | None = None) -> Matrix:
        """A square matrix from its diagonals by offset, 1 being the one above the main one. Each is a number, or has
        as many entries as fit. `size` is needed only if all are numbers."""
        arrays = {offset: on(self._tape, own) for offset, own in diagonals.items()}
        if size is None:
            size = next((own.size + abs(offset) for offset, own in arrays.items() if own.ndim), None)
        nodes = [(offset, own._node) for offset, own in arrays.items()]
        return Matrix(self._tape, self._tape.diagonals(_count(size, "the size of the matrix"), nodes))

    def triplets(self, rows: ArrayLike, columns: ArrayLike, values: Any, shape: tuple[int, int]) -> Matrix:
        """A matrix from the row, the column and the value of each entry. Entries at one place add up."""
        sizes = (_count(shape[0], "the number of rows"), _count(shape[1], "the number of columns"))
        return Matrix(
            self._tape, self._tape.triplets(sizes, places(rows), places(columns), on(self._tape, values)._node)
        )

    def matrix(self, values: Any) -> Matrix:
        """A matrix from a sparse one of SciPy's, or from a dense array."""
        return matrix_on(self._tape, values)

    def solve_tridiagonal(self, below: Any, diagonal: Any, above: Any, right: Any) -> Array:
        """Solves along the first axis of `right`, for all its other axes at once: a batch, or one sweep of an
        alternating-direction scheme. The diagonals broadcast to its shape, and the outer two to one row fewer."""
        sides = on(self._tape, right)
        if sides.size == 0 or sides.ndim == 0:
            raise InputError(f"`solve_tridiagonal`: the right side has shape {sides.shape}; give one for each row")
        stride, outer = sides.size // len(sides), (len(sides) - 1, *sides.shape[1:])
        given = {-stride: (below, outer), 0: (diagonal, sides.shape), stride: (above, outer)}
        spread: Any = {offset: np.broadcast_to(self.array(own), shape) for offset, (own, shape) in given.items()}
        return (
            self.diags({offset: own.ravel() for offset, own in spread.items()})
            .solve(sides.ravel())
            .reshape(sides.shape)
        )

    def _body(self, function: Callable[..., Any], firsts: Any, record: Callable[..., list[_native.Array]]) -> Any:
        is_several = isinstance(firsts, tuple)

        def nodes(arrays: Any) -> list[_native.Array]:
            if arrays is None:
                raise InputError("the function of a root or a loop returned nothing")
            return [on(self._tape, own)._node for own in (arrays if is_several else [arrays])]

        made = record(nodes(firsts), lambda given: nodes(function(*(Array(self._tape, own) for own in given))))
        arrays = tuple(Array(self._tape, own) for own in made)
        return arrays if is_several else arrays[0]

    def root(self, residual: Callable[..., Any], guess: Any) -> Any:
        """The array at which `residual` vanishes, by Newton's method from `guess`. Its sparse Jacobian is derived.

        With a tuple of guesses, `residual` takes as many arrays and returns a tuple, and so does this.
        """
        return self._body(residual, guess, self._tape.roots)

    def march(self, step: Callable[..., Any], first: Any, steps: int) -> Any:
        """Takes steps from a first state: `step(state, k)` gives the state that follows k steps' state.

        Returns every state, with a leading axis of `steps + 1`. Only the entries that are used are ever stored.
        With a tuple of first states, `step` takes them all and then k, and returns a tuple, and so does this.
        """
        count = _count(steps, "steps")
        return self._body(step, first, lambda firsts, write: self._tape.march(firsts, count, write))

    def map(self, function: Callable[[Array], Any], rows: Any) -> Array:
        """A function of each row of an array, stacked."""
        array = on(self._tape, rows)
        shape = on(self._tape, function(array[0])).shape
        return self.march(lambda _, k: function(array[k]), np.zeros(shape), len(array))[1:]

    def distance(self, samples: Array, observed: ArrayLike, kind: str = "wasserstein") -> Array:
        """The distance between the rows of an array and as many observed rows, as a number for `minimise`."""
        return Array(self._tape, self._scheme.distance(samples._node, numbers(observed).ravel(), kind))

    def observe(
        self,
        name: str,
        array: Any,
        values: ArrayLike,
        *,
        sigma: ArrayLike | None = None,
        log: bool = False,
        at: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Compares an array with its readings.

        Args:
            name: What the result calls the readings.
            array: The scheme's values.
            values: The readings, in the same shape; NaN where there is none. A single 0 makes `array` residuals.
                With random unknowns, one more leading axis runs over the realisations.
            sigma: The measurement error. Left out, it is estimated from the residuals.
            log: Whether logarithms are compared, as suits errors that are proportional to the value.
            at: Coordinates of the entries, along which the report plots and correlated errors are sought.
        """
        model, known = on(self._tape, array), numbers(values)

        def spread(given: Any, shape: tuple[int, ...], what: str) -> NDArray[np.float64]:
            try:
                return np.broadcast_to(numbers(given), shape).ravel()
            except ValueError:
                raise InputError(f"`observe` of `{name}`: {what} has shape {np.shape(given)}, not {shape}") from None

        shape = known.shape if known.ndim else model.shape
        if shape[len(shape) - model.ndim :] != model.shape:
            raise InputError(f"`observe` of `{name}`: the readings have shape {shape}, and the array {model.shape}")
        sigmas = np.empty(0) if sigma is None else spread(sigma, shape if np.ndim(sigma) else (), "sigma")
        columns = [(key, spread(own, model.shape, f"`{key}`")) for key, own in (at or {}).items()]
        self._scheme.observe(name, model._node, [spread(known, shape, "the readings"), sigmas], log, columns)

    def minimise(self, loss: Array) -> None:
        """Adds a number to the loss. Alone, a sum of squares is fitted as residuals are, with error bars."""
        self._scheme.minimise(on(self._tape, loss)._node)

    minimize = minimise

    def maximise_likelihood(self, logarithm: Array) -> None:
        """Adds to the logarithm of the likelihood. Its curvature at the maximum gives the error bars."""
        self._scheme.maximise_likelihood(on(self._tape, logarithm)._node)

    maximize_likelihood = maximise_likelihood

    def solve(
        self,
        *,
        output: Path | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        callback: Callback | None = None,
        **options: Any,
    ) -> Result:
        """Finds the unknowns. The arguments are those of `backsolve.solve`, and a problem file's `[options]`."""
        if output is not None:
            _native.check_destination(output)
        with watched(threads, progress, callback) as run:
            result = Result(self._scheme.solve(list(_plain(options, "options").items()), run))
        return result._delivered(output)

    def simulate(self, array: Any) -> NDArray[np.float64]:
        """The values of any array at the guesses."""
        own = on(self._tape, array)
        return self._scheme.simulate(own._node, Run()).reshape(own.shape)

    def predict(self, result: Result, array: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The values of any array at a result of this scheme, and their standard deviations."""
        own = on(self._tape, array)
        values, sds = self._scheme.predict(result._outcome, own._node, Run())
        return values.reshape(own.shape), sds.reshape(own.shape)

    def objective(self, *, seed: int = 0) -> Objective:
        """The loss, with half the squared residuals of each `observe`, as a function for other optimisers."""
        return Objective(self._scheme.objective([("seed", seed)]))
