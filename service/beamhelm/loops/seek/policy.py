"""The seek loop's policy: bounded extremum seeking on real setpoints."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import overlap, window_edges
from beamhelm.core.proposal import Estimate, Proposal, Quantity
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Actuator
from beamhelm.solvers.extremum_seeking import Seeker

PHASE_SPACE = "phase_space"


class Cost(Protocol):
    def __call__(self, readings: Readings) -> float:
        """Of one shot; NaN if the readings do not give it."""


class ValueCost:
    def __init__(self, target: float | None) -> None:
        self._target = target

    def __call__(self, readings: Readings) -> float:
        value = float(readings.sensors[0])
        return value if self._target is None else abs(value - self._target)


class ImageCost:
    """The total variation between standardised shapes, plus the log ratios of the two rms sizes.

    Comparing pixels alone would give no slope wherever two thin filaments miss each other.
    """

    def __init__(self, density: Floats, pixel_z_m: float, pixel_energy_ev: float) -> None:
        """`density` is [E, z], with both axes ascending."""
        self._density = density / density.sum()
        self._moments = [_moments(self._density.sum(axis)) for axis in (0, 1)]
        self._sizes = np.array([rms for _, rms in self._moments]) * (pixel_z_m, pixel_energy_ev)
        self._shape = np.empty((0, 0))

    def __call__(self, readings: Readings) -> float:
        """The sensors are the bunch length and the energy spread."""
        tracked = readings.waveforms.get(PHASE_SPACE)
        side = math.isqrt(tracked.data.size) if tracked else 0
        if not (tracked and 0 < side**2 == tracked.data.size and (readings.sensors > 0).all()):
            return math.nan
        variation = np.abs(tracked.data.reshape(side, side) - self._standardised(side)).sum() / 2
        return float(variation + np.abs(np.log(readings.sensors / self._sizes)).sum())

    def _standardised(self, side: int) -> Floats:
        if len(self._shape) != side:
            to_z, to_energy = (
                overlap(np.arange(count + 1.0), window_edges(centre, rms, side))
                for count, (centre, rms) in zip(
                    self._density.shape[::-1], self._moments, strict=True
                )
            )
            self._shape = to_energy @ self._density @ to_z.T
        return self._shape


def _moments(profile: Floats) -> tuple[float, float]:
    """The centroid and rms, in pixels from the first edge, with each pixel evenly filled."""
    position = np.arange(profile.size) + 0.5
    centre = float(profile @ position)
    return centre, math.sqrt(profile @ (position - centre) ** 2 + 1 / 12)


class Seek:
    """Averages the cost over fresh shots, and then takes one step of the dither."""

    def __init__(self, knobs: Sequence[Actuator], seeker: Seeker, cost: Cost, average: int) -> None:
        self._middle = np.array([(knob.high + knob.low) / 2 for knob in knobs])
        self._half_range = np.array([(knob.high - knob.low) / 2 for knob in knobs])
        self._seeker, self._cost, self._average = seeker, cost, average
        self._costs: list[float] = []
        self._at: list[float] = []
        """The setpoints at which those costs were measured."""
        self._judged: list[float] = []
        """The last step's mean cost and its timestamp."""

    @property
    def largest_step(self) -> Floats:
        return np.asarray(self._seeker.largest_step * self._half_range)

    def centre(self) -> Floats | None:
        centre = self._seeker.centre
        return None if centre is None else self._middle + centre * self._half_range

    def propose(self, readings: Readings) -> Proposal:
        # A dither that has not been applied, or was interrupted, has no centre worth keeping.
        if readings.resumed or not readings.writing:
            self._seeker.restart()
        if readings.resumed or readings.setpoints.tolist() != self._at:
            self._costs, self._at = [], readings.setpoints.tolist()
        # The guard waits for fresh readings only from the sensors that are in use.
        cost = self._cost(readings) if readings.weights.all() else math.nan
        if not math.isfinite(cost):
            return Proposal(actor="seek", why="waiting for a valid cost")
        self._costs.append(cost)
        if len(self._costs) < self._average:
            why = f"averaging {self._average} shots"
            return Proposal(estimate=self._estimate(), actor="seek", why=why)
        mean, self._costs = sum(self._costs) / len(self._costs), []
        self._judged = [mean, float(readings.stamps_s.max())]
        position = self._seeker.step((readings.setpoints - self._middle) / self._half_range, mean)
        return Proposal(
            setpoints=(self._middle + position * self._half_range).clip(
                readings.low, readings.high
            ),
            estimate=self._estimate(),
            actor="seek",
            why=f"the cost is {mean:.4g}",
        )

    def _estimate(self) -> Estimate | None:
        if not self._judged:
            return None
        mean, stamp_s = self._judged
        return Estimate({"cost": Quantity(mean, label="measured")}, stamp_s)

    def save(self) -> State:
        return {
            "seeker": self._seeker.save(),
            "costs": list(self._costs),
            "at": self._at,
            "judged": self._judged,
        }

    def load(self, state: State) -> None:
        self._seeker.load(state["seeker"])
        self._costs, self._at, self._judged = list(state["costs"]), state["at"], state["judged"]
