"""How often the pinn route's 95% intervals hold the truth, over repeats with fresh noise of unstated size.

usage: coverage.py BACKSOLVE [REPEATS]
"""

import sys

import numpy as np
from measure import solve
from problems import CASES, Columns

PUFF = """
states = ["u"]
equations = "dt(u) + v*dx(u) = D*dxx(u)"
domain = { x = [0, 40], t = [0, 100] }
unknown = { v = 1, D = { guess = 1, range = [0, inf] } }
"""


def puff(count: int) -> Columns:
    x, t = np.random.default_rng(count).uniform(0, [40, 100], (count, 2)).T
    width = 4 * 0.3 * (t + 60)
    return {"x": x, "t": t, "u": np.exp(-((x - 10 - 0.2 * t) ** 2) / width) / np.sqrt(width)}


def noisy(columns: Columns, random: np.random.Generator) -> Columns:
    """The last column with normal errors of 2% of its spread."""
    name, values = list(columns.items())[-1]
    return columns | {name: values + random.normal(0, 0.02 * values.std(), len(values))}


solute, drift, image = CASES[2], {"v": 0.2, "D": 0.3}, puff(400)
STUDIES = [
    ("Reactive transport, 8 readings", solute.text.format(1, 1.5), solute.truth, solute.readings(1.577, 2), None),
    ("Drifting puff, no conditions, 200 readings", PUFF, drift, puff(200), None),
    ("The puff, 12 readings and an uncalibrated image", PUFF, drift, puff(12), image | {"u": 200 - 900 * image["u"]}),
]

repeats = int(sys.argv[2]) if len(sys.argv) > 2 else 40
print("| problem | unknown | covered | median sd | rms error |\n| --- | --- | --- | --- | --- |")
for title, text, truth, high, low in STUDIES:
    random = np.random.default_rng(0)
    results = [
        solve(sys.argv[1], text, "pinn", noisy(high, random), low and noisy(low, random))["unknowns"]
        for _ in range(repeats)
    ]
    for name, right in truth.items():
        estimates = [result[name] for result in results]
        intervals = np.array([own["interval"] or [np.nan] * 2 for own in estimates], dtype=float)
        covered = np.sum((intervals[:, 0] <= right) & (right <= intervals[:, 1]))
        sd = np.median([own["sd"] or np.inf for own in estimates])
        error = np.sqrt(np.mean([(own["value"] - right) ** 2 for own in estimates]))
        print(f"| {title} | {name} | {covered} of {repeats} | {sd:.2g} | {error:.2g} |", flush=True)
