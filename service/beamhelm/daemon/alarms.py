"""The states in which a loop's feedback has ended although it has not tripped."""

import time

from beamhelm.core.status import AlarmCause, Event
from beamhelm.engine.loop import Loop

CRASHED = "the service died with the loop closed"
PAUSES = ("held", "refused", "waiting")


class Alarms:
    def __init__(self, loop: Loop, crash: Event | None) -> None:
        self._loop = loop
        self.crash = crash
        """The alarm about a crash with the loop closed. It stays until an operator sets a mode."""
        self._running_s = time.monotonic()

    def note_crash(self) -> None:
        self.crash = self._loop.note("error", CRASHED)

    def observe(self) -> None:
        """Call after each tick. Actuators may be handed to another feedback for any time."""
        loop = self._loop
        paused = loop.mode == "closed" and loop.last and loop.last.verdict in PAUSES
        if not paused or loop.guard.conditions.handing_over:
            self._running_s = time.monotonic()

    def current(self) -> tuple[AlarmCause, str]:
        """The cause of the alarm, and its text."""
        if self.crash:
            return "crashed", f"{CRASHED}; set a mode to clear this alarm"
        config = self._loop.config
        limit_s = max(config.pause_alarm_s, 3 * config.period_s)
        if self._loop.mode == "closed" and time.monotonic() - self._running_s > limit_s:
            return "paused", f"the loop has been paused for over {limit_s:g} s"
        return "", ""
