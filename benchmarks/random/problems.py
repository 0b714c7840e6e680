"""Problems with random unknowns whose laws are known. Each makes its tables and its truth from a generator."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Generator = np.random.Generator
POSITIVE = "{ random = true, guess = 1, range = [0, inf] }"
MANY = 200_000


@dataclass
class Case:
    text: str
    columns: dict[str, Array | list[str]]
    # Many draws of each random number, the value of each fixed one, and draws of each field on an even grid.
    laws: dict[str, Array] = field(default_factory=dict)
    fixed: dict[str, float] = field(default_factory=dict)
    fields: dict[str, Array] = field(default_factory=dict)


def problem(model: str, unknowns: dict[str, str], data: str = "") -> str:
    declared = "".join(f"unknown.{name} = {entry}\n" for name, entry in unknowns.items())
    return f'{model}\n{declared}[[data]]\nfile = "data.csv"\n{data}\n'


def scalar(formula: str, readings: Array | list[str], law: Array, data: str = "") -> Case:
    return Case(problem(f'define.y = "{formula}"', {"X": POSITIVE}, data), {"y": readings}, {"X": law})


def visits(random: Generator, subjects: int, counts: tuple[int, int], end: float) -> tuple[NDArray[np.int64], Array]:
    """The subject and the time of each reading of a ragged study."""
    who = np.repeat(np.arange(subjects), random.integers(*counts, subjects, endpoint=True))
    return who, np.round(end * random.uniform(0.1, 1, len(who)) ** 2, 3)


DECAY = 'states = ["c"]\nequations = "dt(c) = -k*c\\nc = a  at t = 0"\ndomain.t = [0, 6]'


def decay(random: Generator, k: Array, subjects: int, data: str = "", growing: bool = False, limit: float = -9) -> Case:
    a = np.exp(random.normal(2, 0.2, MANY))
    who, t = visits(random, subjects, (2, 6), 6)
    c = a[who] * np.exp(-k[who] * t)
    c += (0.02 + 0.05 * c if growing else 0.2) * random.normal(size=len(c))
    cells = [f"{value}" if value > limit else f"<{limit}" for value in c]
    text = problem(DECAY, {"k": POSITIVE, "a": POSITIVE}, data)
    return Case(text, {"sample": who.astype(float), "t": t, "c": cells}, {"k": k, "a": a})


def ragged_normal(random: Generator) -> Case:
    return decay(random, np.exp(random.normal(-1, 0.3, MANY)), 60)


def two_modes(random: Generator) -> Array:
    return np.exp(random.normal(-0.7, 0.15, MANY) - 1.1 * (random.random(MANY) < 0.35))


def ragged_two_modes(random: Generator) -> Case:
    return decay(random, two_modes(random), 60)


def ragged_skewed(random: Generator) -> Case:
    return decay(random, 0.15 * np.exp(random.exponential(0.5, MANY)), 150)


def ragged_large(random: Generator) -> Case:
    return decay(random, two_modes(random), 2000)


def ragged_censored(random: Generator) -> Case:
    k = np.exp(random.normal(-0.7, 0.3, MANY))
    return decay(random, k, 60, 'sigma = "0.02 + 0.05*c"', growing=True, limit=1)


ORAL = '''states = ["gut", "c"]
inputs = ["dose"]
equations = """
dt(gut) = -ka*gut
dt(c) = (ka*gut - CL*c)/V
gut = dose  at t = 0
c = 0  at t = 0
"""
domain.t = [0, 24]'''


def oral(random: Generator, subjects: int, varies: bool, ragged: bool) -> Case:
    first, second, third = random.normal(size=(3, MANY))
    laws = {"CL": 3 * np.exp(0.3 * first), "V": 30 * np.exp(0.12 * first + 0.16 * second)}
    ka = 1.5 * np.exp(0.4 * varies * third)
    who, t = visits(random, subjects, (4, 9), 24)
    dose = np.round(random.uniform(250, 350, subjects))[who]
    if not ragged:
        who, t = np.repeat(np.arange(subjects), 6), np.tile([0.5, 1, 2, 6, 12, 24], subjects)
        dose = np.full(len(t), 300.0)
    k, rate = (laws["CL"] / laws["V"])[who], ka[who]
    c = dose * rate / laws["V"][who] / (rate - k) * (np.exp(-k * t) - np.exp(-rate * t))
    c *= np.exp(0.1 * random.normal(size=len(c)))
    unknowns = {
        "CL": POSITIVE,
        "V": "{ random = true, guess = 20, range = [0, inf] }",
        "ka": f"{{ random = {str(varies).lower()}, guess = 1, range = [0.3, inf] }}",
    }
    columns: dict[str, Array | list[str]] = {"sample": who.astype(float), "dose": dose, "t": t, "c": c}
    text = problem(ORAL, unknowns, "log = true")
    return Case(text, columns, laws | {"ka": ka}) if varies else Case(text, columns, laws, {"ka": 1.5})


def oral_three(random: Generator) -> Case:
    return oral(random, 60, varies=True, ragged=True)


def oral_fixed_rate(random: Generator) -> Case:
    return oral(random, 60, varies=False, ragged=True)


def oral_trial(random: Generator) -> Case:
    return oral(random, 1000, varies=True, ragged=False)


def heavy_tails(random: Generator) -> Case:
    law = np.exp(0.3 * random.standard_t(3, MANY))
    return scalar("1/sqrt(X)", law[:3000] ** -0.5, law)


def many_samples(random: Generator) -> Case:
    law = two_modes(random)
    return scalar("X/(1 + X)", (law / (1 + law))[:100_000], law)


def noisy_modes(random: Generator) -> Case:
    law = two_modes(random)
    return scalar("log(X)", np.log(law[:3000]) + 0.2 * random.normal(size=3000), law, "sigma = 0.2")


def dozen(random: Generator) -> Case:
    law = np.exp(random.normal(1, 0.3, MANY))
    return scalar("2/X", 2 / law[:12], law)


def three_joint(random: Generator) -> Case:
    a, b = random.gamma(4, 0.5, MANY), two_modes(random)
    c = a * np.exp(0.3 * random.normal(size=MANY))
    unknowns = {"a": "{ random = true, guess = 2, range = [0, inf] }", "b": POSITIVE, "c": POSITIVE}
    columns: dict[str, Array | list[str]] = {"p": (a + b)[:3000], "q": (a / b)[:3000], "r": (a * c)[:3000]}
    model = 'define = { p = "a + b", q = "a/b", r = "a*c" }'
    return Case(problem(model, unknowns), columns, {"a": a, "b": b, "c": c})


def process(random: Generator, count: int, smooth: bool, length: float) -> Array:
    """Draws of a Matérn process of unit variance at 201 points of [0, 1], a row a draw."""
    r = abs(np.subtract.outer(*2 * [np.linspace(0, 1, 201)])) / length
    covariance = (1 + 5**0.5 * r + 5 * r * r / 3) * np.exp(-(5**0.5) * r) if smooth else np.exp(-r)
    return random.normal(size=(count, 201)) @ np.linalg.cholesky(covariance + 1e-10 * np.eye(201)).T


ROD = 'states = ["u"]\nequations = "-dx(K*dx(u)) = 2\\nu = 0  on boundary"\ndomain.x = [0, 1]'
FIELD = '{ random = true, of = ["x"], guess = 1, range = [0, inf] }'


def rod(random: Generator, logarithm: Array, specimens: int, sensors: NDArray[np.int64], noise: float) -> Case:
    """Conduction with a uniform source. `sensors` are the grid points that are read, a row a specimen or one for all."""
    x, resistance = np.linspace(0, 1, 201), np.exp(-logarithm[:specimens])
    plain, weighted = (
        np.pad(np.cumsum(own[:, 1:] + own[:, :-1], axis=1), ((0, 0), (1, 0))) / 400
        for own in (resistance, 2 * x * resistance)
    )
    u = plain * weighted[:, -1:] / plain[:, -1:] - weighted
    where = np.broadcast_to(sensors, (specimens, sensors.shape[-1]))
    who = np.repeat(np.arange(specimens), where.shape[1])
    read = u[who, where.ravel()] + noise * random.normal(size=len(who))
    columns: dict[str, Array | list[str]] = {"sample": who.astype(float), "x": x[where.ravel()], "u": read}
    return Case(problem(ROD, {"K": FIELD}), columns, fields={"K": np.exp(logarithm[:, ::10])})


def field_smooth(random: Generator) -> Case:
    logarithm = 0.4 * process(random, 20_000, True, 0.25) + np.linspace(0, 0.8, 201)
    return rod(random, logarithm, 500, np.arange(10, 200, 20), 0)


def field_rough(random: Generator) -> Case:
    return rod(random, 0.5 * process(random, 20_000, False, 0.3), 1000, np.arange(10, 200, 10), 0.001)


def field_two_terms(random: Generator) -> Case:
    x = np.linspace(0, 1, 201)
    logarithm = random.normal(size=(20_000, 2)) @ np.array([0.4 * np.sin(np.pi * x), 0.3 * x])
    return rod(random, logarithm, 500, np.arange(10, 200, 20), 0.0005)


def field_two_modes(random: Generator) -> Case:
    logarithm = 0.12 * process(random, 20_000, True, 0.3) + 1.0 * (random.random((20_000, 1)) < 0.35)
    return rod(random, logarithm, 1000, np.arange(10, 200, 20), 0.0005)


def field_ragged(random: Generator) -> Case:
    return rod(random, 0.4 * process(random, 20_000, True, 0.25), 100, random.integers(5, 196, (100, 8)), 0.002)


def law_beside_number(random: Generator) -> Case:
    """An unknown forcing, which each specimen loses at a rate of its own."""
    k = two_modes(random)
    who, t = visits(random, 80, (5, 9), 6)
    rate = k[who]
    c = (5 + 1 / (1 + rate**2)) * np.exp(-rate * t) + (rate * np.sin(t) - np.cos(t)) / (1 + rate**2)
    model = DECAY.replace("-k*c", "f - k*c").replace("c = a", "c = 5")
    columns: dict[str, Array | list[str]] = {
        "sample": who.astype(float),
        "t": t,
        "c": c + 0.05 * random.normal(size=len(c)),
    }
    return Case(problem(model, {"k": POSITIVE, "f": '{ of = ["t"], guess = 0 }'}), columns, {"k": k})


ALL: list[Callable[[Generator], Case]] = [
    ragged_normal,
    ragged_two_modes,
    ragged_skewed,
    ragged_large,
    ragged_censored,
    oral_three,
    oral_fixed_rate,
    oral_trial,
    heavy_tails,
    many_samples,
    noisy_modes,
    dozen,
    three_joint,
    field_smooth,
    field_rough,
    field_two_terms,
    field_two_modes,
    field_ragged,
    law_beside_number,
]
