"""Rebuilds Tables 2 and 3 of Meng and Karniadakis (2020) beside the solver route, as Markdown.

usage: paper.py BACKSOLVE

Each route starts from the same ten guesses. The MPINN is also given a simulation at its guess.
"""

import sys

import numpy as np
from measure import solve
from problems import CASES

ROUTES = [("solver", "solver", False), ("PINN", "pinn", False), ("MPINN", "pinn", True)]

for case in CASES:
    truth = np.array(list(case.truth.values()))
    high = case.readings(*truth)
    names = " | ".join(f"{name} ({value:g})" for name, value in case.truth.items())
    print(f"\n| {case.title} | {names} | worst error | seconds |\n| --- | --- | --- | --- | --- |")
    for label, published in zip(("PINN", "MPINN"), case.published):
        print(f"| published {label} | {published} | | |")
    for label, method, with_low in ROUTES:
        results = [
            solve(sys.argv[1], case.text.format(*guess), method, high, case.simulation(*guess) if with_low else None)
            for guess in case.guesses
        ]
        found = np.array([[result["unknowns"][name]["value"] for name in case.truth] for result in results])
        cells = " | ".join(f"{mean:.6g} ± {sd:.0e}" for mean, sd in zip(found.mean(axis=0), found.std(axis=0)))
        seconds = np.median([result["seconds"] for result in results])
        print(f"| {label} | {cells} | {np.abs(found / truth - 1).max():.0e} | {seconds:.2g} |", flush=True)
