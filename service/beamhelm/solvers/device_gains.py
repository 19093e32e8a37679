"""Compares a measured response matrix with the expected one, device by device."""

from collections.abc import Iterator, Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.text import some
from beamhelm.core.wiring import Signal, Wiring

WRONG_GAIN = 0.2
"""How far a device's gain may stand from one."""
SIGNIFICANT = 5.0
"""How many standard errors a wrong gain must exceed. A sensor that hardly moved is not judged."""
ROUNDS = 10


def describe_gains(measured: Floats, expected: Floats, wiring: Wiring, kicks: Floats) -> str:
    """Names each device with a wrong gain or polarity. `measured` is NaN where it is unknown."""
    known = np.isfinite(measured)
    scales = kicks / np.array([[sensor.resolution or 1.0] for sensor in wiring.sensors])
    measured, expected = (np.where(known, matrix, 0.0) * scales for matrix in (measured, expected))
    rows, columns = _fit_gains(measured, expected)
    misfit = (measured - rows[:, None] * expected * columns)[known & (expected != 0)]
    if not misfit.size:
        return "nothing could be compared with the present matrix"
    noise = 1.48 * float(np.median(np.abs(misfit)))
    faults = [
        *_faults(wiring.sensors, rows, np.linalg.norm(expected * columns, axis=1), noise),
        *_faults(wiring.actuators, columns, np.linalg.norm(expected, axis=0), noise),
    ]
    if not faults:
        return "no device's gain or polarity stands out from the present matrix"
    return f"against the present matrix, {some(faults, most=100)}"


def _fit_gains(measured: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Each sensor's and each actuator's factor. What all sensors share counts as the actuators'."""
    rows = np.ones(len(measured))
    for _ in range(ROUNDS):
        columns = _ratios(measured, rows[:, None] * expected, axis=0)
        rows = _ratios(measured, expected * columns, axis=1)
        rows /= np.median(rows[expected.any(axis=1)] if expected.any() else 1.0) or 1.0
    return rows, _ratios(measured, rows[:, None] * expected, axis=0)


def _ratios(measured: Floats, expected: Floats, axis: int) -> Floats:
    squares = (expected**2).sum(axis)
    ratios: Floats = np.ones(len(squares))
    np.divide((measured * expected).sum(axis), squares, out=ratios, where=squares > 0)
    return ratios


def _faults(devices: Sequence[Signal], gains: Floats, sizes: Floats, noise: float) -> Iterator[str]:
    errors = np.abs(gains - 1)
    for i in np.flatnonzero(
        (errors > WRONG_GAIN) & (errors * sizes > SIGNIFICANT * noise)
    ).tolist():
        if abs(gains[i]) < WRONG_GAIN:
            yield f"{devices[i].name} does not respond"
        elif gains[i] < 0:
            yield f"{devices[i].name} is reversed (gain {gains[i]:.2f})"
        else:
            yield f"{devices[i].name} has a gain of {gains[i]:.2f}"
