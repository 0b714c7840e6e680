"""A Python function as a problem's model.

It runs in processes of its own, so that runs go in parallel, and one that hangs or crashes can be given up.
"""

import contextlib
import inspect
import pathlib
import pickle
import queue
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _black_box_worker, _native
from ._errors import InputError
from ._tables import Columns, native_table

POLL_SECONDS = 0.05
# Starting may import large libraries from a slow disk.
START_SECONDS = 600.0
# Whether a run worked, with its result or else what went wrong.
Reply = tuple[bool, Any]


class _Worker:
    def __init__(self, pickled: bytes) -> None:
        command = [sys.executable, "-P", str(pathlib.Path(_black_box_worker.__file__))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        self.stop = weakref.finalize(self, _end, self._process)
        threading.Thread(target=_listen, args=(self._process.stdout, self._replies), daemon=True).start()
        started, why = self.ask((sys.path, pickled), START_SECONDS)
        if not started:
            self.stop()
            raise InputError(f"in a process of its own it {why}; add isolate=False to run it in this one")

    def ask(self, message: Any, seconds: float) -> Reply:
        assert self._process.stdin
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError):
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
        while (left := deadline - time.monotonic()) > 0 and not _native.halted():
            with contextlib.suppress(queue.Empty):
                if reply := self._replies.get(timeout=min(left, POLL_SECONDS)):
                    return reply
                self.stop()
                return False, f"ended its process, with status {self._process.returncode}"
        self.stop()
        return False, f"was stopped after {seconds:.3g} s; `timeout` under `model` sets that limit"


def _listen(stream: Any, replies: queue.SimpleQueue[Reply | None]) -> None:
    with stream, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(stream))
    replies.put(None)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    with contextlib.suppress(OSError):
        assert process.stdin
        process.stdin.close()


class _Runs:
    """What the native module calls, from any number of threads."""

    def __init__(self, function: Callable[..., Any], outputs: Sequence[str], isolate: bool) -> None:
        import cloudpickle

        self._function, self._outputs = function, outputs
        self._idle: list[_Worker] = []
        self._alone = threading.Lock()
        try:
            self._pickled = cloudpickle.dumps(function) if isolate else None
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(f"the model cannot be sent to a process: {error}; add isolate=False") from None

    def __call__(self, unknowns: list[tuple[str, float]], points: Columns, seconds: float) -> Any:
        arguments = dict(unknowns) | {name: np.asarray(column) for name, column in points}
        try:
            inspect.signature(self._function).bind(**arguments)
        except TypeError as error:
            return True, f"is called with the keywords {', '.join(arguments)}: {error}"
        worked, result = self._run(arguments, seconds)
        if not worked:
            return False, result
        if not (isinstance(result, Mapping) or hasattr(result, "columns")):
            columns = [result] if len(self._outputs) == 1 else result
            if result is None or len(columns) != len(self._outputs):
                return True, f"must return a dict, a DataFrame, or an array for each of {', '.join(self._outputs)}"
            result = dict(zip(self._outputs, columns, strict=True))
        return native_table(result, "the model's result")

    def _run(self, arguments: dict[str, Any], seconds: float) -> Reply:
        if self._pickled is None:
            # A function of the user's need not be safe to call from two threads.
            with self._alone:
                return _black_box_worker.attempt(self._function, arguments)
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker(self._pickled)
        reply = worker.ask(arguments, seconds)
        if worker.stop.alive:
            self._idle.append(worker)
        return reply


def split(model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys of `model` that a problem file can hold, and those that only Python has."""
    keys = {"function": model} if callable(model) else dict(model or {})
    return keys, {key: keys.pop(key) for key in ("function", "isolate") if key in keys}


def attached(source: _native.Source, function: Any = None, isolate: bool = True) -> _native.Source:
    if not callable(function):
        raise InputError(f"the model's `function` is of type {type(function).__name__}, and cannot be called")
    return _native.with_model(source, _Runs(function, _native.outputs(source), isolate))
