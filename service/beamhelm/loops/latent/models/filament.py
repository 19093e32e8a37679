"""The low-rank model's sharp (z,E) image: a chain of Gaussian blobs that move with the latent.

A sum of fixed images blurs a thin beam that can lie in many places. Blobs follow it instead.
"""

import numpy as np

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.core.beam import WINDOW_SIGMAS, Shapes, pixel_centres
from beamhelm.loops.latent.models.tower import Tower

BLOBS = 32
BLOB_NUMBERS = 6
"""A centre (z, E), a vector along the blob (z, E), the log of its width, and the log of its charge.

Lengths are in rms sizes of the beam. The covariance is `outer(along, along) + width² I`.
"""
_THINNEST_PX = 0.4
_FAINTEST = 1e-4
"""Pixels below this share of the peak are empty."""


def least_variance(pixels: int) -> float:
    """It is added to each width², since a thinner blob would fall between the pixels' centres."""
    return (_THINNEST_PX * 2 * WINDOW_SIGMAS / pixels) ** 2


class FilamentHead:
    def __init__(self, arrays: Arrays, pixels: int) -> None:
        tower = Tower.from_arrays(arrays, "filament")
        tower = tower.scaled(arrays["filament.scale"], arrays["filament.offset"])
        by_place = np.arange(len(tower.bias)).reshape(-1, BLOB_NUMBERS * BLOBS)
        self._towers = [tower.only(outputs) for outputs in by_place]
        self._least, self._pixels = least_variance(pixels), pixels
        z, energy = (one.ravel() for one in np.meshgrid(*[pixel_centres(pixels)] * 2))
        self._terms = np.array([z * z, energy * energy, z * energy, z, energy, z**0], np.float32)

    def image(self, latent: Floats, place: int) -> Shapes:
        z, e, along_z, along_e, log_width, log_charge = self._towers[place](latent).reshape(
            BLOB_NUMBERS, BLOBS
        )
        # Far outside the training range a blob may be absurd, but it stays finite.
        across = np.exp(2 * log_width.clip(max=2)) + self._least
        area = across * (across + along_z**2 + along_e**2)
        zz, ee, ze = np.array([across + along_e**2, across + along_z**2, -along_z * along_e]) / area
        pull_z, pull_e = zz * z + ze * e, ze * z + ee * e
        level = log_charge - (np.log(area) + pull_z * z + pull_e * e) / 2
        slopes = np.array([-zz / 2, -ee / 2, -ze, pull_z, pull_e, level], np.float32)
        logs = slopes.T @ self._terms
        logs -= logs.max()
        density = np.exp(np.maximum(logs, -30, out=logs), out=logs).sum(axis=0)
        density[density < _FAINTEST * density.max()] = 0
        image: Shapes = (density / density.sum()).reshape(self._pixels, self._pixels)
        return image
