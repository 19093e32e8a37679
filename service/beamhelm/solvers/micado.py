"""MICADO (Autin and Marti, 1973): choose, one by one, the actuators that help most."""

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.solvers.inverse import Factors

INDEPENDENT = 1e-6
"""An actuator is passed over when those chosen leave less than this share of its effect."""


def choose(
    factors: Factors, amplitudes: Floats, least: Floats, most: Floats, groups: Ints, per_group: int
) -> Mask:
    """The chosen actuators. Each is ranked by what it can do inside its limits, once those before
    it have acted."""
    indices = np.flatnonzero(factors.free)
    least, most = least[indices] / factors.scales, most[indices] / factors.scales
    gram = factors.gram[np.ix_(indices, indices)] * np.outer(factors.scales, factors.scales)
    pull = -factors.vectors @ (factors.values * amplitudes)
    floor = INDEPENDENT * np.diag(gram)
    chosen = np.zeros(len(factors.free), bool)
    while True:
        taken = np.bincount(groups[chosen], minlength=groups.max() + 1)
        eligible = (taken[groups[indices]] < per_group) & (np.diag(gram) > floor)
        curvature = np.where(eligible, np.diag(gram), 1.0)
        step = np.clip(pull / curvature, least, most)
        benefit = np.where(eligible, step * (2 * pull - step * curvature), 0.0)
        if not benefit.max(initial=0.0) > 0:
            return chosen
        best = benefit.argmax()
        chosen[indices[best]] = True
        column = gram[best].copy()
        pull = pull - column * step[best]
        gram -= np.outer(column, column / column[best])
