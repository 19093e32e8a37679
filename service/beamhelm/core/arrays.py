"""Names for the NumPy arrays that cross module boundaries, and their common measures."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Arrays = Mapping[str, NDArray[Any]]


def rms(values: Floats) -> float:
    return math.sqrt(values @ values / len(values))


def mean_and_spread(values: NDArray[Any], weights: Floats | None) -> tuple[float, float]:
    """The weighted mean, and the rms about it."""
    mean = float(np.average(values, weights=weights))
    return mean, float(np.average((values - mean) ** 2, weights=weights) ** 0.5)
