"""Shows a loop the readings that it would have without a faster feedback beside it.

That feedback hides every disturbance, and every step of ours, in its own kicks. With their effect
taken out, our steps have the effect that the matrix predicts, and correcting what is then seen
takes those kicks over.
"""

from collections.abc import Mapping

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import INVALID, ChannelInfo, Snapshot, cause
from beamhelm.core.text import some
from beamhelm.core.wiring import FastFeedback, Wiring, split_element
from beamhelm.engine.guard.conditions import NO_INFO, failure, is_readable
from beamhelm.engine.guard.stop import Stop

MAX_LOAD = 0.5
"""Our steps may not push a fast corrector beyond this fraction of the way to its limit."""
AWAITING = Stop("waiting", "waiting for the fast feedback's kicks since the last step")


class FastKicks:
    """The fast feedback's kicks, and their effect on the readings. It has no state to save."""

    def __init__(self, wiring: Wiring, fast: FastFeedback, config: GuardConfig) -> None:
        self._fast, self._max_age_s = fast, config.max_age_s
        self._rows = np.array([wiring.helper_row(one.pv) for one in fast.correctors])
        self._flag_row = wiring.helper_row(fast.running.pv)
        self._inverse = np.linalg.pinv(fast.response, 1e-3)
        self._limits = np.array([max(-one.low, one.high) for one in fast.correctors])
        self.running = False
        self.kicks = np.zeros(len(self._rows))
        self.effect: Floats = np.zeros(len(fast.response))
        """What its kicks add to each reading. Once it stops, they count as part of the ring."""
        self.posted_s = -np.inf
        self.problem = ""

    def observe(
        self, snapshot: Snapshot, advanced_s: Floats, channels: Mapping[str, ChannelInfo]
    ) -> None:
        flag = self._fast.running
        info = channels.get(split_element(flag.pv)[0], NO_INFO)
        reading = float(snapshot.values[self._flag_row]), int(snapshot.severities[self._flag_row])
        self.running = not failure(flag, *reading, info)
        self.problem = "" if is_readable(*reading, info) else f"{flag.pv} {cause(reading[1])}"
        kicks, severities = snapshot.values[self._rows], snapshot.severities[self._rows]
        unreadable = (severities >= INVALID) | ~np.isfinite(kicks)
        # A kick at its limit may stop posting, so it is enough that most of them update.
        self.posted_s = np.sort(advanced_s[self._rows])[len(self._rows) // 2]
        if self.running and unreadable.any():
            correctors, faulty = self._fast.correctors, np.flatnonzero(unreadable)
            self.problem = some(f"{correctors[i].label} {cause(severities[i])}" for i in faulty)
        elif self.running and snapshot.time_s - self.posted_s > self._max_age_s:
            self.problem = "its kicks do not update"
        self.kicks = np.where(self.running & ~unreadable, kicks, 0.0)
        self.effect = self._fast.response @ self.kicks

    def hold_stop(self) -> Stop | None:
        return Stop("held", f"the fast feedback: {self.problem}") if self.problem else None

    def gate(self, rested_s: float) -> Stop | None:
        return AWAITING if self.running and self.posted_s <= rested_s else None

    def left_of(self, change: Floats) -> Floats:
        """The part of a change of the readings that it does not undo."""
        return change - self._fast.response @ (self._inverse @ change) if self.running else change

    def fight_stop(self, response: Floats | None, step: Floats) -> Stop | None:
        """Refuses a step that the fast feedback would spend much of its range to undo."""
        if response is None or not self.running:
            return None
        kicks = self.kicks - self._inverse @ (response @ step)
        loaded = np.flatnonzero(np.abs(kicks) > MAX_LOAD * self._limits)
        effect = self._fast.response @ kicks
        if not len(loaded) or effect @ effect <= self.effect @ self.effect:
            return None
        names = some(self._fast.correctors[i].name for i in loaded)
        return Stop(
            "held",
            f"the next step would load the fast feedback ({names}), which holds another orbit "
            "than our target; give the two the same one",
        )
