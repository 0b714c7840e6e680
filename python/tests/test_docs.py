"""The manual's examples run."""

import doctest
import re
from pathlib import Path

import backsolve

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL), {}
    assert blocks
    for block in blocks:
        exec(block, names)  # noqa: S102


def test_the_docstring():
    outcome = doctest.testmod(backsolve)
    assert outcome.attempted and not outcome.failed
