"""Whether timestamps advance, timed on the local clock: an IOC's may be an hour off."""

import numpy as np

from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.snapshot import INVALID, Snapshot, Waveform


class Freshness(Checkpointed):
    checkpointed = ("stamps_s", "advanced_s", "waveform_stamps_s")

    def __init__(self, signals: int) -> None:
        self.stamps_s = np.full(signals, np.nan)
        self.advanced_s = np.full(signals, -np.inf)
        """When each timestamp was last seen to advance. The first one seen may be of any age."""
        self.waveform_stamps_s: dict[str, float] = {}

    def observe(self, snapshot: Snapshot) -> dict[str, Waveform]:
        """Returns the waveforms that are valid and new."""
        self.advanced_s[snapshot.stamps_s > self.stamps_s] = snapshot.time_s
        np.copyto(self.stamps_s, snapshot.stamps_s, where=snapshot.severities <= INVALID)
        new = {}
        for name, waveform in snapshot.waveforms.items():
            before_s = self.waveform_stamps_s.get(name, np.inf)
            if waveform.stamp_s > before_s and waveform.severity < INVALID:
                new[name] = waveform
            self.waveform_stamps_s[name] = waveform.stamp_s
        return new
