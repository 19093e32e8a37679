"""Lets through only readings that were taken after the supplies came to rest."""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import Snapshot
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.on_change import OnChange
from beamhelm.engine.guard.stop import Stop

AWAITING = Stop("waiting", "waiting for readings taken since the last step")
NAME_AFTER_S = 1.0


class Settling(Checkpointed):
    checkpointed = ("rested_s", "used_s", "sent_wall_s", "resumed")

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self._wiring, self._settle_s = wiring, config.settle_s
        self.rested_s = math.inf
        """The time of the first read that found the supplies at rest."""
        self.used_s = math.inf
        """Readings count if their timestamps advanced on a later read than this."""
        self.sent_wall_s: float | None = None
        """The Unix time of the read behind the last write; None from the next read on."""
        self.resumed = True

    def interrupt(self, gap: bool) -> None:
        self.rested_s = self.used_s = math.inf
        self.sent_wall_s = None
        self.resumed |= gap

    def sent(self, snapshot: Snapshot) -> None:
        self.interrupt(gap=False)
        self.sent_wall_s = snapshot.wall_s

    def gate(
        self, snapshot: Snapshot, advanced_s: Floats, awaited: Mask, actuators: Mask
    ) -> Stop | None:
        """None once every awaited sensor has a fresh reading; until then, what is being waited
        for."""
        now_s = snapshot.time_s
        self.rested_s = min(self.rested_s, now_s)
        provable, self.sent_wall_s = self._stamps_prove_it(snapshot, awaited, actuators), None
        if not provable:
            if math.isinf(self.used_s):
                if now_s >= self.rested_s + self._settle_s:
                    self.used_s = now_s
                return AWAITING
            if np.count_nonzero(old := awaited & (advanced_s <= self.used_s)):
                return self._waiting_for(old, now_s)
        self.used_s = now_s
        return None

    def gate_on_change(self, now_s: float, on_change: OnChange, awaited: Mask) -> Stop | None:
        """As `gate`, for sensors that post only on change."""
        self.rested_s = min(self.rested_s, now_s)
        if np.count_nonzero(owing := on_change.owing(awaited)):
            return self._waiting_for(owing, now_s)
        ready_s = max(on_change.ready_s(self.rested_s), self.rested_s) + self._settle_s
        return AWAITING if now_s < ready_s else None

    def _waiting_for(self, sensors: Mask, now_s: float) -> Stop:
        if now_s - self.rested_s < NAME_AFTER_S:
            return AWAITING
        names = some(self._wiring.sensors[i].name for i in np.flatnonzero(sensors))
        return Stop("waiting", f"{AWAITING.reason}, from {names}")

    def _stamps_prove_it(self, snapshot: Snapshot, awaited: Mask, actuators: Mask) -> bool:
        """Whether timestamps show that the readings were taken after the supplies settled.

        That saves a tick with fast supplies, if the IOCs' clocks agree with ours.
        """
        if self.sent_wall_s is None or self._wiring.waveforms:
            return False
        stamps_s, wiring = snapshot.stamps_s, self._wiring
        supplies_s = np.maximum(stamps_s[wiring.setpoint_rows], stamps_s[wiring.readback_rows])
        rested_s = supplies_s[actuators].max(initial=-math.inf)
        taken_s = stamps_s[wiring.sensor_rows][awaited]
        # A reading may be taken while the read is under way.
        latest_s = snapshot.wall_s + 0.1 * (snapshot.wall_s - self.sent_wall_s)
        return bool(
            len(taken_s)
            and self.sent_wall_s <= rested_s <= taken_s.min() - self._settle_s
            and taken_s.max() <= latest_s
        )
