"""Runs backsolve on tables that are held in memory."""

import json
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from problems import Columns, write


def solve(program: str, text: str, method: str, high: Columns, low: Columns | None = None) -> dict[str, Any]:
    """The content of result.json, with `seconds` the processor time of the whole command on one thread."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, columns in (("high", high), ("low", low)):
            if columns is not None:
                write(folder / f"{name}.csv", columns)
                text += f'[[data]]\nfile = "{name}.csv"\nfidelity = "{name}"\n'
        (folder / "problem.toml").write_text(text)
        command = [program, "solve", str(folder), "-o", str(folder / "result"), "--json", "--threads", "1"]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run([*command, "--set", f"options.method={method}"], stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout) | {"seconds": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before}
