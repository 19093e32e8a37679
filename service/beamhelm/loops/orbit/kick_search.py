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
    products, squares = _products(twiss, bpms, orbit_m, PLANES.index(plane))
    kicks, whole = products / squares, orbit_m @ orbit_m
    # Below the floor, the subtraction leaves only rounding error.
    misfits = np.maximum(whole - kicks * products, 1e-13 * whole) / len(orbit_m)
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


def _products(twiss: Twiss, bpms: Point, orbit_m: Floats, plane: int) -> tuple[Floats, Floats]:
    """For a kick at each element: its response at the BPMs times the orbit, and times itself.

    On either side of the kick that response is a sum of a cosine, a sine and the dispersion.
    Running sums over the BPMs thus do the work of a matrix of BPMs by elements.
    """
    turn, kicked = twiss.turn_phase[plane], twiss.at(slice(None), plane)
    order = np.argsort(bpms.phase % turn)
    phases, root = bpms.phase[order] % turn, np.sqrt(bpms.beta_m[order])
    waves = [root * np.cos(phases), root * np.sin(phases), bpms.dispersion_m[order]]
    columns = np.column_stack([*waves, orbit_m[order]])
    sums = np.cumsum([np.zeros((4, 4)), *(columns[:, :, None] * columns[:, None])], axis=0)
    upstream = sums[np.searchsorted(phases, kicked.phase % turn)]
    size = np.sqrt(kicked.beta_m) / (2 * np.sin(turn / 2))
    momentum = -kicked.dispersion_m / (twiss.compaction * twiss.circumference_m)
    products, squares = np.zeros((2, len(size)))
    for side, shift in ((upstream, -turn / 2), (sums[-1] - upstream, turn / 2)):
        crest = kicked.phase % turn + shift
        mix = np.column_stack([size * np.cos(crest), size * np.sin(crest), momentum])
        products += np.einsum("ei,ei->e", mix, side[:, :3, 3])
        squares += np.einsum("ei,eij,ej->e", mix, side[:, :3, :3], mix)
    return products, squares
