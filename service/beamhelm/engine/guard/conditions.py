"""Permits, which trip a loop, and holds, which pause it."""

import math
from collections.abc import Mapping

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.snapshot import INVALID, ChannelInfo, Snapshot, cause
from beamhelm.core.wiring import Wiring, split_element
from beamhelm.engine.guard.stop import Stop

STEADY_UPDATES = 20
"""A permit that updates this often before its first rest is a measurement, and must go on."""
RESTS = -1


def failure(condition: Condition, value: float, states: tuple[str, ...]) -> str:
    """How a readable value breaks the condition; empty if it does not."""
    shown = states[int(value)] if value in range(len(states)) else f"{value:g}"
    allowed = [one.casefold() if isinstance(one, str) else one for one in condition.allowed]
    if (
        (condition.min is not None and value < condition.min)
        or (condition.max is not None and value > condition.max)
        or (allowed and value not in allowed and shown.casefold() not in allowed)
    ):
        return f"reads {shown} and must be {condition.rule}"
    return ""


def text_failure(condition: Condition, text: str) -> str:
    """How a text that is no number breaks the condition. It meets no bound."""
    allowed = [one.strip().casefold() for one in condition.allowed if isinstance(one, str)]
    if text.casefold() in allowed and condition.min is None and condition.max is None:
        return ""
    return f"reads {text!r:.60} and must be {condition.rule}"


class Conditions(Checkpointed):
    checkpointed = ("held_s", "updates", "updated_s", "first_s")

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self.conditions = (*wiring.permits, *wiring.holds)
        self.failures = [""] * len(self.conditions)
        self._channels = [split_element(condition.pv)[0] for condition in self.conditions]
        self._permits = len(wiring.permits)
        self._rows = slice(wiring.permit_rows.start, wiring.hold_rows.stop)
        self._config = config
        self.held_s = -math.inf
        self.first_s = math.inf
        self.updates = [0] * len(self.conditions)
        self.updated_s = [math.inf] * len(self.conditions)
        """When each last updated, or else connected."""

    def observe(
        self, snapshot: Snapshot, advanced_s: Floats, channels: Mapping[str, ChannelInfo]
    ) -> None:
        rows, now_s = self._rows, snapshot.time_s
        self.first_s = min(self.first_s, now_s)
        columns = (snapshot.values[rows], snapshot.severities[rows], advanced_s[rows])
        readings = zip(*(column.tolist() for column in columns), strict=True)
        for i, (value, severity, updated_s) in enumerate(readings):
            info = channels.get(self._channels[i], ChannelInfo())
            if severity < INVALID and math.isnan(value) and info.text is not None:
                stale = self._staleness(i, updated_s == now_s, now_s, measures=False)
                self.failures[i] = text_failure(self.conditions[i], info.text) or stale
            elif severity >= INVALID or not math.isfinite(value):
                self.failures[i] = cause(severity)
                self.updates[i], self.updated_s[i] = 0, math.inf
            else:
                states = info.states
                stale = self._staleness(i, updated_s == now_s, now_s, measures=not states)
                self.failures[i] = failure(self.conditions[i], value, states) or stale
        if any(self.failures[self._permits :]):
            self.held_s = now_s

    def _staleness(self, i: int, updated: bool, now_s: float, measures: bool) -> str:
        self.updated_s[i] = now_s if updated else min(self.updated_s[i], now_s)
        age_s, own_s = now_s - self.updated_s[i], self.conditions[i].max_age_s
        max_age_s = own_s or self._config.max_age_s
        if RESTS < self.updates[i] < STEADY_UPDATES:
            self.updates[i] = RESTS if age_s > max_age_s else self.updates[i] + updated
        steady = measures and i < self._permits and self.updates[i] == STEADY_UPDATES
        stale = age_s > max_age_s and (own_s or steady)
        return f"has not updated for {max_age_s:g} s" if stale else ""

    def permit_stop(self) -> Stop | None:
        for condition, failed in zip(self.conditions[: self._permits], self.failures, strict=False):
            if failed:
                return Stop("tripped", f"permit {condition.pv} {failed}")
        return None

    def hold_stop(self, now_s: float) -> Stop | None:
        for i in range(self._permits, len(self.conditions)):
            if self.failures[i]:
                return Stop("held", f"hold {self.conditions[i].pv} {self.failures[i]}")
        if now_s - self.held_s < self._config.resume_delay_s:
            return Stop(
                "held", f"the hold is over; resuming after {self._config.resume_delay_s:g} s"
            )
        return None
