"""Sensors that post only when their value changes, so that an old timestamp proves nothing.

They count as alive if they post after each step that is large enough to show. A loop takes its
sensors to be of this kind when most stand still before they have been seen to update steadily.
"""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.engine.guard.conditions import STEADY_UPDATES

LONGEST_REST_S = 3.0
REVIVED_UPDATES = 600
"""After this many updates without a pause, the sensors count as updating by themselves again."""
VISIBLE = 20
"""A change that any sensor must post, in multiples of its resolution."""


class OnChange(Checkpointed):
    checkpointed = (
        *("active", "updates", "readable_s", "owed", "mute"),
        *("sent_s", "answered_s", "due_s", "asked"),
    )

    def __init__(self, config: GuardConfig, resolutions: Floats, max_age_s: float) -> None:
        self.rest_s = min(config.max_age_s, LONGEST_REST_S)
        self.visible, self._max_age_s = VISIBLE * resolutions, max_age_s
        self.active = False
        self.updates = 0
        """How many reads found an update while the loop was not writing, since they last stood
        still."""
        self.readable_s = math.inf
        self.owed = np.zeros(len(resolutions))
        """The change that our steps should have made to each sensor since it last posted."""
        self.mute = np.zeros(len(resolutions), bool)
        """The sensors that did not post after a visible step, and have not posted since."""
        self.sent_s = self.due_s = -math.inf
        self.answered_s = math.inf
        self.asked = 0
        """How many sensors must post after the last step."""

    @property
    def undecided(self) -> bool:
        """Whether readable sensors have neither updated nor yet been seen to rest."""
        return not self.active and not self.updates and math.isfinite(self.readable_s)

    def observe(self, now_s: float, advanced_s: Floats, usable: Mask, writing: bool) -> None:
        if not writing and (self.active or self.updates < STEADY_UPDATES):
            self._classify(now_s, advanced_s[usable])
        if not self.active:
            return
        posted = advanced_s == now_s
        self.owed = np.where(posted, 0.0, self.owed)
        if np.count_nonzero(posted & usable):
            self.answered_s = min(self.answered_s, now_s)
        owing = self.owing(usable)
        if 2 * np.count_nonzero(owing) < self.asked:
            # Most have answered, so the others are not merely slow.
            self.due_s = min(self.due_s, now_s + max(self.rest_s, 2 * (now_s - self.sent_s)))
        self.mute = (self.mute | (owing & (now_s > self.due_s))) & ~posted

    def _classify(self, now_s: float, advanced_s: Floats) -> None:
        self.readable_s = min(self.readable_s, now_s) if len(advanced_s) else math.inf
        resting = 2 * np.count_nonzero(advanced_s > now_s - self.rest_s) < len(advanced_s)
        if resting and now_s - self.readable_s >= self.rest_s:
            self.active, self.updates = True, 0
        elif not resting and np.count_nonzero(advanced_s == now_s):
            self.updates += 1
            self.active &= self.updates < REVIVED_UPDATES

    def owing(self, usable: Mask) -> Mask:
        return usable & ~self.mute & (np.abs(self.owed) > self.visible)

    def sent(self, now_s: float, predicted: Floats, usable: Mask) -> None:
        self.owed = self.owed + predicted
        self.sent_s, self.answered_s, self.due_s = now_s, math.inf, now_s + self._max_age_s
        self.asked = int(np.count_nonzero(self.owing(usable)))

    def ready_s(self, rested_s: float) -> float:
        """When the readings should show all of the last step.

        A first post may show only some of the puts, so the wait for it is repeated once. After a
        step that is too small to be posted, the wait is `rest_s`.
        """
        if math.isinf(self.sent_s):
            return -math.inf
        if math.isinf(self.answered_s):
            return max(self.sent_s + self.rest_s, rested_s)
        return max(self.answered_s, rested_s) + min(self.answered_s - self.sent_s, self.rest_s)
