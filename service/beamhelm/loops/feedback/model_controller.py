"""Steps through a latent model: a share of the move that takes the estimate to its targets."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.bulletin import LATENT
from beamhelm.core.checkpointed import Checkpointed, State
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings
from beamhelm.loops.feedback.slope_factors import SlopeFactors
from beamhelm.loops.latent.planner import TOLERANCE, Aim, Planner, Solution

PULL = 0.02
LEAST_GAIN = 0.3
"""At this gain a loop adds 8% to the rms of the jitter."""
JITTER_REACH = 2.5
"""An error far beyond this many rms of the jitter is real, and `auto` corrects it in full."""


class ModelController(Checkpointed):
    actor = "model"
    checkpointed = ("_values", "_setpoints")

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.slopes = SlopeFactors(len(planner.keys), len(planner.knobs))
        self.readings: Readings | None = None
        """The latest readings whose estimate is known to belong to their setpoints."""
        self._values: Floats | None = None
        self._setpoints = np.zeros(len(planner.knobs))

    def propose(self, readings: Readings) -> Proposal:
        self.readings = readings
        self._learn(readings)
        if not readings.weights.any():
            return Proposal(actor=self.actor, why="no target is being measured")
        fixed = readings.settings["gain"]
        solution = self._solve(readings, fixed if isinstance(fixed, float | int) else 1.0)
        correction = np.nan_to_num(solution.expected - readings.sensors) * (readings.weights > 0)
        gain = min(self._gain(readings, correction), solution.most_gain)
        allowed = np.maximum(TOLERANCE, 2 * self.slopes.jitter) * self.planner.scales
        missed = [self.planner.keys[at] for at in np.flatnonzero(solution.missed > allowed)]
        why = f"{', '.join(missed)} cannot be reached, since {solution.obstacle}" * bool(missed)
        return Proposal(
            readings.setpoints + gain * solution.move,
            readings.sensors + gain * correction,
            actor=self.actor,
            why=why,
            warnings=[why] if why else [],
        )

    def whole_move(self, readings: Readings) -> Proposal:
        return Proposal(readings.setpoints + self._solve(readings).move)

    def change(self, upstream: Floats, move: Floats) -> Floats:
        """The change that the model predicts of a move. The guard uses it, so it leaves out what
        was learned."""
        return self.planner.change(upstream[LATENT], move)

    def _solve(self, readings: Readings, gain: float = 0.0) -> Solution:
        # The guard's weights compare the quantities by their resolutions, and so by their scales.
        weights = readings.weights * self.planner.scales / self.planner.scales.min()
        here, unbounded = readings.setpoints, np.full(len(weights), np.inf)
        home = here if readings.origin is None else readings.origin
        aim = Aim(
            *(readings.target, weights, -unbounded, unbounded),
            *(readings.low - here, readings.high - here, np.nan_to_num(home - here), PULL),
        )
        latent = readings.upstream[LATENT]
        return self.planner.solve(latent, readings.sensors, aim, self.slopes.factors, gain)

    def _gain(self, readings: Readings, correction: Floats) -> float:
        if isinstance(gain := readings.settings["gain"], float | int):
            return gain
        size = np.abs(correction / self.planner.scales) / (self.slopes.jitter + 1e-9)
        return max(LEAST_GAIN, 1 - (JITTER_REACH / max(float(size.max()), JITTER_REACH)) ** 2)

    def _learn(self, readings: Readings) -> None:
        values = np.where(readings.weights > 0, readings.sensors, np.nan)
        if self._values is not None and not readings.resumed:
            move, scales = readings.setpoints - self._setpoints, self.planner.scales
            halfway = self.planner.slopes(readings.upstream[LATENT], -move / 2)
            self.slopes.learn(halfway * move / scales[:, None], (values - self._values) / scales)
        self._values, self._setpoints = values, readings.setpoints

    def save(self) -> State:
        return super().save() | self.slopes.save()

    def load(self, state: State) -> None:
        super().load(state)
        self.slopes.load(state)
