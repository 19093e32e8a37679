"""Finds where a profile divides into two bunches."""

from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats

LEAST_BUNCH = 0.05
"""The least share of the charge that counts as a bunch."""
_MOST_PLATEAU = 0.3
"""The most charge that a valley's floor may hold, over the smaller bunch's. Two Gaussians never
have more. One bunch that is folded in z has, between its two horns."""


class Valley(NamedTuple):
    beyond: Floats
    """The share of each bin that lies past the cut: 0, a half, or 1."""
    height: float
    """The valley's height, over that of the lower peak."""
    size_errors: tuple[float, float]
    """How far each bunch's rms, before and past the cut, may be off for tails that cross it."""


def deepest_valley(share: Floats, highest: float) -> Valley | None:
    """`share` sums to one. None if no valley is as low as `highest`, or it is a plateau."""
    smooth, before = np.convolve(share, [0.25, 0.5, 0.25], "same"), np.cumsum(share)
    peaks = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    between = np.flatnonzero((before > LEAST_BUNCH) & (before < 1 - LEAST_BUNCH) & (peaks > 0))
    heights = smooth[between] / peaks[between]
    if not between.size or heights.min() > highest:
        return None
    cut = between[np.argmin(heights)]
    offset = np.arange(len(share)) - cut
    beyond = np.clip(offset + 0.5, 0, 1)
    # The lowest bin is also the one that noise has lowered most.
    reach = 1 + len(between) // 20
    floor = max(float(smooth[max(cut - reach, 0) : cut + reach + 1].mean()), 0.0)
    walls = np.flatnonzero(smooth > 2 * smooth[cut])
    left, right = walls[walls < cut].max(initial=0), walls[walls > cut].min(initial=len(share))
    if share[left + 1 : right].sum() > _MOST_PLATEAU * min(before[cut], 1 - before[cut]):
        return None
    errors = []
    for part in (share * (1 - beyond), share * beyond):
        if (total := part.sum()) <= 0:
            return None
        distance = abs(part @ offset / total)
        variance = max(part @ offset**2 / total - distance**2, 1 / 12)
        # A tail at the floor's height runs on for about a fifth of the way again.
        errors.append(min(float(floor * distance**3 / (10 * total * variance)), 1.0))
    return Valley(beyond, floor / peaks[cut], (errors[0], errors[1]))
