"""MICADO (Autin and Marti, 1973): choose, one by one, the correctors that help most."""

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.solvers.inverse import Factors

INDEPENDENT = 1e-6
"""A corrector is passed over when those chosen leave less than this share of its effect."""


def choose(
    factors: Factors, error: Floats, least: Floats, most: Floats, planes: Ints, per_plane: int
) -> Mask:
    """Each is ranked by what it can do inside its limits, once those before it have acted."""
    indices = np.flatnonzero(factors.free)
    least, most = least[indices] / factors.scales, most[indices] / factors.scales
    pull, gram = factors.pull(error), factors.gram.copy()
    floor = INDEPENDENT * np.diag(factors.gram)
    chosen = np.zeros(len(factors.free), bool)
    while True:
        taken = np.bincount(planes[chosen], minlength=planes.max() + 1)
        eligible = (taken[planes[indices]] < per_plane) & (np.diag(gram) > floor)
        curvature = np.where(eligible, np.diag(gram), 1.0)
        kick = np.clip(pull / curvature, least, most)
        benefit = np.where(eligible, kick * (2 * pull - kick * curvature), 0.0)
        if not benefit.max(initial=0.0) > 0:
            return chosen
        best = benefit.argmax()
        chosen[indices[best]] = True
        column = gram[best].copy()
        pull = pull - column * kick[best]
        gram -= np.outer(column, column / column[best])
