"""What moves between ticks: supplies that lag their setpoints, and slow drift."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.wiring import Actuator
from beamhelm_sim.records import Database

LAG_S = 0.02
DRIFT_PERIODS_S = (60.0, 240.0)


class Drift:
    """Smooth, bounded and zero at first: each value is a sum of sines, with an rms of `size`."""

    def __init__(self, size: Floats, rng: np.random.Generator) -> None:
        self._rates = 2 * np.pi / rng.uniform(*DRIFT_PERIODS_S, (size.size, 2))
        self._amplitudes = size[:, None] * rng.choice([-1.0, 1.0], self._rates.shape)

    def at(self, time_s: float) -> Floats:
        values: Floats = (self._amplitudes * np.sin(self._rates * time_s)).sum(axis=1)
        return values


class Supplies:
    """Setpoint PVs, the outputs that follow them, and the readbacks that show the outputs."""

    def __init__(self, database: Database, actuators: Sequence[Actuator], start: Floats) -> None:
        self.names = [actuator.name for actuator in actuators]
        self._outputs: Floats = start.copy()
        self._setpoints = [
            database.cell(a.pv, a.unit, a.scale, writable=True, limits=(a.low, a.high))
            for a in actuators
        ]
        self._readbacks = {
            row: database.cell(a.readback_pv, a.unit, a.scale)
            for row, a in enumerate(actuators)
            if a.readback_pv not in ("", a.pv)
        }
        for setpoint, value in zip(self._setpoints, start, strict=True):
            setpoint.post(value, setpoint.record.stamp_s)

    def advance(self, elapsed_s: float, stuck: Collection[str] = ()) -> Floats:
        wanted = np.array([setpoint.value for setpoint in self._setpoints])
        free = np.array([name not in stuck for name in self.names])
        self._outputs += free * (wanted - self._outputs) * (1 - math.exp(-elapsed_s / LAG_S))
        return self._outputs.copy()

    def show(self, stamp_s: float) -> None:
        """Call this together with posting the readings that these outputs gave, never before."""
        outputs = self._outputs.tolist()
        for row, readback in self._readbacks.items():
            readback.post(outputs[row], stamp_s)
