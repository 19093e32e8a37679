"""What a seek loop minimises: a PV, its distance from a target, or a mismatch of images."""

import math
from typing import Protocol

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import overlap, window_edges
from beamhelm.core.snapshot import Readings

PHASE_SPACE = "phase_space"


class ShotCost(Protocol):
    def __call__(self, readings: Readings) -> float:
        """The cost of one shot; NaN if the readings do not give it."""


def value_cost(readings: Readings) -> float:
    value, target = float(readings.sensors[0]), readings.settings.get("target")
    return value if target is None else abs(value - float(target))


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
