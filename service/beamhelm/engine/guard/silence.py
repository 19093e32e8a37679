"""Late replies pause a loop. Only a silence that lasts, or keeps coming back, trips it."""

import math

from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.engine.guard.stop import Stop

PAUSE_WINDOW_S = 60.0
RECOVERY_S = 1.0
"""An IOC that has just woken may not have processed its records yet."""


class Silence(Checkpointed):
    checkpointed = ("since_s", "last_s", "pauses_s")

    def __init__(self, config: GuardConfig) -> None:
        self._config = config
        self.since_s = math.inf
        self.last_s = -math.inf
        """The first and the latest read that went unanswered."""
        self.pauses_s: list[float] = []
        """When each recent pause of a writing loop began."""
        self.unanswered = ""
        """The PVs that did not answer the latest read, as text."""

    def observe(self, now_s: float, unanswered: str, writing: bool) -> Stop | None:
        self.unanswered, config = unanswered, self._config
        if not unanswered:
            self.since_s = math.inf
            return None
        if math.isinf(self.since_s) and writing:
            self.pauses_s = [*(t for t in self.pauses_s if now_s - t < PAUSE_WINDOW_S), now_s]
        self.since_s, self.last_s = min(self.since_s, now_s), now_s
        if now_s - self.since_s > config.max_silence_s:
            return Stop("tripped", f"{unanswered}, for over {config.max_silence_s:g} s")
        if writing and len(self.pauses_s) > config.max_pauses:
            count = len(self.pauses_s)
            return Stop("tripped", f"replies were late {count} times in a minute: {unanswered}")
        return Stop("held", unanswered)

    def recovering(self, now_s: float) -> bool:
        """Whether a reply was late just now, in a silence that is not yet too long."""
        overlong = now_s - self.since_s > self._config.max_silence_s
        return now_s - self.last_s < RECOVERY_S and not overlong
