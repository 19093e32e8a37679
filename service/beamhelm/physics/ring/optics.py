"""Linear motion around one closed orbit, with coupling, at a fixed RF frequency.

Coordinates are pyAT's: x, px, y, py, the momentum deviation and the extra path length. The RF
fixes the length of a turn, so a kick where there is dispersion also changes the beam's momentum.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from beamhelm.core.arrays import Floats, Ints

MOMENTUM, PATH = 4, 5
# A closed orbit sets the first five coordinates so that these five repeat after a turn.
_REPEATING = [0, 1, 2, 3, PATH]
# Finite differences leave the eigenvalues of a stable ring this far from the unit circle.
_GROWTH_PER_TURN = 1e-4


class Places(NamedTuple):
    """Where each of several devices is, and its plane: 0 for x, 1 for y."""

    indices: Ints
    planes: Ints

    @classmethod
    def in_planes(cls, horizontal: Ints, vertical: Ints) -> Self:
        planes = np.repeat([0, 1], [len(horizontal), len(vertical)])
        return cls(np.concatenate([horizontal, vertical]).astype(int), planes)

    def positions(self, points: Floats) -> Floats:
        """Each device's row of `points`, for the position in its own plane."""
        return points[self.indices, 2 * self.planes]


@dataclass(frozen=True)
class Optics:
    points: Floats
    """The closed orbit at each observation point. The last point is the ring's end."""
    maps: Floats
    """The 6×6 transfer matrix from the ring's start to each point."""
    bpms: Places
    correctors: Places
    """Which of the points they are."""

    @property
    def stable(self) -> bool:
        growth = np.abs(np.linalg.eigvals(self.maps[-1, :4, :4])).max()
        return bool(growth < 1 + _GROWTH_PER_TURN)

    @cached_property
    def newton(self) -> Floats:
        """From the change over one turn to the move of the starting point that closes the orbit."""
        newton = np.zeros((6, 6))
        newton[:PATH, _REPEATING] = np.linalg.inv((np.eye(6) - self.maps[-1])[_REPEATING, :PATH])
        return newton

    @cached_property
    def response(self) -> Floats:
        """BPMs by correctors, in m/rad."""
        return self._response(self.correctors)

    @cached_property
    def start_response(self) -> Floats:
        """How the correctors move the closed orbit at the ring's start."""
        return np.asarray(self.newton @ self.maps[-1] @ self._launch(self.correctors))

    @property
    def path_response(self) -> Floats:
        """The orbit at the BPMs for each metre by which a turn is made longer."""
        return np.asarray(self.bpms.positions(self.maps) @ -self.newton[:, PATH])

    @cached_property
    def dispersion(self) -> Floats:
        """The closed orbit at each point, for each unit of momentum deviation."""
        return np.asarray(self.maps @ self.newton[:, PATH] / self.newton[MOMENTUM, PATH])

    def betatron_response_to(self, points: Ints) -> Floats:
        """`response_to`, less the dispersive orbit of the change in momentum."""
        launch = self._launch(Places.in_planes(points, points))
        momentum = (self.newton @ self.maps[-1] @ launch)[MOMENTUM]
        dispersive = np.outer(self.bpms.positions(self.dispersion), momentum)
        return np.asarray(self.response_to(points) - dispersive)

    def response_to(self, points: Ints) -> Floats:
        """The orbit at the BPMs for a horizontal kick at each point, then a vertical, in m/rad."""
        return self._response(Places.in_planes(points, points))

    def _response(self, kickers: Places) -> Floats:
        launch, observe = self._launch(kickers), self.bpms.positions(self.maps)
        downstream = self.bpms.indices[:, None] > kickers.indices
        earlier_turns = observe @ (self.newton @ self.maps[-1] @ launch)
        return np.asarray(earlier_turns + downstream * (observe @ launch))

    def _launch(self, kickers: Places) -> Floats:
        """Each unit kick, carried back to the ring's start."""
        backwards = np.linalg.inv(self.maps[kickers.indices]).astype(np.float64)
        return backwards[np.arange(len(backwards)), :, 2 * kickers.planes + 1].T
