"""Watches the loop that gives this one its readings: an alarm pauses, and a long one trips."""

import math

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.bulletin import STATE, UpstreamState
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import Snapshot
from beamhelm.core.wiring import Upstream
from beamhelm.engine.guard.stop import Stop

_PROBLEMS = {
    UpstreamState.OK: "",
    UpstreamState.SILENT: "has no estimate yet",
    UpstreamState.ALARM: "is in alarm",
    UpstreamState.OTHER_MODEL: "runs another model than the configured one",
}


class UpstreamCheck(Checkpointed):
    checkpointed = ("problem", "first_alarm_s", "last_alarm_s")

    def __init__(self, upstream: Upstream, config: GuardConfig) -> None:
        self._name, self._config = upstream.loop, config
        self.numbers: Floats = np.zeros(len(upstream.signals))
        self.problem = ""
        self.first_alarm_s = self.last_alarm_s = -math.inf
        """An alarm that comes back within `resume_delay_s` counts as the same one."""

    def observe(self, snapshot: Snapshot) -> None:
        self.numbers, now_s = snapshot.values[-len(self.numbers) :], snapshot.time_s
        state = UpstreamState(int(self.numbers[STATE]))
        was_in_alarm = self.problem.endswith(_PROBLEMS[UpstreamState.ALARM])
        self.problem = _PROBLEMS[state] and f"loop {self._name} {_PROBLEMS[state]}"
        if state == UpstreamState.ALARM:
            if not was_in_alarm and now_s - self.last_alarm_s >= self._config.resume_delay_s:
                self.first_alarm_s = now_s
            self.last_alarm_s = now_s

    def stop(self, now_s: float) -> Stop | None:
        config = self._config
        if now_s == self.last_alarm_s and now_s - self.first_alarm_s > config.max_alarm_s:
            return Stop("tripped", f"{self.problem}, for over {config.max_alarm_s:g} s")
        if self.problem:
            return Stop("held", self.problem)
        if now_s - self.last_alarm_s < config.resume_delay_s:
            return Stop("held", f"the alarm is over; resuming after {config.resume_delay_s:g} s")
        return None
