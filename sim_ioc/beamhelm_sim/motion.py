"""What moves between ticks: supplies that lag their setpoints, slow drift and gap moves."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.wiring import Actuator
from beamhelm_sim.records import Database

LAG_S = 0.02
DRIFT_PERIODS_S = (60.0, 240.0)
GAP_MOVE_S, GAP_ORBIT_M = 10.0, 50e-6


class Drift:
    """Smooth, bounded and zero at first: each value is a sum of sines, with an rms of `size`."""

    def __init__(self, size: Floats, rng: np.random.Generator) -> None:
        self._rates = 2 * np.pi / rng.uniform(*DRIFT_PERIODS_S, (size.size, 2))
        self._amplitudes = size[:, None] * rng.choice([-1.0, 1.0], self._rates.shape)

    def at(self, time_s: float) -> Floats:
        values: Floats = (self._amplitudes * np.sin(self._rates * time_s)).sum(axis=1)
        return values


class Gap:
    """An insertion device, whose kick in each plane grows as its gap closes."""

    def __init__(self, response: Floats, planes: Sequence[str]) -> None:
        """It stands between two correctors, a third of the way round. An empty plane is skipped."""
        self._kicks, self._closed = np.zeros(len(planes)), 0.0
        for plane in set(planes) - {""}:
            columns = np.flatnonzero(np.array(planes) == plane)
            pair = columns[len(columns) // 3 :][:2]
            orbit = response[:, pair].sum(axis=1)
            if orbit.any():
                self._kicks[pair] = GAP_ORBIT_M / rms(orbit[np.abs(orbit) > 1e-6])

    def advance(self, elapsed_s: float, closing: bool) -> Floats:
        moved = self._closed + (1 if closing else -1) * elapsed_s / GAP_MOVE_S
        self._closed = min(max(moved, 0.0), 1.0)
        return self._closed * self._kicks


class SimulatedSupplies:
    """Setpoint PVs, the outputs that follow them, and the readbacks that show the outputs."""

    def __init__(self, database: Database, actuators: Sequence[Actuator], start: Floats) -> None:
        self.names = [actuator.name for actuator in actuators]
        self._limits = [(actuator.low, actuator.high) for actuator in actuators]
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

    def add(self, step: Floats, stamp_s: float) -> None:
        """Move the setpoints, as another client would."""
        for row in np.flatnonzero(step):
            setpoint = self._setpoints[row]
            setpoint.post(np.clip(setpoint.value + step[row], *self._limits[row]), stamp_s)

    def show(self, stamp_s: float) -> None:
        """Call this together with posting the readings that these outputs gave, never before."""
        outputs = self._outputs.tolist()
        for row, readback in self._readbacks.items():
            readback.post(outputs[row], stamp_s)
