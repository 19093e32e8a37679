"""Watches setpoints, puts and readbacks: did the last step arrive, and did anyone else move?"""

import math
from collections.abc import Collection
from itertools import compress

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import INVALID, Snapshot, cause
from beamhelm.core.text import some
from beamhelm.core.wiring import Actuator, Wiring
from beamhelm.engine.guard.stop import Stop

SAME_SETPOINT = 0.002
"""Setpoints within this fraction of `max_step` are equal: IOCs round what they are given."""
ARRIVED = 0.9
"""The fraction of a step that the readbacks must show."""
SETTLING = Stop("waiting", "waiting for the supplies to settle")


class Supplies(Checkpointed):
    checkpointed = (
        *("expected", "before", "readbacks_before", "sent_s", "unsettled_s", "progress"),
        *("progress_s", "patience_s", "strayed_s", "foreign_s"),
    )

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self._wiring, self._config, self._actuators = wiring, config, wiring.actuators
        self._max_step = np.array([actuator.max_step for actuator in wiring.actuators])
        self._slack = SAME_SETPOINT * self._max_step
        self.tolerance = np.array(
            [a.tolerance or config.readback_tolerance * a.max_step for a in wiring.actuators]
        )
        self.expected = np.full(len(wiring.actuators), np.nan)
        self.before = self.readbacks_before = self.expected
        self.sent_s: float | None = None
        """When the step that has yet to settle was sent."""
        self.unsettled_s = self.progress = self.progress_s = 0.0
        self.patience_s = 1.0
        """How long these supplies take, as learned from the last step that readbacks resolved."""
        self.strayed_s = math.inf
        self.foreign_s: list[float] = []
        """When setpoints were last seen to move by another hand."""

    def sent(self, snapshot: Snapshot, setpoints: Floats) -> None:
        self.before = snapshot.values[self._wiring.setpoint_rows]
        self.readbacks_before = snapshot.values[self._wiring.readback_rows]
        self.expected = setpoints
        self.sent_s = self.unsettled_s = self.progress_s = snapshot.time_s
        self.progress = 0.0

    def observe(self, snapshot: Snapshot, enabled: Mask) -> Stop | None:
        rows = self._wiring.setpoint_rows
        setpoints, severities = snapshot.values[rows], snapshot.severities[rows]
        readable = (severities < INVALID) & np.isfinite(setpoints)
        stop = (
            self._failed_put(snapshot, enabled)
            or self._unreadable(enabled & ~readable, snapshot)
            or self._setpoints(snapshot, setpoints, enabled)
            or self._readbacks(snapshot, setpoints, enabled)
        )
        if stop is None or stop.verdict == "tripped":
            self.sent_s = None
            self.expected = np.where(readable, setpoints, self.expected)
        else:
            self.unsettled_s = snapshot.time_s
        return stop

    def _ours(self, channels: Collection[str], enabled: Mask) -> dict[str, Actuator]:
        """Those of the channels that an actuator in use is on."""
        in_use = compress(self._actuators, enabled) if channels else ()
        return {actuator.channel: actuator for actuator in in_use if actuator.channel in channels}

    def _failed_put(self, snapshot: Snapshot, enabled: Mask) -> Stop | None:
        for channel, actuator in self._ours(snapshot.puts_failed, enabled).items():
            why = snapshot.puts_failed[channel]
            return Stop("tripped", f"the put to {actuator.label} failed: {why}")
        return None

    def _unreadable(self, bad: Mask, snapshot: Snapshot) -> Stop | None:
        if not bad.any():
            return None
        severities = snapshot.severities[self._wiring.setpoint_rows]
        causes = (f"{self._actuators[i].label} {cause(severities[i])}" for i in np.flatnonzero(bad))
        return Stop("tripped", f"setpoint {some(causes)}")

    def _setpoints(self, snapshot: Snapshot, setpoints: Floats, enabled: Mask) -> Stop | None:
        overdue = self._waited_s(snapshot) > self._config.settle_timeout_s
        differs = enabled & (np.abs(setpoints - self.expected) > self._slack)
        if differs.any():
            foreign = differs
            if self.sent_s is not None:
                # A gateway's cache or a ramping record may still show part of our own step.
                foreign = differs & ((setpoints - self.before) * (setpoints - self.expected) > 0)
                foreign &= np.abs(setpoints - self.before) > self._slack
            if foreign.any():
                self.foreign_s = [*self.foreign_s[-2:], snapshot.time_s]
                return self._mismatch("another client moved a setpoint", foreign, setpoints)
            if overdue:
                return self._mismatch("a setpoint did not keep our put", differs, setpoints)
            return SETTLING
        if pending := self._ours(snapshot.puts_pending, enabled):
            if overdue or self.sent_s is None:
                return Stop(
                    "tripped",
                    f"a put has not completed, so its outcome is unknown: {some(pending)}",
                )
            return SETTLING
        return None

    def _mismatch(self, what: str, which: Mask, setpoints: Floats) -> Stop:
        details = (
            f"{a.label} reads {a.show(setpoints[i])}, not {a.show(self.expected[i])}"
            for i, a in enumerate(self._actuators)
            if which[i]
        )
        return Stop("tripped", f"{what}: {some(details)}")

    def straying(self, snapshot: Snapshot, enabled: Mask) -> dict[int, str]:
        """The actuators whose readbacks do not show their setpoints, and how."""
        rows = self._wiring.readback_rows
        readbacks, severities = snapshot.values[rows], snapshot.severities[rows]
        setpoints = snapshot.values[self._wiring.setpoint_rows]
        readable = (severities < INVALID) & np.isfinite(readbacks)
        strays = enabled & ~(readable & (np.abs(readbacks - setpoints) <= self.tolerance))
        found = {}
        for i in np.flatnonzero(strays).tolist():
            show = self._actuators[i].show
            if readable[i]:
                found[i] = f"reads {show(readbacks[i])} for a setpoint of {show(setpoints[i])}"
            else:
                found[i] = cause(severities[i])
        return found

    def _readbacks(self, snapshot: Snapshot, setpoints: Floats, enabled: Mask) -> Stop | None:
        now_s = snapshot.time_s
        if not (strays := self.straying(snapshot, enabled)):
            self.strayed_s = math.inf
            return None if self._arrived(snapshot, setpoints, enabled) else SETTLING
        self.strayed_s = min(self.strayed_s, now_s)
        if max(now_s - self.strayed_s, self._waited_s(snapshot)) <= self._config.settle_timeout_s:
            return SETTLING
        readbacks = self._wiring.signals[self._wiring.readback_rows]
        details = some(f"{readbacks[i].label} {how}" for i, how in strays.items())
        return Stop("tripped", f"a readback does not follow its setpoint: {details}")

    def _arrived(self, snapshot: Snapshot, setpoints: Floats, enabled: Mask) -> bool:
        """Steps smaller than the tolerance must be waited for too, or a slow supply oscillates."""
        if self.sent_s is None or self._waited_s(snapshot) > self._config.settle_timeout_s:
            return True
        readbacks = snapshot.values[self._wiring.readback_rows]
        asked = ((setpoints - self.before) / self._max_step)[enabled]
        seen = ((readbacks - self.readbacks_before) / self._max_step)[enabled]
        size = float(asked @ asked)
        if size == 0:
            return True
        progress = float(seen @ asked) / size
        if progress >= ARRIVED:
            if float((seen - asked) @ (seen - asked)) < 0.1 * size:
                self.patience_s = self.unsettled_s - self.sent_s
            return True
        if progress > self.progress + 0.02:
            self.progress, self.progress_s = progress, snapshot.time_s
        # Coarse readbacks never show a small step: give it the time that a large one took.
        return snapshot.time_s > self.progress_s + self.patience_s

    def _waited_s(self, snapshot: Snapshot) -> float:
        return 0.0 if self.sent_s is None else snapshot.time_s - self.sent_s
