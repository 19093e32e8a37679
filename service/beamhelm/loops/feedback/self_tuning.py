"""`gain = "auto"`: feeds a loop's readings to the modal gains, and says how far to trust them."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed, State
from beamhelm.core.snapshot import Readings
from beamhelm.solvers.inverse import Factors
from beamhelm.solvers.modal_gains import CAUTIOUS, ModalGains

LONE_SHARE = 0.5
"""A jump with more than this share of its sum of squares in one sensor may be that sensor's
fault."""
LONE_READINGS = 8
"""For how many readings the gains stay cautious after such a jump."""


class SelfTuning(Checkpointed):
    checkpointed = ("values", "setpoints", "target", "error", "wary")

    def __init__(self, planes: int, actuators: int) -> None:
        self.modal = ModalGains(planes, actuators)
        self._factors: Factors | None = None
        self.values = self.setpoints = self.target = self.error = np.zeros(0)
        """The singular values, setpoints, target and error at the last reading."""
        self.wary = 0

    def forget(self) -> None:
        """Starts the averages afresh. Call it for each reading that `follow` is not given."""
        self.values, self._factors = np.zeros(0), None

    def follow(
        self, factors: Factors, amplitudes: Floats, error: Floats, readings: Readings, linear: bool
    ) -> float:
        """Updates `modal.estimate`, and returns the share of it to correct now.

        Nothing is averaged while the machine is too far from its target to be `linear`.
        """
        pace, retargeted = CAUTIOUS, readings.target.tobytes() != self.target.tobytes()
        if retargeted:
            self.target = readings.target.copy()
        if factors is not self._factors and self._has_new_modes(factors):
            self.modal.reset(amplitudes)
        elif retargeted or not linear:
            self.modal.restart(amplitudes)
        else:
            step = readings.setpoints - self.setpoints
            pace = self.modal.update(amplitudes, factors.effect(step))
            if self.modal.jumps:
                squares = ((error - self.error - factors.matrix @ step) * factors.weights) ** 2
                if squares.max() > LONE_SHARE * squares.sum():
                    self.wary = LONE_READINGS
        self.setpoints = readings.setpoints.copy()
        self.error, self.wary = error, max(self.wary - 1, 0)
        return pace if readings.verified and not self.wary else CAUTIOUS

    def _has_new_modes(self, factors: Factors) -> bool:
        """Whether the singular values have changed. A replay factorises the same matrix anew."""
        before, self.values, self._factors = self.values, factors.values, factors
        self.modal.arrange(factors.groups, factors.acting)
        return before.shape != self.values.shape or not np.allclose(before, self.values, 0, 1e-7)

    def save(self) -> State:
        return super().save() | {"modal": self.modal.save()}

    def load(self, state: State) -> None:
        super().load(state)
        self.modal.load(state.get("modal", {}))
        self._factors = None
