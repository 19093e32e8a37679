"""Watches setpoints, puts and readbacks: did the last step arrive, and did anyone else move?"""

import math
from collections.abc import Collection
from itertools import compress

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed, State
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import INVALID, NO_ANSWER, Snapshot, cause
from beamhelm.core.text import some
from beamhelm.core.wiring import Actuator, Wiring
from beamhelm.engine.guard.readbacks import Readbacks
from beamhelm.engine.guard.rounding import SAME_SETPOINT, Rounding
from beamhelm.engine.guard.stop import Stop

SETTLING = Stop("waiting", "waiting for the supplies to settle")


class Supplies(Checkpointed):
    checkpointed = (
        *("expected", "before", "sent_s", "unsettled_s", "paused_s", "strayed_s", "foreign_s"),
        "has_sent",
    )

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self._wiring, self._config, self._actuators = wiring, config, wiring.actuators
        max_step = np.array([actuator.max_step for actuator in wiring.actuators])
        self._slack = SAME_SETPOINT * max_step
        self.readbacks, self.rounding = Readbacks(wiring, config), Rounding(max_step)
        self.expected = self.before = np.full(len(wiring.actuators), np.nan)
        """The setpoints as they should be now, and as they were before the last step."""
        self.sent_s: float | None = None
        """When the step that has yet to settle was sent."""
        self.has_sent = False
        self.unsettled_s = 0.0
        self.paused_s = -math.inf
        self.strayed_s = math.inf
        self.foreign_s: list[float] = []
        """The last few times at which another client was seen to move a setpoint."""

    def sent(self, now_s: float, setpoints: Floats, by_controller: bool) -> None:
        self.before, self.expected, self.has_sent = self.expected, setpoints, True
        self.sent_s = self.unsettled_s = now_s
        self.readbacks.sent(now_s)
        self.rounding.sent(now_s, self.before, setpoints, by_controller)

    def last_step(self, enabled: Mask) -> Floats:
        """The last step as the records accepted it, once it has settled."""
        return np.where(enabled, self.expected - self.before, 0.0)

    def readable(self, snapshot: Snapshot) -> Mask:
        rows = self._wiring.setpoint_rows
        return (snapshot.severities[rows] < INVALID) & np.isfinite(snapshot.values[rows])

    def adopt(self, snapshot: Snapshot, joining: Mask) -> None:
        """Takes these setpoints as they are, with no step of ours under way."""
        setpoints = snapshot.values[self._wiring.setpoint_rows]
        joining = joining & self.readable(snapshot)
        self.expected = np.where(joining, setpoints, self.expected)
        self.before = np.where(joining, setpoints, self.before)

    def observe(
        self, snapshot: Snapshot, enabled: Mask, paused: bool = False, handed_over: bool = False
    ) -> Stop | None:
        """While `paused` by late replies, what did answer is still checked, but nothing settles."""
        rows = self._wiring.setpoint_rows
        setpoints, severities = snapshot.values[rows], snapshot.severities[rows]
        readable = self.readable(snapshot)
        self.readbacks.observe(snapshot)
        if paused:
            self.paused_s, self.strayed_s = snapshot.time_s, math.inf
            enabled = enabled & (severities != NO_ANSWER)
        stop = self._failed_put(snapshot, enabled) or self._unreadable(
            enabled & ~readable, snapshot
        )
        if handed_over:
            self.strayed_s = math.inf
        elif not stop:
            stop = self._setpoints(snapshot, setpoints, enabled) or (
                SETTLING if paused else self._settled(snapshot, setpoints, enabled)
            )
        if stop is None or stop.verdict == "tripped":
            self.sent_s = None
            self.expected = np.where(readable, setpoints, self.expected)
        else:
            self.unsettled_s = snapshot.time_s
        return stop

    def _ours(self, channels: Collection[str], enabled: Mask) -> dict[str, Actuator]:
        """Those of these channels that belong to an actuator in use."""
        in_use = compress(self._actuators, enabled) if channels else ()
        return {actuator.channel: actuator for actuator in in_use if actuator.channel in channels}

    def _failed_put(self, snapshot: Snapshot, enabled: Mask) -> Stop | None:
        for channel, actuator in self._ours(snapshot.puts_failed, enabled).items():
            why = snapshot.puts_failed[channel]
            return Stop("tripped", f"the put to {actuator.label} failed: {why}")
        return None

    def _unreadable(self, bad: Mask, snapshot: Snapshot) -> Stop | None:
        if not np.count_nonzero(bad):
            return None
        severities = snapshot.severities[self._wiring.setpoint_rows]
        causes = (f"{self._actuators[i].label} {cause(severities[i])}" for i in np.flatnonzero(bad))
        return Stop("tripped", f"setpoint {some(causes)}")

    def _setpoints(self, snapshot: Snapshot, setpoints: Floats, enabled: Mask) -> Stop | None:
        now_s, in_flight = snapshot.time_s, self.sent_s is not None
        differs = enabled & (np.abs(setpoints - self.expected) > self._slack)
        # A record may show what its supply accepted only when it next reads that back.
        recent = in_flight or now_s - self.rounding.put_s <= self._config.settle_timeout_s
        if recent and np.count_nonzero(differs):
            differs &= ~self.rounding.explains(setpoints, self.expected)
        if np.count_nonzero(differs):
            foreign = differs
            if in_flight:
                # A gateway's cache or a ramping record may still show part of our own step.
                foreign = differs & ((setpoints - self.before) * (setpoints - self.expected) > 0)
                foreign &= np.abs(setpoints - self.before) > self._slack
            if foreign.any():
                self.foreign_s = [*self.foreign_s[-2:], now_s]
                return self._mismatch("another client moved a setpoint", foreign, setpoints)
            if self._overdue(now_s):
                return self._mismatch("a setpoint did not keep our put", differs, setpoints)
            return SETTLING
        if pending := self._ours(snapshot.puts_pending, enabled):
            if self._overdue(now_s) or not in_flight:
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

    def _settled(self, snapshot: Snapshot, setpoints: Floats, enabled: Mask) -> Stop | None:
        now_s = snapshot.time_s
        if strays := self.readbacks.straying(snapshot, enabled):
            self.strayed_s = min(self.strayed_s, now_s)
            if now_s - self.strayed_s <= self._config.settle_timeout_s and not self._overdue(now_s):
                return SETTLING
            signals = self._wiring.signals[self._wiring.readback_rows]
            details = some(f"{signals[i].label} {how}" for i, how in strays.items())
            return Stop("tripped", f"a readback does not follow its setpoint: {details}")
        self.strayed_s = math.inf
        if self.sent_s is None:
            self.readbacks.at_rest(setpoints, enabled)
            return None
        step = np.where(enabled, setpoints - self.before, 0.0)
        took_s = self.unsettled_s - self.sent_s if self.paused_s < self.sent_s else None
        arrived = self.readbacks.arrived(now_s, setpoints, step, took_s, self._overdue(now_s))
        return None if arrived else SETTLING

    def _overdue(self, now_s: float) -> bool:
        """Whether the last step has taken too long to settle. A pause for late replies does not
        count."""
        if self.sent_s is None:
            return False
        return now_s - max(self.sent_s, self.paused_s) > self._config.settle_timeout_s

    def save(self) -> State:
        return super().save() | self.readbacks.save()

    def load(self, state: State) -> None:
        super().load(state)
        self.readbacks.load(state)
