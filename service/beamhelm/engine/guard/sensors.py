"""Masks the sensors that cannot be believed, and stops the loop when too few are left."""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import INVALID, MAJOR, NO_ANSWER, Snapshot, cause
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.stop import Stop

UNPROVEN = "has not been seen to update"
REJECTED = "is rejected by the controller"


class Sensors(Checkpointed):
    checkpointed = ("enough_s",)

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        sensors = self._sensors = wiring.sensors
        self._rows, self._config = wiring.sensor_rows, config
        self._noun = wiring.terms.sensor
        self._severity = MAJOR if config.mask_severity == "major" else INVALID
        self.live = np.array([sensor.live for sensor in sensors], dtype=bool)
        self._needed = np.array([not sensor.optional for sensor in sensors], dtype=bool)
        self._max_age_s = np.where(
            self.live, [sensor.max_age_s or config.max_age_s for sensor in sensors], np.inf
        )
        planes = np.array([sensor.plane for sensor in sensors])
        self.planes = {str(plane): planes == plane for plane in np.unique(planes)}
        self.values = np.full(len(sensors), np.nan)
        self.good = np.zeros(len(sensors), dtype=bool)
        self.masked: dict[str, str] = {}
        self.enough_s = -math.inf

    def observe(self, snapshot: Snapshot, advanced_s: Floats, enabled: Mask) -> None:
        values, severities = snapshot.values[self._rows], snapshot.severities[self._rows]
        ages_s = snapshot.time_s - advanced_s[self._rows]
        readable = (severities < self._severity) & np.isfinite(values)
        self.good = readable & (ages_s <= self._max_age_s)
        self.values = np.where(self.good, values, np.nan)
        self.masked = {}
        for i in np.flatnonzero(enabled & self._needed & ~self.good):
            if not readable[i]:
                why = cause(severities[i] if severities[i] >= self._severity else 0)
            elif math.isinf(ages_s[i]):
                why = UNPROVEN
            else:
                why = f"has not updated for {self._max_age_s[i]:g} s"
            self.masked[self._sensors[i].name] = why

    def shortage(self, enabled: Mask, rejected: Mask | bool = False) -> str:
        """Which plane has lost too many sensors, and why; empty if none has."""
        unused = enabled & (~self.good | rejected)
        if not unused.any():
            return ""
        for plane, members in self.planes.items():
            lost = [self._sensors[i] for i in np.flatnonzero(members & unused)]
            count = np.count_nonzero(members & enabled)
            if len(lost) > self._config.max_masked_fraction * count:
                causes = some(f"{s.label} {self.masked.get(s.name, REJECTED)}" for s in lost)
                which = f"{plane} {self._noun}s".strip()
                return f"too few {which} remain, with {len(lost)} of {count} masked: {causes}"
        return ""

    def stop(self, snapshot: Snapshot, enabled: Mask) -> Stop | None:
        if not (shortage := self.shortage(enabled)):
            self.enough_s = snapshot.time_s
            return None
        # Late replies stop the writes but are no fault, unless the silence lasts.
        late = snapshot.severities[self._rows] == NO_ANSWER
        brief = snapshot.time_s - self.enough_s <= self._config.max_age_s
        lasting = not brief or self.shortage(enabled & ~late)
        return Stop("tripped" if lasting else "refused", shortage)


def sensor_resolutions(wiring: Wiring, response: Floats | None) -> Floats:
    """Where a sensor states none: a thousandth of the rms effect of one `max_step`, taken over the
    sensors of its unit, which so keep their relative weight."""
    units = np.array([sensor.unit for sensor in wiring.sensors])
    effects = np.zeros(len(units))
    if response is not None:
        squares = np.mean((response * [a.max_step for a in wiring.actuators]) ** 2, axis=1)
        for unit in np.unique(units):
            effects[units == unit] = np.sqrt(squares[units == unit].mean())
    pairs = zip(wiring.sensors, effects.tolist(), strict=True)
    return np.array([sensor.resolution or 1e-3 * effect or 1.0 for sensor, effect in pairs])
