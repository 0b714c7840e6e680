"""Many problems at once, on threads or on a cluster."""

import pathlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar, Unpack, overload
from urllib.parse import quote

import numpy as np

from . import _native
from ._errors import InputError, warn
from ._problem import Keys, ProblemLike, source_of
from ._result import Result, load
from ._run import Run, StatusLine
from ._tables import Arrays, Path, expanded, is_path, is_table

Key = TypeVar("Key", bound=Hashable)
Outcome: TypeAlias = Result | Exception
KEYS = {"problem", "format", *Keys.__annotations__}


@overload
def solve_many(  # type: ignore[overload-overlap]
    problems: Mapping[Key, Any],
    *,
    problem: ProblemLike = None,
    output: Path | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Key, Outcome], object] | None = None,
    **keys: Unpack[Keys],
) -> dict[Key, Outcome]: ...


@overload
def solve_many(
    problems: Iterable[Any],
    *,
    problem: ProblemLike = None,
    output: Path | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[int, Outcome], object] | None = None,
    **keys: Unpack[Keys],
) -> list[Outcome]: ...


def solve_many(
    problems: Any,
    *,
    problem: ProblemLike = None,
    output: Path | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Any, Outcome], object] | None = None,
    **keys: Unpack[Keys],
) -> dict[Any, Outcome] | list[Outcome]:
    """Solves many problems. One that fails does not stop the others.

    Args:
        problems: A list, a dict by name, or a pandas `groupby`. Each is a problem as `solve` takes it, a dict of
            `problem` and keys, or a table, which stands for `data`.
        problem: What they all start from. The keys, as for `solve`, apply to them all too.
        output: A folder in which each result is saved as soon as it is ready, as NAME.result. A rerun loads those
            that are of the same problem and data, and solves the rest.
        executor: Any `concurrent.futures.Executor`, or a Dask client; by default a thread on each core. Its
            workers need backsolve, but none of the files: this process does all reading and saving.
        threads: How many each problem uses; by default one, unless there are cores to spare.
        progress: Whether a long run shows its count; by default in a terminal or a notebook.
        callback: Called with each name or index and its outcome. An exception that it raises stops the run.
        **keys: As for `solve`.

    Returns:
        For each problem its `Result`, or the exception with which it failed: a list for a list, else a dict.
    """
    if is_path(problems) or (is_table(problems) and not isinstance(problems, Mapping)):
        raise InputError("solve_many takes a list or a dict of problems; `solve` takes one")
    is_named = isinstance(problems, Mapping) or hasattr(problems, "ngroups")
    items = (
        dict(problems) if isinstance(problems, Mapping) else dict(iter(problems) if is_named else enumerate(problems))
    )
    batch = _Batch(items, output, StatusLine(progress), callback)
    with ExitStack() as cleanup:
        cleanup.callback(batch.line.wipe)
        run = Run(threads or 1)
        if executor is None:
            executor, run = _own_threads(len(items), threads, cleanup)
        elif hasattr(executor, "get_executor"):
            executor = executor.get_executor()
        cleanup.callback(batch.abandon)
        for name, item in items.items():
            batch.start(name, partial(_source, item, problem, keys), executor, run)
            batch.collect(wait=False)
        batch.collect(wait=True)
    outcomes = {name: batch.outcomes[name] for name in items}
    warn(_remarks(outcomes))
    return outcomes if is_named else list(outcomes.values())


