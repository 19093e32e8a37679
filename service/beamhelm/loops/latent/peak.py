"""The peak of a current profile, corrected for the instrument's blur and noise."""

import math
from functools import lru_cache
from statistics import median

import numpy as np

from beamhelm.core.arrays import Floats, Ints

_BROAD_SLICES = 12
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])


def peak_share(share: Floats, blur: float) -> tuple[float, float]:
    """The highest slice's share as it was before the blur (in slices), and its relative error.

    Noise raises a maximum, so a broad top is smoothed, as far as noise can account for the change.
    Blurring once more then shows what the blur has taken; for a Gaussian peak this is exact.
    """
    best, where, width, noise = share, int(share.argmax()), 0.0, 0.0
    highest = share.item(where)
    (top,) = (share[2:-2] > highest / 2).nonzero()
    if len(top) >= _BROAD_SLICES:
        # Fourth differences hold 70 times the noise's variance, and little of a broad peak.
        differences = np.abs(np.correlate(share, _FOURTH_DIFFERENCE)[top])
        noise = median(differences.tolist()) / (0.6745 * math.sqrt(70))
        for wider in (len(top) / 40, len(top) / 20, len(top) / 10):
            smooth = np.correlate(share, _gaussian(wider), "same")
            if smooth[summit := int(smooth.argmax())] < highest - 3.5 * noise:
                break
            best, where, width = smooth, summit, wider
    bell = _bell(np.arange(-where, len(best) - where), math.hypot(blur, width))
    seen, lower = best.item(where), float(bell.dot(best))
    ratio = seen / lower if 0 < lower < seen else 1.0
    gain = max(2 - ratio**2, 0.25) ** -0.5
    return seen * gain, math.hypot(gain - 1, noise / seen, 0.01)


@lru_cache(maxsize=1024)
def _gaussian(sigma: float) -> Floats:
    reach = math.ceil(4 * sigma)
    return _bell(np.arange(-reach, reach + 1), sigma)


def _bell(offsets: Ints, sigma: float) -> Floats:
    weights = np.exp(offsets * offsets * (-0.5 / sigma**2))
    bell: Floats = weights / weights.sum()
    return bell
