"""Finds the single kick that best explains an orbit, by trying every element of the lattice."""

from dataclasses import dataclass

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.text import some
from beamhelm.loops.orbit.twiss import PLANES, Point, Twiss

MIN_BPMS = 4
CONVINCING = 0.8
"""The share of the orbit's variance that a kick must explain to be named as its cause."""
_EQUALLY_GOOD = 10.0
"""How much a fit's chi-square may exceed the best one's."""


@dataclass(frozen=True)
class Kick:
    plane: str
    element: str
    s_m: float
    kick_rad: float
    orbit_m: float
    left_m: float
    """The orbit's rms, and the rms that this kick leaves unexplained."""
    alternatives: list[str]
    """Magnets where a kick fits about as well."""

    def __str__(self) -> str:
        sizes = f"{1e6 * self.left_m:.1f} of {1e6 * self.orbit_m:.1f} um rms"
        if self.left_m**2 >= (1 - CONVINCING) * self.orbit_m**2:
            return f"in {self.plane}, no single kick explains the orbit (the best leaves {sizes})"
        others = f", and {some(self.alternatives)} would do as well" if self.alternatives else ""
        return (
            f"in {self.plane}, a kick of {1e6 * self.kick_rad:.3g} urad at {self.element} "
            f"(s = {self.s_m:.2f} m) leaves {sizes}{others}"
        )


def find_kick(twiss: Twiss, bpms: Point, orbit_m: Floats, plane: str) -> Kick:
    """A magnet is preferred to a drift that fits no better."""
    axis = PLANES.index(plane)
    orbits = twiss.response(bpms, twiss.at(slice(None), axis), axis)[0]
    kicks = orbit_m @ orbits / np.sum(orbits**2, axis=0)
    misfits = np.mean((orbit_m[:, None] - orbits * kicks) ** 2, axis=0)
    order = np.argsort(misfits)
    good = order[misfits[order] <= misfits.min() * (1 + _EQUALLY_GOOD / len(orbit_m))]
    best, *others = good[twiss.magnets[good]] if twiss.magnets[good].any() else good[:1]
    return Kick(
        plane,
        twiss.elements[best],
        float(twiss.s_m[best]),
        float(kicks[best]),
        rms(orbit_m),
        float(np.sqrt(misfits[best])),
        [twiss.elements[row] for row in others],
    )
