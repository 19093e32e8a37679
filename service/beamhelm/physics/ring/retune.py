"""The same ring at another working point."""

from dataclasses import replace

import at
import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.ring.lattice import Ring

_PROBE = 1e-4
_TOLERANCE = 1e-4
_MAX_STEPS = 8


def retuned(ring: Ring, fractions: tuple[float, float]) -> Ring:
    """Reach these fractional tunes by scaling the focusing and the defocusing quadrupoles."""
    goal = np.floor(ring.tunes) + fractions
    # No stable path crosses a half-integer tune.
    if ((ring.tunes % 1 < 0.5) == (goal % 1 < 0.5)).all():
        slopes = [
            (_scaled(ring, 1 + _PROBE * knob).tunes - ring.tunes) / _PROBE for knob in np.eye(2)
        ]
        scales, moved = np.ones(2), ring
        for _ in range(_MAX_STEPS):
            miss = goal - moved.tunes
            if not np.isfinite(miss).all():
                break
            if np.abs(miss).max() < _TOLERANCE:
                return moved
            scales = scales + np.linalg.lstsq(np.transpose(slopes), miss)[0]
            moved = _scaled(ring, scales)
    raise BeamhelmError(f"{ring.name}: its quadrupoles cannot reach the tunes {goal.round(3)}")


def _scaled(ring: Ring, scales: Floats) -> Ring:
    lattice = ring.lattice.deepcopy()
    for element in lattice:
        if isinstance(element, at.Quadrupole):
            element.K *= scales[int(element.K < 0)]
    return replace(ring, lattice=lattice)
