"""The faults that can be switched while the simulator runs. This imports little, for `--help`."""

from enum import StrEnum

PREFIX = "SIM:"
"""Every PV that the simulator names itself begins with this."""
FAULTS_PV = f"{PREFIX}FAULTS"


class Fault(StrEnum):
    BEAM_LOSS = "beam-loss"
    TOP_UP = "top-up"
    GAP_MOVE = "gap-move"
    FAST_FEEDBACK = "fast-feedback"
    DEAD_BPM = "dead-bpm"
    FROZEN_BPM = "frozen-bpm"
    OFFSET_BPM = "offset-bpm"
    STUCK_CORRECTOR = "stuck-corrector"
    REVERSED_CORRECTOR = "reversed-corrector"
    NO_BEAM = "no-beam"
    SATURATED = "saturated"
    OTHER_CROSSING = "other-crossing"
    PHASE_STEP = "phase-step"

    @property
    def pv(self) -> str:
        return f"{PREFIX}FAULT:{self.name}"

    @property
    def accepts(self) -> str:
        """What its PV takes."""
        if self in (Fault.BEAM_LOSS, Fault.TOP_UP, Fault.GAP_MOVE, Fault.FAST_FEEDBACK):
            return "`on`"
        kind = self.rpartition("-")[2]
        kinds = {"bpm": "BPMs", "corrector": "correctors", "step": "the linac's inputs"}
        return f"names of {kinds.get(kind, 'cameras')}"


OFF, ON = "off", "on"