def _own_threads(count: int, threads: int | None, cleanup: ExitStack) -> tuple[Executor, Run]:
    """A pool whose runs end at once when the batch is interrupted."""
    cores, ended = _native.cores(), threading.Event()

    def watch(_stage: str | None) -> None:
        if ended.is_set():
            raise CancelledError

    run = Run(threads or max(1, cores // max(1, count)), watch)
    executor = cleanup.enter_context(ThreadPoolExecutor(max(1, cores // run.threads)))
    cleanup.callback(ended.set)
    return executor, run


def _source(item: Any, common: ProblemLike, keys: Mapping[str, Any]) -> _native.Source:
    if is_table(item) and not (isinstance(item, Mapping) and item.keys() <= KEYS):
        item = {"data": item}
    own = dict(item) if isinstance(item, Mapping) else {"problem": item}
    if common is not None and "problem" in own:
        raise InputError(
            "this item is a problem, and so is problem=; to give the path of a table, write {'data': path}"
        )
    return source_of(own.pop("problem", common), keys, own)


def _solve(source: _native.Source, run: Run, is_saved: bool) -> Result:
    """What a worker does."""
    outcome = source.solve(None, run)
    if is_saved:
        outcome.render(run)
    return Result(outcome)


def _folders(names: Iterable[Hashable], output: Path) -> dict[Hashable, pathlib.Path]:
    """A folder for each name, which cannot lead elsewhere, nor be another's on any file system."""
    folders = {}
    owners: dict[str, Hashable] = {}
    for name in names:
        text = ",".join(map(str, name)) if isinstance(name, tuple) else str(name)
        safe = "".join(character if character.isalnum() else quote(character, safe=" ,+=()") for character in text)
        if (other := owners.setdefault(safe.casefold(), name)) is not name:
            raise InputError(f"{other!r} and {name!r} would share a result folder; rename one")
        folders[name] = pathlib.Path(expanded(output), safe + ".result")
    return folders


class _Batch:
    """The problems under way, and the outcomes so far."""

    def __init__(
        self,
        items: Mapping[Hashable, Any],
        output: Path | None,
        line: StatusLine,
        callback: Callable[[Any, Outcome], object] | None,
    ) -> None:
        self.outcomes: dict[Hashable, Outcome] = {}
        self.line = line
        self._count, self._failures, self._callback = len(items), 0, callback
        self._folders = {} if output is None else _folders(items, output)
        self._running: dict[Future[Result], Hashable] = {}
        self._done: SimpleQueue[Future[Result]] = SimpleQueue()

    def start(self, name: Hashable, read: Callable[[], _native.Source], executor: Executor, run: Run) -> None:
        try:
            source, folder = read().gathered(Run(1)), self._folders.get(name)
            outcome: Outcome | None = _saved(folder, source) if folder else None
            if outcome is None:
                future = executor.submit(_solve, source, run, bool(folder))
                self._running[future] = name
                future.add_done_callback(self._done.put)
                return
        except Exception as error:  # noqa: BLE001 - it is this problem's outcome
            outcome = error
        self._record(name, outcome)

    def collect(self, *, wait: bool) -> None:
        while self._running and (wait or not self._done.empty()):
            try:
                future = self._done.get(timeout=0.1)
            except Empty:
                self._show()
            else:
                self._record(self._running[future], self._finish(future))

    def abandon(self) -> None:
        """After an interruption, saves what is finished and cancels the rest."""
        for future in [future for future in self._running if not future.cancel() and future.done()]:
            self._finish(future)

    def _finish(self, future: Future[Result]) -> Outcome:
        name = self._running.pop(future)
        try:
            result = future.result()
        except Exception as error:  # noqa: BLE001 - it is this problem's outcome
            return error
        if name in self._folders:
            try:
                result.save(self._folders[name])
            except InputError as error:
                warn([f"{name!r} is solved but not saved: {error}"])
        return result

    def _record(self, name: Hashable, outcome: Outcome) -> None:
        self.outcomes[name] = outcome
        self._failures += isinstance(outcome, Exception)
        self._show()
        if self._callback:
            self._callback(name, outcome)

    def _show(self) -> None:
        failures = f", {self._failures} failed" if self._failures else ""
        self.line.show(f"{len(self.outcomes)} of {self._count} done{failures}")


def _saved(folder: pathlib.Path, source: _native.Source) -> Result | None:
    """The saved result of this very problem. Failing that, the folder must be free to take it."""
    with suppress(InputError):
        result = load(folder)
        if result._outcome.source() == source:
            return result
    _native.check_destination(folder)
    return None


def _remarks(outcomes: Mapping[Hashable, Outcome]) -> Iterator[str]:
    failed = {name: str(own) or repr(own) for name, own in outcomes.items() if isinstance(own, Exception)}
    warned = {name: own.warnings[0] for name, own in outcomes.items() if isinstance(own, Result) and own.warnings}
    for found, what in ((failed, "failed, and their exceptions stand in their places"), (warned, "have warnings")):
        for name, message in list(found.items())[:1]:
            yield f"{len(found)} of {len(outcomes)} problems {what}. The first is {name!r}: {message}"


def tabulate(outcomes: Mapping[Any, Outcome] | Iterable[Outcome]) -> Arrays:
    """The outcomes of `solve_many` as columns, ready for `pandas.DataFrame`.

    Returns:
        `name`; then `NAME`, `NAME_sd` and `NAME_determined` for each unknown, with NaN for what is missing; and
        `remarks`, which holds a problem's warnings or its error.
    """
    named = dict(outcomes) if isinstance(outcomes, Mapping) else dict(enumerate(outcomes))
    estimates: list[dict[str, Any]] = [own.unknowns if isinstance(own, Result) else {} for own in named.values()]
    columns: Arrays = {"name": np.fromiter(named, object, len(named))}
    for unknown in dict.fromkeys(name for own in estimates for name in own):
        for suffix, field, kind in (("", "value", float), ("_sd", "sd", float), ("_determined", "determined", bool)):
            columns[unknown + suffix] = np.array([own.get(unknown, {}).get(field) for own in estimates], kind)
    remarks = [" ".join(own.warnings) if isinstance(own, Result) else str(own) for own in named.values()]
    return columns | {"remarks": np.array(remarks, object)}
