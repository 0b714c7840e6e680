"""Where the user wrote an operation."""

import os
import sys


def site() -> str:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__package__")).partition(".")[0] in ("backsolve", "numpy"):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
