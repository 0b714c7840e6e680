"""Makes calls through the Python package, as `benches/calls.rs` does through Rust, and by the same protocol."""

import sys
import time
import warnings
from functools import cache
from typing import Any

import pandas as pd

import backsolve


@cache
def read(path: str) -> pd.DataFrame:
    return pd.read_csv(path)


def call(verb: str, argument: str, tables: list[pd.DataFrame], opened: Any) -> object:
    match verb:
        case "solve":
            return backsolve.solve(argument, data=tables[0])
        case "fit" | "classify":
            return backsolve.fit(*tables, classify=verb == "classify")
        case "simulate":
            return backsolve.simulate(argument, tables[0])
        case "check" | "load":
            return getattr(backsolve, verb)(argument)
        case "sample":
            return opened.sample(int(argument))
        case "save":
            return opened.save(argument)
    return getattr(opened, verb)(*tables)


if __name__ == "__main__":
    warnings.simplefilter("ignore", backsolve.ResultWarning)
    opened = None
    for line in sys.stdin:
        verb, argument, *paths = line.rstrip("\n").split("\t")
        tables = [read(path) for path in paths]
        started = time.perf_counter()
        outcome = call(verb, argument, tables, opened)
        print(time.perf_counter() - started, flush=True)
        opened = outcome if verb == "load" else opened
