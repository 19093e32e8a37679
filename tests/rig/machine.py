"""A machine in memory with the habits of real IOCs, each of which is off until it is asked for."""

import math
from collections import deque

import numpy as np

from beamhelm.core.snapshot import NO_ANSWER
from beamhelm.engine.memory import MemoryMachine


class RealisticMachine(MemoryMachine):
    """`sense` is given what the supplies put out, and the time, and gives the sensors."""

    def __init__(
        self,
        wiring,
        sense,
        rng,
        share=1.0,
        delay_ticks=0,
        readback_ticks=1,
        readback_noise=0.0,
        readback_step=0.0,
        dac_step=0.0,
        deadband=None,
    ):
        """Each tick, a supply closes `share` of its gap to the setpoint of `delay_ticks` ago.

        Each readback is scanned every `readback_ticks`, on its own phase. With a `deadband`, a
        sensor posts only when it has changed by more than that.
        """
        super().__init__(wiring, self._sense_outputs)
        self.wiring, self.sense, self.rng = wiring, sense, rng
        self.share, self.dac_step, self.deadband = share, dac_step, deadband
        self.readback_noise, self.readback_step = readback_noise, readback_step
        self.kicks, self.readbacks = self.setpoints.copy(), self.setpoints.copy()
        self.offsets = 0.0
        """A feed-forward's share of the outputs."""
        self.clamp = math.inf
        self.late = None
        """The rows that do not answer."""
        self.posted, self.posted_s = np.full((2, len(wiring.sensors)), np.nan)
        self._delayed = deque(maxlen=delay_ticks + 1)
        phases = rng.integers(readback_ticks, size=len(self.kicks))
        self._scans = deque(np.flatnonzero(phases == tick) for tick in range(readback_ticks))
        self._scanned_s = np.zeros(len(self.kicks))

    def _sense_outputs(self, setpoints, time_s):
        self._delayed.append(setpoints.copy())
        self.kicks += self.share * (self._delayed[0] + self.offsets - self.kicks)
        return self.sense(self.kicks, time_s), {}

    def read(self):
        snapshot, wiring = super().read(), self.wiring
        self._scans.rotate()
        due = self._scans[0]
        shown = self.kicks[due]
        if self.readback_noise:
            shown += self.rng.normal(0, self.readback_noise, len(due))
        self.readbacks[due], self._scanned_s[due] = rounded(shown, self.readback_step), self.time_s
        snapshot.values[wiring.readback_rows] = self.readbacks
        snapshot.stamps_s[wiring.readback_rows] = self._scanned_s
        if self.deadband is not None:
            values = snapshot.values[wiring.sensor_rows]
            posts = ~(np.abs(values - self.posted) <= self.deadband)
            self.posted[posts], self.posted_s[posts] = values[posts], self.time_s
            values[:], snapshot.stamps_s[wiring.sensor_rows] = self.posted, self.posted_s
        if self.late is not None:
            snapshot.values[self.late] = snapshot.stamps_s[self.late] = np.nan
            snapshot.severities[self.late] = NO_ANSWER
        return snapshot

    def write(self, approved):
        moved = list(approved.moved)
        self.setpoints = self.setpoints.copy()
        put = rounded(approved.setpoints[moved], self.dac_step)
        self.setpoints[moved] = np.minimum(put, self.clamp)


def rounded(values, step):
    return np.round(values / step) * step if step else values
