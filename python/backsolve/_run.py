"""How a computation runs: its threads, its progress line and its callback."""

import operator
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ._errors import InputError

# A run that ends sooner than this shows nothing.
QUIET_SECONDS = 0.5
MOST_THREADS = 1024


class Progress(NamedTuple):
    """What a callback hears: the stage that has just begun, and the seconds since the run began."""

    stage: str
    seconds: float


Callback = Callable[[Progress], object]


class Run:
    """What the native module needs. It calls `watch` with each stage, and with None every 50 ms between them."""

    def __init__(self, threads: int | None = None, watch: Callable[[str | None], None] | None = None) -> None:
        if threads is not None and not 1 <= threads <= MOST_THREADS:
            raise InputError(f"threads is {threads}; give 1 to {MOST_THREADS}, or None for one on each core")
        self.threads = operator.index(threads or 0)
        self.watch = watch


class StatusLine:
    """A line on standard error that is rewritten in place, and wiped at the end."""

    def __init__(self, shown: bool | None) -> None:
        self._shown = shown
        self._started = time.monotonic()
        self._text = ""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def show(self, text: str) -> None:
        if self.seconds < QUIET_SECONDS:
            return
        if self._shown is None:
            self._shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        if self._shown:
            self._write("".join(filter(str.isprintable, f"{self.seconds:.0f} s  {text}")))

    def wipe(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        if text != self._text:
            print("\r" + text.ljust(len(self._text)), end="" if text else "\r", file=sys.stderr, flush=True)
            self._text = text


@contextmanager
def watched(threads: int | None, progress: bool | None, callback: Callback | None) -> Iterator[Run]:
    """A run that shows its progress and tells the callback of each stage."""
    line, latest = StatusLine(progress), ""

    def watch(stage: str | None) -> None:
        nonlocal latest
        latest = stage or latest
        if stage and callback:
            callback(Progress(stage, line.seconds))
        line.show(latest)

    try:
        yield Run(threads, watch)
    finally:
        line.wipe()
