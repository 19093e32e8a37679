"""The low-rank model's image head: each projection is a mean image plus a few learned ones."""

from functools import cache, cached_property

import numpy as np

from beamhelm.core.arrays import Arrays, Floats, Ints
from beamhelm.core.beam import Shapes, overlap

COARSE = 32
"""The pixels along each side of the images that are compared on every pulse."""


@cache
def pooling(pixels: int, fewer: int = COARSE) -> Shapes:
    """The matrix [fewer, pixels] that rebins one side of a window. Callers share it."""
    return overlap(np.linspace(0, 1, pixels + 1), np.linspace(0, 1, fewer + 1))


class ShapeHead:
    """One projection at one place, from the last hidden layer of the shape tower.

    Only pixels that ever hold charge are stored. Components are bytes, in units of the square
    root of the mean, which spreads the rounding as shot noise is spread.
    """

    def __init__(self, arrays: Arrays, name: str, pixels: int) -> None:
        self._pixels = pixels
        self._support = np.unpackbits(arrays[f"{name}.support"], count=pixels**2).astype(bool)
        self._root = arrays[f"{name}.root"].astype(np.float32)
        self._bytes = arrays[f"{name}.components"]
        # The last row is the bias. The mean image comes first, and always has a weight of one.
        self._mix = np.pad(arrays[f"{name}.mix"].astype(np.float32), ((0, 0), (1, 0)))
        self._mix[-1, 0] = 1

    @cached_property
    def _basis(self) -> Shapes:
        basis: Shapes = np.vstack([self._root, self._bytes], dtype=np.float32) * self._root
        return basis

    @cached_property
    def _coarse_basis(self) -> tuple[Ints, Shapes]:
        """The coarse pixels that ever hold charge, and the basis on those."""
        pool = pooling(self._pixels)
        basis = (pool @ self._spread(self._basis) @ pool.T).reshape(-1, COARSE**2)
        support = np.flatnonzero(basis.any(axis=0))
        return support, basis.take(support, axis=1)

    @property
    def to_profile(self) -> Shapes:
        """The matrix from which `profiles` gives the distribution of the first coordinate."""
        matrix: Shapes = self._mix @ self._spread(self._basis).sum(axis=1)
        return matrix

    def image(self, hidden: Floats) -> Shapes:
        return self._spread(_nearest_density(_affine(hidden, self._mix) @ self._basis))

    def coarse(self, hidden: Floats) -> Shapes:
        support, basis = self._coarse_basis
        image = np.zeros((COARSE, COARSE), np.float32)
        image.put(support, _density(_affine(hidden, self._mix) @ basis))
        return image

    def _spread(self, stored: Shapes) -> Shapes:
        images = np.zeros((*stored.shape[:-1], self._pixels**2), np.float32)
        images[..., self._support] = stored
        return images.reshape(*stored.shape[:-1], self._pixels, self._pixels)


def profiles(hidden: Floats, matrices: Shapes) -> Shapes:
    """[..., head, bin], given several heads' `to_profile` as [row, head, bin]."""
    values = _affine(hidden, matrices.reshape(len(matrices), -1))
    return _density(values.reshape(*hidden.shape[:-1], *matrices.shape[1:]))


def _affine(hidden: Floats, matrix: Shapes) -> Shapes:
    values: Shapes = hidden.astype(np.float32, copy=False) @ matrix[:-1] + matrix[-1]
    return values


def _density(values: Shapes) -> Shapes:
    values = np.maximum(values, 0)
    density: Shapes = values / np.maximum(values.sum(axis=-1, keepdims=True), 1e-30)
    return density


def _nearest_density(values: Shapes) -> Shapes:
    """Lower all pixels until the positive ones sum to one.

    A few components ring around a thin beam. Clipping alone would keep the crests as a halo.
    """
    level = 0.0
    for _ in range(8):
        above = values[values > level]
        excess = float(above.sum()) - level * len(above) - 1
        if excess < 1e-3:
            break
        level += excess / len(above)
    return _density(values - np.float32(level))
