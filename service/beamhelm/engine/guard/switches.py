"""The control system's own masks: each device's enable and status PVs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.snapshot import NO_ANSWER, ChannelInfo, Snapshot
from beamhelm.core.wiring import Actuator, Sensor, Wiring, split_element
from beamhelm.engine.guard.conditions import NO_INFO, failure


class Switches:
    """Which of some devices are switched off, or cannot be known to be on."""

    def __init__(self, wiring: Wiring, devices: Sequence[Sensor | Actuator]) -> None:
        self._switches = [(i, one) for i, device in enumerate(devices) for one in device.switches]
        self._rows = np.array([wiring.helper_row(one.pv) for _, one in self._switches], int)
        self._seen: object = None
        self.why: dict[int, str] = {}
        self.off: Mask = np.zeros(len(devices), bool)
        self.late: Mask = self.off
        """The devices that are off only because a reply is late."""

    def observe(self, snapshot: Snapshot, channels: Mapping[str, ChannelInfo]) -> None:
        if not self._switches:
            return
        values, severities = snapshot.values[self._rows], snapshot.severities[self._rows]
        if (seen := (values.tobytes(), severities.tobytes(), channels)) == self._seen:
            return
        self._seen, self.why = seen, {}
        self.off, answered = np.zeros((2, len(self.off)), bool)
        readings = zip(self._switches, values.tolist(), severities.tolist(), strict=True)
        for (i, switch), value, severity in readings:
            info = channels.get(split_element(switch.pv)[0], NO_INFO)
            if failed := failure(switch, value, severity, info):
                self.why[i], self.off[i] = f"is out, as {switch.pv} {failed}", True
                answered[i] |= severity != NO_ANSWER
        self.late = self.off & ~answered


class ActuatorSwitches(Checkpointed):
    """The actuators that their switches have taken out, until they are fit to join again."""

    checkpointed = ("out", "off_s")

    def __init__(self, wiring: Wiring, resume_delay_s: float) -> None:
        self._setpoint_rows, self._resume_delay_s = wiring.setpoint_rows, resume_delay_s
        self.switches = Switches(wiring, wiring.actuators)
        self.out: Mask = np.zeros(len(wiring.actuators), bool)
        self.off_s: Floats = np.full(len(wiring.actuators), -math.inf)

    def observe(
        self, snapshot: Snapshot, channels: Mapping[str, ChannelInfo], in_procedure: bool
    ) -> Mask:
        """Returns the actuators that have just been switched out."""
        self.switches.observe(snapshot, channels)
        # Where the setpoint is late too, or a procedure would trip, the whole loop pauses instead.
        pauses = (snapshot.severities[self._setpoint_rows] == NO_ANSWER) | in_procedure
        silent = self.switches.late & pauses
        off = self.switches.off & ~silent
        leaving: Mask = off & ~self.out
        self.out = self.out | off
        self.off_s = np.where(self.switches.off, snapshot.time_s, self.off_s)
        return leaving

    def returning(self, now_s: float, writing: bool) -> Mask:
        """The actuators that are switched on again. A writing loop first waits, as after a hold."""
        delay_s = self._resume_delay_s if writing else 0.0
        return self.out & ~self.switches.off & (now_s - self.off_s >= delay_s)

    def why(self) -> dict[int, str]:
        waiting = "is on again, and joins once its setpoint and readback are in order"
        return {i: self.switches.why.get(i, waiting) for i in self.out.nonzero()[0].tolist()}
