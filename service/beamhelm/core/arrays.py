"""Names for the NumPy arrays that cross module boundaries, and their one common measure."""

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
