"""The schema takes the examples and the manual's problems, and refuses mistakes."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "crates/backsolve/src/problem/schema.json").read_text("utf-8"))


def faults(text):
    # Editors give a validator each timestamp as text.
    document = json.loads(json.dumps(tomllib.loads(text), default=str))
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(document)]


def test_examples_and_the_manual_are_valid():
    Draft7Validator.check_schema(SCHEMA)
    problems = [path.read_text("utf-8") for path in ROOT.glob("crates/backsolve/examples/*/problem.toml")]
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        problems += re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert len(problems) > 20
    for problem in problems:
        assert faults(problem) == [], problem


@pytest.mark.parametrize("text", ["state = ['u']", "unknown.k.gues = 1", "domain.t = [1]", "data = [{ sigma = 1 }]"])
def test_mistakes_are_not(text):
    assert faults(text)
