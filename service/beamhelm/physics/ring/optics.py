"""Linear motion around one closed orbit, coupling included."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from beamhelm.core.arrays import Floats, Ints

_POSITIONS, _ANGLES = [0, 2], [1, 3]
# Finite differences leave the eigenvalues of a stable ring this far from the unit circle.
_GROWTH_PER_TURN = 1e-4


@dataclass(frozen=True)
class Optics:
    points: Floats
    """(x, px, y, py) on the closed orbit at each observation point; the last is the ring's end."""
    maps: Floats
    """The 4×4 transfer matrix from the ring's start to each point."""
    bpms: Ints
    correctors: Ints
    """Which of the points they are."""

    @property
    def stable(self) -> bool:
        return bool(np.abs(np.linalg.eigvals(self.maps[-1])).max() < 1 + _GROWTH_PER_TURN)

    @cached_property
    def newton(self) -> Floats:
        """Turns a turn's miss into the move of its starting point that closes it."""
        return np.linalg.inv(np.eye(4) - self.maps[-1]).astype(np.float64)

    @cached_property
    def response(self) -> Floats:
        return self.response_to(self.correctors)

    @cached_property
    def start_response(self) -> Floats:
        """How the correctors move the closed orbit at the ring's start."""
        return np.asarray(self.newton @ self.maps[-1] @ self._launch(self.correctors))

    def response_to(self, kickers: Ints) -> Floats:
        """The closed orbit at the BPMs for thin kicks at these points, in m/rad."""
        launch = self._launch(kickers)
        observe = self.maps[self.bpms][:, _POSITIONS].transpose(1, 0, 2).reshape(-1, 4)
        downstream = np.tile(self.bpms[:, None] > kickers, (2, 2))
        earlier_turns = observe @ (self.newton @ self.maps[-1] @ launch)
        return np.asarray(earlier_turns + downstream * (observe @ launch))

    def _launch(self, kickers: Ints) -> Floats:
        """Each unit kick, carried back to the ring's start."""
        backwards = np.linalg.inv(self.maps[kickers]).astype(np.float64)
        return backwards[:, :, _ANGLES].transpose(1, 2, 0).reshape(4, -1)


def positions(points: Floats) -> Floats:
    """Every x, then every y."""
    return points[:, _POSITIONS].T.ravel()
