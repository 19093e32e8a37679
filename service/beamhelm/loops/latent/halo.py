"""What a faint halo may add to the length of one of two bunches."""

import math

from beamhelm.core.proposal import Quantity

HALO_SHARE = 0.02
"""The share of a bunch that may be spread as far as the whole beam is long. A camera's noise, and
the other bunch, hide that much."""


def with_halo(length: Quantity, whole_length_m: float) -> Quantity:
    """A bunch's rms length, with an interval that reaches high enough to allow for a halo.

    A short bunch beside a long one can owe a third of its rms to charge that no frame shows.
    """
    if length.high is None:
        return length
    value_m = float(length.value)
    added_m = math.sqrt(value_m**2 + HALO_SHARE * whole_length_m**2) - value_m
    above_m = math.hypot(length.high - value_m, added_m)
    return Quantity(length.value, length.low, value_m + above_m, length.label)
