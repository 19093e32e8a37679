"""Masks the sensors that cannot be believed, and says when too few are left."""

import math
from collections.abc import Mapping

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import INVALID, MAJOR, NO_ANSWER, ChannelInfo, Snapshot, cause
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.on_change import OnChange
from beamhelm.engine.guard.switches import Switches

UNPROVEN = "has not been seen to update"
REJECTED = "is rejected by the controller"
HUGE = 1e100
"""A larger reading counts as infinite, since a sum of its squares would overflow."""


class Sensors:
    def __init__(self, wiring: Wiring, config: GuardConfig, response: Floats | None) -> None:
        sensors = self._sensors = wiring.sensors
        self._rows, self._config = wiring.sensor_rows, config
        self._noun = wiring.terms.sensor
        self._severity = MAJOR if config.mask_severity == "major" else INVALID
        self.live = np.array([sensor.live for sensor in sensors], dtype=bool)
        self._needed = np.array([not sensor.optional for sensor in sensors], dtype=bool)
        ages_s = [sensor.max_age_s or config.max_age_s for sensor in sensors]
        self.max_age_s = np.where(self.live, ages_s, np.inf)
        self._beating = np.array([bool(sensor.heartbeat_pv) for sensor in sensors], bool)
        self._heartbeat_rows = [
            wiring.helper_row(s.heartbeat_pv) for s in sensors if s.heartbeat_pv
        ]
        planes = np.array([sensor.plane for sensor in sensors])
        self.planes = {str(plane): planes == plane for plane in np.unique(planes)}
        self.resolutions = _resolutions(wiring, response)
        self.finest = float(self.resolutions.min(initial=np.inf))
        self.scales: Floats = self.finest / self.resolutions
        """Each turns a sensor's error into the unit of the most finely resolved sensor."""
        self.switches = Switches(wiring, sensors)
        self.on_change = OnChange(config, self.resolutions, max(ages_s, default=0.0))
        # Only a matrix tells which steps are visible. A sensor with a heartbeat needs no such
        # proof.
        self._estimated = wiring.upstream is not None
        self.may_rest = self.live & ~self._beating & (response is not None and not self._estimated)
        self.values = np.full(len(sensors), np.nan)
        self.good = np.zeros(len(sensors), dtype=bool)
        self.current_s = np.full(len(sensors), -np.inf)
        """When each sensor last posted, or its heartbeat did."""
        self.masked: dict[str, str] = {}

    def use_matrix(self, wiring: Wiring, response: Floats | None) -> None:
        fresh = Sensors(wiring, self._config, response)
        self.resolutions, self.may_rest = fresh.resolutions, fresh.may_rest
        self.finest, self.scales = fresh.finest, fresh.scales
        self.on_change.visible = fresh.on_change.visible

    def observe(
        self,
        snapshot: Snapshot,
        advanced_s: Floats,
        channels: Mapping[str, ChannelInfo],
        enabled: Mask,
        writing: bool,
    ) -> None:
        values, severities = snapshot.values[self._rows], snapshot.severities[self._rows]
        now_s, on_change = snapshot.time_s, self.on_change
        readable = (severities < self._severity) & (np.abs(values) < HUGE)
        self.current_s = advanced_s[self._rows]
        if rows := self._heartbeat_rows:
            self.current_s, beating = self.current_s.copy(), self._beating
            beats_s = np.where(snapshot.severities[rows] < INVALID, advanced_s[rows], -np.inf)
            self.current_s[beating] = np.maximum(self.current_s[beating], beats_s)
        self.switches.observe(snapshot, channels)
        usable = readable & ~self.switches.off if self.switches.why else readable
        fresh = now_s - self.current_s <= self.max_age_s
        if on_change.active or not writing:
            on_change.observe(now_s, self.current_s, usable & enabled & self.may_rest, writing)
        if on_change.active:
            fresh = np.where(self.may_rest, ~on_change.mute, fresh)
        self.good = usable & fresh
        self.values = np.where(self.good, values, np.nan)
        self.masked = {}
        for i in (enabled & ~self.good).nonzero()[0].tolist():
            if self._needed[i]:
                self.masked[self._sensors[i].name] = self._why(i, severities[i], readable[i])

    def _why(self, i: int, severity: int, readable: bool) -> str:
        if i in self.switches.why:
            return self.switches.why[i]
        if self._estimated:
            return f"has not been constrained by a beam diagnostic for {self.max_age_s[i]:g} s"
        if not readable:
            return cause(severity if severity >= self._severity else 0)
        if self.on_change.active and self.may_rest[i]:
            return "did not answer a step that should have moved it"
        pv = self._sensors[i].heartbeat_pv
        subject = f"has a heartbeat, {pv}, that " if pv else ""
        if math.isinf(self.current_s[i]):
            return subject + UNPROVEN
        return f"{subject}has not updated for {self.max_age_s[i]:g} s"

    def unvouched(self) -> str:
        """Why the readings may be of any age; empty once a step has been answered."""
        if not self.on_change.active or math.isfinite(self.on_change.answered_s):
            return ""
        return (
            f"the {self._noun}s are not updating; they are taken to post only on change, "
            "and must answer each visible step"
        )

    def shortage(self, enabled: Mask, rejected: Mask | bool = False) -> str:
        """Which plane has lost too many sensors, and why; empty if none has."""
        unused = enabled & (~self.good | rejected)
        if not np.count_nonzero(unused):
            return ""
        for plane, members in self.planes.items():
            lost = [self._sensors[i] for i in np.flatnonzero(members & unused)]
            count = np.count_nonzero(members & enabled)
            if len(lost) > self._config.max_masked_fraction * count:
                causes = some(f"{s.label} {self.masked.get(s.name, REJECTED)}" for s in lost)
                which = f"{plane} {self._noun}s".strip()
                return f"too few {which} remain, with {len(lost)} of {count} masked: {causes}"
        return ""

    def late_shortage(self, snapshot: Snapshot, enabled: Mask) -> str:
        """A shortage that only late replies cause."""
        late = (snapshot.severities[self._rows] == NO_ANSWER) | self.switches.late
        return "" if self.shortage(enabled & ~late) else self.shortage(enabled)


def _resolutions(wiring: Wiring, response: Floats | None) -> Floats:
    """Each sensor's resolution.

    The default is a thousandth of the rms effect of one `max_step`, taken over all the sensors of
    the same unit, so that those keep their relative weights.
    """
    units = np.array([sensor.unit for sensor in wiring.sensors])
    effects = np.zeros(len(units))
    if response is not None:
        squares = np.mean((response * [a.max_step for a in wiring.actuators]) ** 2, axis=1)
        for unit in np.unique(units):
            effects[units == unit] = np.sqrt(squares[units == unit].mean())
    pairs = zip(wiring.sensors, effects.tolist(), strict=True)
    return np.array([sensor.resolution or 1e-3 * effect or 1.0 for sensor, effect in pairs])
