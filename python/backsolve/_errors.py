"""The exceptions, and the warning."""

import sys
import warnings
from collections.abc import Iterable
from types import FrameType


class Error(Exception):
    """The base of backsolve's exceptions. Their messages are those of the command."""

    __module__ = "backsolve"


class InputError(Error, ValueError):
    """The problem or a table is wrong, or a file cannot be read or written."""

    __module__ = "backsolve"


class ConvergenceError(Error, RuntimeError):
    """The computation did not converge, so there is no result."""

    __module__ = "backsolve"


class ResultWarning(UserWarning):
    """Something that must be known before a result is used."""

    __module__ = "backsolve"


def warn(messages: Iterable[str]) -> None:
    """Issues each message as a warning of the line that called into this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, ResultWarning, stacklevel=level)
