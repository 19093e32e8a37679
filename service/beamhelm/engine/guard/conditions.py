"""Permits, which trip a loop, and holds, which pause it."""

import math
from collections.abc import Mapping

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.snapshot import INVALID, NO_ANSWER, ChannelInfo, Snapshot, cause
from beamhelm.core.wiring import Wiring, split_element
from beamhelm.engine.guard.stop import Stop

STEADY_UPDATES = 20
"""A permit that updates this many times before it first stands still is taken to be a measurement.
It then fails if it stops updating."""
RESTS = -1
NO_INFO = ChannelInfo()


def is_readable(value: float, severity: int, info: ChannelInfo) -> bool:
    is_text = math.isnan(value) and info.text is not None
    return severity < INVALID and (is_text or math.isfinite(value))


def failure(condition: Condition, value: float, severity: int, info: ChannelInfo) -> str:
    """How a reading breaks the condition; empty if it does not. A text meets no bound."""
    if not is_readable(value, severity, info):
        return cause(severity)
    label = info.text if math.isnan(value) else None
    if info.states and value in range(len(info.states)):
        label = info.states[int(value)]
    allowed = condition.allowed
    names = (one.strip().casefold() for one in allowed if isinstance(one, str))
    if (
        (condition.min is None or value >= condition.min)
        and (condition.max is None or value <= condition.max)
        and (not allowed or value in allowed or (label or f"{value:g}").casefold() in names)
    ):
        return ""
    shown = f"{label!r:.60}" if math.isnan(value) else label or f"{value:g}"
    return f"reads {shown} and must be {condition.rule}"


class Conditions(Checkpointed):
    """Checks each permit and hold on every snapshot."""

    checkpointed = ("held_s", "updates", "updated_s", "first_s")

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self.conditions = (*wiring.permits, *wiring.holds)
        self.failures = [""] * len(self.conditions)
        self._late = [False] * len(self.conditions)
        self._channels = [split_element(condition.pv)[0] for condition in self.conditions]
        self._permits = len(wiring.permits)
        self._rows = wiring.condition_rows
        self._config = config
        self.held_s = -math.inf
        self.first_s = math.inf
        self.updates = [0] * len(self.conditions)
        self.updated_s = [math.inf] * len(self.conditions)
        """When each PV last updated, or else when it began to answer."""
        self.handing_over = self.hand_late = self.hand_unreadable = False
        """Whether a hold with `hands_over` is active; has a late reply; is invalid or stale."""

    def observe(
        self, snapshot: Snapshot, advanced_s: Floats, channels: Mapping[str, ChannelInfo]
    ) -> None:
        rows, now_s = self._rows, snapshot.time_s
        self.first_s = min(self.first_s, now_s)
        self.handing_over = self.hand_late = self.hand_unreadable = False
        columns = (snapshot.values[rows], snapshot.severities[rows], advanced_s[rows])
        readings = zip(self.conditions, *(column.tolist() for column in columns), strict=True)
        for i, (condition, value, severity, updated_s) in enumerate(readings):
            info = channels.get(self._channels[i], NO_INFO)
            failed, late = failure(condition, value, severity, info), severity == NO_ANSWER
            stale, readable = "", is_readable(value, severity, info)
            if readable:
                measures = not (info.states or math.isnan(value))
                stale = self._staleness(i, updated_s == now_s, now_s, measures)
            else:
                self.updates[i], self.updated_s[i] = self.updates[i] if late else 0, math.inf
            self.failures[i], self._late[i] = failed or stale, late
            if condition.hands_over:
                self.handing_over |= bool(failed) and readable and not stale
                self.hand_late |= late
                self.hand_unreadable |= bool(stale) or not (readable or late)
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

    def permit_stop(self, late: bool | None = None) -> Stop | None:
        """The trip for the first failing permit. `late` selects those with, or without, a late
        reply."""
        for i in range(self._permits):
            if self.failures[i] and late in (None, self._late[i]):
                return Stop("tripped", f"permit {self.conditions[i].pv} {self.failures[i]}")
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
