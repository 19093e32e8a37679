"""An estimate's quantities as one array, which is quick to record and to send."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from beamhelm.core.arrays import Floats

Fields = tuple[Any, Any, Any, Any]
"""A `Quantity`'s value, low, high and label."""
Contents = Mapping[str, tuple[str, Sequence[int], int]]
"""Each quantity's label, its shape, and how many of value, low and high it has."""


class FlatQuantities:
    def __init__(self, quantities: Mapping[str, Fields]) -> None:
        self._contents: dict[str, Any] = {}
        self._vectors: dict[str, tuple[Any, Sequence[Any]]] = {}
        self.vector_sizes: dict[str, tuple[int, int]] = {}
        """Each vector's length, and its bytes with those of its limits."""
        contents, scalars = self._contents, list[Any]()
        for key, one in quantities.items():
            value, low, high, label = one
            count = 1 if low is None else 2 if high is None else 3
            if isinstance(value, float) or not (array := np.asarray(value)).ndim:
                contents[key] = label, (), count
                scalars += one[:count]
            else:
                if count > 1 and not np.shape(low) == np.shape(one[count - 1]) == array.shape:
                    raise ValueError(f"the limits of {key} do not have its shape")
                self._vectors[key] = (label, array.shape, count), one[:count]
                self.vector_sizes[key] = array.size, array.nbytes * count
        self._scalars = np.array(scalars, np.float64)

    def pack(self, without: Container[str] = ()) -> tuple[Contents, Floats]:
        """The scalars, and then all but these vectors."""
        contents, parts = self._contents.copy(), [self._scalars]
        for key, (entry, arrays) in self._vectors.items():
            if key not in without:
                contents[key] = entry
                parts += arrays
        return contents, np.concatenate(parts, None, dtype=np.float64)


def unpack(contents: Contents, numbers: Floats, *, lists: bool) -> Iterator[tuple[str, Fields]]:
    """Scalars become floats, and vectors arrays or lists."""
    listed, stop = numbers.tolist(), 0
    for key, (label, shape, count) in contents.items():
        start = stop
        if not shape:
            parts = listed[start : (stop := start + count)]
        elif lists and len(shape) == 1:
            parts = [listed[stop : (stop := stop + shape[0])] for _ in range(count)]
        else:
            own = numbers[start : (stop := start + count * math.prod(shape))].reshape(count, *shape)
            parts = own.tolist() if lists else list(own)
        parts += None, None
        yield key, (parts[0], parts[1], parts[2], label)
