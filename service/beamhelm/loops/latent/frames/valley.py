"""Finds where a profile divides into two bunches."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats

LEAST_BUNCH = 0.05
"""The least share of the charge that counts as a bunch."""
_MOST_PLATEAU = 0.3
"""The most charge that a valley's floor may hold, over the smaller bunch's. Two Gaussians never
have more. One bunch that is folded in z has, between its two horns."""
_SMOOTHING = np.array([0.25, 0.5, 0.25])


class Valley(NamedTuple):
    beyond: Floats
    """The share of each bin that lies past the cut: 0, a half, or 1."""
    height: float
    """The valley's height, over that of the lower peak."""
    size_errors: tuple[float, float]
    """How far each bunch's rms, before and past the cut, may be off for tails that cross it."""


def deepest_valley(share: Floats, highest: float) -> Valley | None:
    """`share` sums to one. None if no valley is as low as `highest`, or it is a plateau."""
    smooth, before = np.correlate(share, _SMOOTHING, "same"), share.cumsum()
    peaks = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    (between,) = ((before > LEAST_BUNCH) & (before < 1 - LEAST_BUNCH) & (peaks > 0)).nonzero()
    if not between.size:
        return None
    cut = between.item((smooth[between] / peaks[between]).argmin())
    lowest, peak = smooth.item(cut), peaks.item(cut)
    if lowest / peak > highest:
        return None
    walls = [0, *(smooth > 2 * lowest).nonzero()[0].tolist(), len(share)]
    left, right = walls[max(bisect_left(walls, cut) - 1, 0)], walls[bisect_right(walls, cut)]
    first_share = before.item(cut)
    if share[left + 1 : right].sum() > _MOST_PLATEAU * min(first_share, 1 - first_share):
        return None
    first_share -= share.item(cut) / 2
    if not 0 < first_share < 1:
        return None
    # The lowest bin is also the one that noise has lowered most.
    reach = 1 + len(between) // 20
    near = smooth[max(cut - reach, 0) : cut + reach + 1].tolist()
    floor = max(sum(near) / len(near), 0.0)
    offset = np.arange(-cut, len(share) - cut, dtype=np.float64)
    errors = (
        _size_error(share[:cut], offset[:cut], first_share, floor),
        _size_error(share[cut:], offset[cut:], 1 - first_share, floor),
    )
    return Valley(np.heaviside(offset, 0.5), floor / peak, errors)


def _size_error(share: Floats, offset: Floats, total: float, floor: float) -> float:
    """Of one bunch's rms. `offset` counts bins from the cut."""
    distance = abs(float(share.dot(offset))) / total
    variance = max(float(share.dot(offset * offset)) / total - distance**2, 1 / 12)
    # A tail at the floor's height runs on for about a fifth of the way again.
    return min(floor * distance**3 / (10 * total * variance), 1.0)
