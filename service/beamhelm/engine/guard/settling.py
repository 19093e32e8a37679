"""Lets through only readings that were taken after the supplies came to rest."""

import math
from collections.abc import Mapping

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import Snapshot, Waveform
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.stop import Stop

AWAITING = Stop("waiting", "waiting for readings taken since the last step")


class Settling(Checkpointed):
    checkpointed = ("rested_s", "used_s", "sent_wall_s", "resumed")

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self._wiring, self._settle_s = wiring, config.settle_s
        self.rested_s = math.inf
        """The first read that found the supplies at rest."""
        self.used_s = math.inf
        """Readings count if their timestamps advanced on a later read than this."""
        self.sent_wall_s: float | None = None
        """Set from a write until the next read."""
        self.resumed = True

    def interrupt(self, gap: bool) -> None:
        self.rested_s = self.used_s = math.inf
        self.sent_wall_s = None
        self.resumed |= gap

    def sent(self, snapshot: Snapshot) -> None:
        self.interrupt(gap=False)
        self.sent_wall_s = snapshot.wall_s

    def gate(
        self, snapshot: Snapshot, advanced_s: Floats, awaited: Mask, new: Mapping[str, Waveform]
    ) -> dict[str, Waveform] | Stop:
        """The waveforms to go on with, once every awaited sensor is fresh."""
        now_s = snapshot.time_s
        self.rested_s = min(self.rested_s, now_s)
        provable, self.sent_wall_s = self._stamps_prove_it(snapshot, awaited), None
        if provable:
            self.used_s = now_s
            return {}
        if math.isinf(self.used_s):
            if now_s >= self.rested_s + self._settle_s:
                self.used_s = now_s
            return AWAITING
        if (advanced_s[self._wiring.sensor_rows][awaited] <= self.used_s).any():
            return AWAITING
        self.used_s = now_s
        return dict(new)

    def _stamps_prove_it(self, snapshot: Snapshot, awaited: Mask) -> bool:
        """Fast supplies need not cost a second tick, if the IOCs' clocks agree with ours."""
        if self.sent_wall_s is None or self._wiring.waveforms or not awaited.any():
            return False
        stamps_s, wiring = snapshot.stamps_s, self._wiring
        rested_s = max(stamps_s[wiring.setpoint_rows].max(), stamps_s[wiring.readback_rows].max())
        taken_s = stamps_s[wiring.sensor_rows][awaited]
        # A reading may be taken while the read is under way.
        latest_s = snapshot.wall_s + 0.1 * (snapshot.wall_s - self.sent_wall_s)
        return bool(
            self.sent_wall_s <= rested_s <= taken_s.min() - self._settle_s
            and taken_s.max() <= latest_s
        )
