"""An unknown flux law, by finite volumes: how the speed on a ring road falls with the density of traffic.

The flux is density times speed. Five detectors count the density, with noise. The answer is 1 - rho^2.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from backsolve.scheme import Scheme

cells, steps = 100, 400
x = (np.arange(cells) + 0.5) / cells
dt, dx = 1 / steps, 1 / cells
s = Scheme("Traffic on a ring road")


def detectors(speed: Callable[[Any], Any]) -> Any:
    def step(rho: Any, _: Any) -> Any:
        flux, ahead = rho * speed(rho), np.roll(rho, -1)
        # Lax and Friedrichs's flux, for waves no faster than 2.
        faces = (flux + np.roll(flux, -1)) / 2 - (ahead - rho)
        return rho - dt / dx * (faces - np.roll(faces, 1))

    return s.march(step, 0.1 + 0.8 * np.exp(-40 * (x - 0.4) ** 2), steps)[10::10, ::20]


counts = s.simulate(detectors(lambda rho: 1 - rho**2))
counts += np.random.default_rng(0).normal(0, 0.005, counts.shape)
V = s.function("V", of="rho", guess=0.5)
s.observe("density", detectors(V), counts, at={"t": dt * np.arange(10, steps + 1, 10)[:, None], "x": x[::20]})
result = s.solve()
print(result)
