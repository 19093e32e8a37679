"""A machine in memory, so that evaluation runs the service's own tick."""

from collections.abc import Callable, Mapping

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.snapshot import INVALID, NO_ALARM, ChannelInfo, Snapshot, Waveform
from beamhelm.core.tick import Approved
from beamhelm.core.wiring import ROW_GROUPS, Wiring

Sensed = tuple[Floats, Mapping[str, Waveform]]
"""The sensors in SI, NaN where one is invalid, and the waveforms."""


class MemoryMachine:
    """Supplies follow at once, and the clock moves one period with each read.

    `sense` is given the setpoints and the time, which is also every signal's timestamp.
    """

    def __init__(
        self, wiring: Wiring, sense: Callable[[Floats, float], Sensed], period_s: float = 0.1
    ) -> None:
        self._wiring, self._sense, self._period_s = wiring, sense, period_s
        self.time_s = 0.0
        self.setpoints = np.zeros(len(wiring.actuators))
        self.conditions = np.ones(len(wiring.permits) + len(wiring.holds))
        """What the permits, then the holds, read. `sense` may change them."""
        self.helpers = np.ones(len(wiring.groups["helpers"]))
        self.outputs: dict[str, Floats] = {}
        self._channels = dict.fromkeys(wiring.channels, ChannelInfo())

    def read(self) -> Snapshot:
        self.time_s += self._period_s
        sensors, waveforms = self._sense(self.setpoints, self.time_s)
        groups = {
            "setpoints": self.setpoints,
            "conditions": self.conditions,
            "readbacks": self.setpoints,
            "sensors": sensors,
            "helpers": self.helpers,
        }
        values = np.concatenate([groups[name] for name in ROW_GROUPS])
        severities = np.where(np.isnan(values), INVALID, NO_ALARM).astype(np.int8)
        stamps_s = np.full(len(values), self.time_s)
        return Snapshot(self.time_s, self.time_s, values, severities, stamps_s, waveforms)

    def write(self, approved: Approved) -> None:
        if approved.setpoints is not None:
            moved = list(approved.moved)
            self.setpoints = self.setpoints.astype(float)
            self.setpoints[moved] = approved.setpoints[moved]
        self.outputs.update(approved.outputs)

    def describe(self) -> Mapping[str, ChannelInfo]:
        return self._channels
