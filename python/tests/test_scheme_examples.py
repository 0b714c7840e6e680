"""The examples recover what they were made from."""

import pathlib
import re
import runpy

import numpy as np
import pytest

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples" / "schemes"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def test_parameter():
    assert abs(example("parameter")["result"].unknowns["X"].value - 1) < 1e-8


def test_field():
    x = np.linspace(0, 1, 101)
    assert error(example("field")["result"].predict(x=x)["X"], 1 / (1 + x**2)) < 1e-4


def test_law():
    u = np.linspace(0, 0.25, 101)
    assert error(example("law")["result"].predict(u=u)["X"], 1 + 1 / (1 + 100 * u**2)) < 1e-4


@pytest.mark.filterwarnings("ignore:.* lies where the model cannot reach")
def test_distribution():
    random, levels = np.random.default_rng(1), np.linspace(0.05, 0.95, 19)
    u = random.normal(random.choice([0.25, 0.55], 400_000), 0.1)
    truth = np.quantile(0.25 / u[u > 0], levels)
    found = np.quantile(example("distribution")["result"].sample(20_000)["X"], levels)
    assert abs(found - truth).mean() < 0.01 * np.ptp(truth)


def test_traffic():
    rho = np.linspace(0.15, 0.8, 27)
    found = example("traffic")["result"].predict(rho=rho)
    assert error(found["V"], 1 - rho**2) < 0.03
    assert np.all(abs(found["V"] - (1 - rho**2)) < 3.5 * found["V_sd"])


@pytest.mark.parametrize("page", ["schemes.md", "black-box.md"])
def test_the_manuals_programs(page):
    programs = re.findall(r"```python\n(.*?)```", (EXAMPLES.parents[1] / "docs" / page).read_text(), re.DOTALL)
    assert programs
    for program in programs:
        exec(program, {"__name__": "__main__"})  # noqa: S102
