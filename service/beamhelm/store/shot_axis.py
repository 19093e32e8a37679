"""Notices an array whose shots are on the other axis, which its shape alone cannot show."""

import math
from collections.abc import Callable

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.store.containers import Stack

_SAMPLED_PIXELS = 2**25
_LEAST_SAMPLES = 16


def check_shot_axis(stack: Stack) -> None:
    """A beam is a peak along both sides of an image, and is there from shot to shot. Raises
    ValueError if it is instead a peak along the shots, and fills one side of the image."""
    if not stack.usual_axis:
        return
    samples = min(max(_SAMPLED_PIXELS // math.prod(stack.shape), _LEAST_SAMPLES), stack.count, 512)
    shots, rows, columns = np.zeros(samples), np.zeros(stack.shape[0]), np.zeros(stack.shape[1])
    with np.errstate(all="ignore"):
        for at, shot in enumerate(np.linspace(0, stack.count - 1, samples).astype(int).tolist()):
            frame = stack.read(shot)
            by_row = frame.sum(axis=1, dtype=float)
            shots[at] = by_row.sum()
            rows += by_row
            columns += frame.sum(axis=0, dtype=float)
        misread = _has_peak(shots, max) and _has_peak(rows, min) != _has_peak(columns, min)
    if misread:
        raise ValueError(
            f"read as {stack.count} shots of {stack.shape[1]} columns by {stack.shape[0]} rows, "
            "the beam is a peak along the shots, so they seem to be on the other axis; save it "
            f"with the shots on the {stack.usual_axis} axis, or as one image for each shot"
        )


def _has_peak(profile: Floats, end: Callable[[float, float], float]) -> bool:
    """Whether it rises well above its scatter, from its higher or its lower `end`."""
    height = profile.max() - end(profile[0], profile[-1])
    return bool(height > 6 * rms(np.diff(profile)))
