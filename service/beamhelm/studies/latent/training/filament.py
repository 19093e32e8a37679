"""Trains `loops.latent.models.filament` by maximum likelihood, on points drawn from each (z,E)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import WINDOW_SIGMAS, ZE, Shapes, pixel_centres
from beamhelm.loops.latent.models.filament import (
    BLOB_NUMBERS,
    BLOBS,
    least_variance,
)
from beamhelm.store.beams import BeamSet
from beamhelm.studies.latent.training.network import TorchTower, batch_size
from beamhelm.studies.latent.training.targets import pieces
from beamhelm.studies.training.epochs import Batch, InMemory, Schedule, fit, seeded, to_arrays

_POINTS, _POINTS_PER_STEP = 512, 64
_HIDDEN = [256] * 3
_STEPS = np.array([0.1, 0.1, 0.05, 0.05, 0.5, 0.5])
"""What one unit of the tower's output adds to each of a blob's numbers."""
# A faint, even background takes the stray points, which would otherwise drag blobs off the beam.
_LOG_BACKGROUND = math.log(1e-3 * 2 * math.pi / (2 * WINDOW_SIGMAS) ** 2)
_BEAMS_TO_START = 2000


def draw_points(beams: BeamSet, rows: range) -> NDArray[Any]:
    """The pixels at equal steps of each (z,E)'s charge, by rising energy: [beam, place, point]."""
    shares = (np.arange(_POINTS) + 0.5) / _POINTS
    kind = np.min_scalar_type(beams.pixels**2)
    points = np.empty((len(rows), len(beams.beamline.places), _POINTS), kind)
    for piece in pieces(rows, "Drawing from (z,E)"):
        images = beams.shapes(piece, pairs=[ZE]).reshape(len(piece), points.shape[1], -1)
        for beam, place in np.ndindex(images.shape[:2]):
            (lit,) = images[beam, place].nonzero()
            below = images[beam, place, lit].cumsum()
            at = piece.start - rows.start + beam
            points[at, place] = lit[np.searchsorted(below, shares * below[-1])]
    return points


def train_filament(
    points: NDArray[Any], pixels: int, latents: Floats, epochs: int, seed: int, checkpoint: Path
) -> dict[str, NDArray[Any]]:
    batches = _Batches(
        InMemory([latents.astype(np.float32), points], batch_size(len(points))), pixels
    )
    first = slice(_BEAMS_TO_START)
    with seeded(seed):
        network = _Network(latents[first], _coordinates(points[first], pixels), pixels)
    fit(
        network,
        network.loss,
        batches,
        Schedule(epochs, 4e-3, weight_decay=0.01, cosine=True, seed=seed),
        checkpoint=checkpoint,
        fingerprint=f"{latents.shape} {points.sum()}",
        description="Sharpening (z,E)",
    )
    arrays = to_arrays(network)
    return {f"filament.{name.removeprefix('tower.')}": one for name, one in arrays.items()}


def _coordinates(points: NDArray[Any], pixels: int) -> Shapes:
    """[(z, E), ...], in rms sizes."""
    centres = pixel_centres(pixels).astype(np.float32)
    coordinates: Shapes = centres[np.array(np.divmod(points, pixels)[::-1])]
    return coordinates


@dataclass(frozen=True)
class _Batches:
    """Each step takes a few of each image's points, spread evenly over its charge."""

    beams: InMemory
    pixels: int

    def __len__(self) -> int:
        return len(self.beams)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        stride = _POINTS // _POINTS_PER_STEP
        for latents, points in self.beams.epoch(rng):
            some = np.asarray(points)[..., rng.integers(stride) :: stride]
            yield [latents, *_coordinates(some, self.pixels)]


class _Network(nn.Module):
    scale: Tensor
    offset: Tensor

    def __init__(self, latents: Floats, points: Shapes, pixels: int) -> None:
        """Each blob starts on an equal slice of the charge, as a linear function of the latent."""
        super().__init__()
        self._least = least_variance(pixels)
        slices = np.moveaxis(points, 0, 2).reshape(len(latents), -1, 2, BLOBS, _POINTS // BLOBS)
        lower, upper = (half.mean(axis=-1) for half in np.split(slices, 2, axis=-1))
        blobs = np.zeros((*slices.shape[:2], BLOB_NUMBERS, BLOBS))
        blobs[:, :, :2], blobs[:, :, 2:4], blobs[:, :, 4] = (lower + upper) / 2, upper - lower, -2
        scale = np.broadcast_to(_STEPS[:, None], blobs.shape[1:]).ravel()
        numbers = blobs.reshape(len(latents), -1)
        offset = numbers.mean(axis=0)
        self.tower = TorchTower([latents.shape[1], *_HIDDEN], len(scale))
        self.tower.start_from(np.linalg.lstsq(latents, (numbers - offset) / scale, 1e-2)[0])
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))

    def loss(self, latents: Tensor, z: Tensor, energy: Tensor) -> Tensor:
        """Expectation-maximisation's loss: it has the likelihood's gradient, and costs less."""
        slopes = self._log_densities(latents)
        with torch.no_grad():
            terms = torch.stack([z * z, energy * energy, z * energy, z, energy, z**0], dim=-2)
            background = torch.zeros_like(slopes[..., :1])
            background[..., -1, :] = _LOG_BACKGROUND
            shares = (torch.cat([slopes, background], dim=-1).mT @ terms).softmax(dim=-2)
            sums = (terms @ shares.mT)[..., :BLOBS]
        return -(slopes * sums).sum() / z.numel()

    def _log_densities(self, latents: Tensor) -> Tensor:
        """Each blob's, as slopes on z², E², zE, z, E and 1: [beam, place, slope, blob]."""
        numbers = self.tower(latents) * self.scale + self.offset
        blobs = numbers.reshape(len(latents), -1, BLOB_NUMBERS, BLOBS)
        z, e, along_z, along_e, log_width, log_charge = blobs.unbind(dim=2)
        across = torch.exp(2 * log_width) + self._least
        area = across * (across + along_z**2 + along_e**2)
        zz, ee = (across + along_e**2) / area, (across + along_z**2) / area
        ze = -along_z * along_e / area
        pull_z, pull_e = zz * z + ze * e, ze * z + ee * e
        level = log_charge.log_softmax(dim=-1) - (area.log() + pull_z * z + pull_e * e) / 2
        return torch.stack([-zz / 2, -ee / 2, -ze, pull_z, pull_e, level], dim=2)
