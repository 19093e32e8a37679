"""Tells two bunches apart among another code's particles."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from beamhelm.core.arrays import Floats, Mask

BUNCH_NAMES = ("drive", "witness")
"""The drive bunch is the one with more charge."""
_BINS = 96
_LEAST_SHARE = 0.03
# The current between two bunches falls below this share of the lower of their peaks.
_DEEPEST_JOIN = 0.25


def in_main_bunch(z_m: Floats, weights: Floats | None) -> Mask:
    """Which particles belong to the bunch with more charge: all, unless there are clearly two."""
    profile, edges = np.histogram(
        z_m, _BINS, tuple(np.quantile(z_m, [1e-3, 1 - 1e-3])), weights=weights
    )
    # Smoothing keeps the shot noise of few particles from passing for a gap.
    profile = gaussian_filter1d(profile / profile.sum(), max(1.0, 60 / len(z_m) ** 0.5))
    lower_peak = np.minimum(
        np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]
    )
    behind = np.cumsum(profile)
    depth = np.where(
        np.minimum(behind, 1 - behind) > _LEAST_SHARE, profile / (lower_peak + 1e-12), 1
    )
    gap = int(depth.argmin())
    if depth[gap] > _DEEPEST_JOIN:
        return np.ones(len(z_m), bool)
    ahead: Mask = z_m > (edges[gap] + edges[gap + 1]) / 2
    return ~ahead if behind[gap] > 0.5 else ahead
