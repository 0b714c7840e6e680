"""The process that runs a black box. Requests and replies are pickles, on its first standard input and output."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any


def attempt(function: Callable[..., Any], arguments: dict[str, Any]) -> tuple[bool, Any]:
    try:
        return True, function(**arguments)
    except (Exception, SystemExit) as error:  # noqa: BLE001  Any failure of a run is a rejected step.
        where = traceback.extract_tb(error.__traceback__)[-1]
        return False, f"raised {type(error).__name__} in `{where.name}`, on line {where.lineno}: {error}"


def end_with(parent: int) -> None:
    """A run that hangs must not outlive a parent that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with, args=(os.getppid(),), daemon=True).start()

    def reply(worked: bool, result: Any) -> None:
        sys.stdout.flush()
        pickled = attempt(lambda: pickle.dumps((worked, result)), {})
        replies.write(pickled[1] if pickled[0] else pickle.dumps(pickled))
        replies.flush()

    sys.path[:], pickled = pickle.load(requests)
    loaded, function = attempt(lambda: pickle.loads(pickled), {})
    reply(loaded, None if loaded else function)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            reply(*attempt(function, pickle.load(requests)))


if __name__ == "__main__":
    serve()
