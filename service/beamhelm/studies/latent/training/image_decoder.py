"""Trains `paper-cnn`'s convolutional decoder, on a few projections of a few beams at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import PAIRS, ZE, Shapes
from beamhelm.loops.latent.models.conv_layers import CODES, DENSE_GAIN, ImageDecoder, sketch_pixels
from beamhelm.loops.latent.models.model import Card
from beamhelm.loops.latent.models.shapes import pooling
from beamhelm.store.beams import BEAMS_PER_SHARD, BeamSet
from beamhelm.studies.latent.training.targets import pieces
from beamhelm.studies.training.epochs import Batch, Schedule, fit

_BEAMS_FOR_MODES = 1000
_PROJECTIONS_A_STEP, _BEAMS_A_STEP = 5, 8
_PHASE_SPACE_WEIGHT = 3.0
"""Trackers compare (z,E) with what is measured, so it gets more than its share of the steps."""
_EMPTY = 1e-4
"""The density that a pixel is given at least, over that of an even image."""


class Sketches:
    """The principal components of each projection's coarse image, and a decoder that starts there.

    A sketch is the square root of the density, over the peak of the mean one.
    """

    def __init__(self, beams: BeamSet, rows: range) -> None:
        self.beams, self.rows = beams, rows
        self._pool = pooling(beams.pixels, sketch_pixels(beams.pixels))
        first, total, sample = rows[:_BEAMS_FOR_MODES], np.zeros(()), []
        for piece in pieces(first, "Sampling"):
            shapes = beams.shapes(piece)
            total = total + shapes.sum(axis=0)
            sample.append(self._roots(shapes))
        roots = np.concatenate(sample, axis=1)
        self._mean = roots.mean(axis=1, keepdims=True)
        self._peak = self._mean.max(axis=2, keepdims=True) + 1e-9
        roots -= self._mean
        roots /= self._peak
        _, values, modes = torch.svd_lowrank(torch.from_numpy(roots), CODES + 8, niter=3)
        self._modes = functional.pad(modes, (0, CODES))[..., :CODES].numpy()
        change = (
            np.linalg.norm(values.numpy()[:, :CODES] * self._peak[:, 0], axis=1) / len(first) ** 0.5
        )
        self.difficulty: Floats = np.sqrt(change + 1e-6)
        """By projection: grows with how much it changes from beam to beam."""
        # Codes have unit rms overall. Those of a projection that hardly changes stay smaller.
        self._unit = self.difficulty[:, None, None] / self._peak
        self._unit *= (np.mean(change) / CODES) ** 0.5 + 1e-9
        self.decoder = self._starting_decoder(total.reshape(len(roots), *total.shape[-2:]))

    def codes(self, shapes: Shapes) -> Shapes:
        """From [beam, place, pair, row, column] to [beam, projection × code]."""
        codes = (self._roots(shapes) - self._mean) / self._peak @ self._modes / self._unit
        return np.asarray(codes.swapaxes(0, 1).reshape(len(shapes), -1), np.float32)

    def _roots(self, shapes: Shapes) -> Shapes:
        """[projection, beam, pixel]"""
        coarse = self._pool @ (shapes @ self._pool.T)
        return np.sqrt(coarse).reshape(len(shapes), -1, len(self._pool) ** 2).swapaxes(0, 1)

    def _starting_decoder(self, totals: Floats) -> ImageDecoder:
        decoder, side = ImageDecoder(len(totals), self.beams.pixels), len(self._pool)
        roots = torch.from_numpy(self._mean / self._peak).reshape(-1, 1, side, side)
        means = totals / (totals.mean(axis=(1, 2), keepdims=True) + 1e-30)
        with torch.no_grad():
            decoder.roots.copy_(roots[:, 0])
            decoder.log_means.copy_(torch.from_numpy(np.log(means + _EMPTY)))
            for index, modes in enumerate(self._modes * self._unit):
                decoder.dense[index].copy_(torch.from_numpy(modes.T) / DENSE_GAIN)
                decoder.maps[index][:4] = functional.pixel_unshuffle(roots[index], 2)
        return decoder


@dataclass(frozen=True)
class _Rounds:
    """Each epoch reads one run of neighbouring beams, and draws as many images as it holds."""

    sketches: Sketches
    codes: Shapes
    """[beam, projection, code]"""

    @property
    def beams(self) -> int:
        return min(BEAMS_PER_SHARD, len(self.codes))

    def __len__(self) -> int:
        return math.ceil(self.beams * len(self.codes[0]) / _PROJECTIONS_A_STEP / _BEAMS_A_STEP)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        start = self.beams * int(rng.integers(len(self.codes) // self.beams))
        shapes = self.sketches.beams.shapes(self.sketches.rows[start : start + self.beams])
        shapes = shapes.reshape(self.beams, self.codes.shape[1], -1)
        odds = self.sketches.difficulty.astype(np.float64)
        odds[ZE :: len(PAIRS)] *= _PHASE_SPACE_WEIGHT
        for _ in range(len(self)):
            which = rng.choice(len(odds), _PROJECTIONS_A_STEP, replace=False, p=odds / odds.sum())
            beams = rng.random((len(which), self.beams)).argsort()[:, :_BEAMS_A_STEP]
            yield which, self.codes[start + beams, which[:, None]], shapes[beams, which[:, None]]


def train_decoder(
    sketches: Sketches, codes: Floats, card: Card, checkpoint: Path, fingerprint: str
) -> None:
    """`codes` are those that the trained towers give for the training beams."""
    decoder = sketches.decoder
    rounds = _Rounds(sketches, codes.astype(np.float32).reshape(len(codes), -1, CODES))
    count = math.ceil((card.image_epochs or 0) * len(codes) / rounds.beams)
    gpu = torch.cuda.is_available()
    # Where bfloat16 is only emulated, it is slower than single precision.
    halved = torch.cuda.is_bf16_supported(False) if gpu else torch.cpu._is_avx512_bf16_supported()

    def loss(which: Tensor, inputs: Tensor, truth: Tensor) -> Tensor:
        """The cross-entropy, which is the likelihood of the particles that made each image."""
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=halved):
            logs: Tensor = decoder(which.tolist(), inputs)
        return -torch.dot(logs.flatten(), truth.flatten()) / logs.shape[:2].numel()

    fit(
        decoder,
        loss,
        rounds,
        Schedule(count, 3e-3, cosine=True, seed=card.seed),
        checkpoint=checkpoint,
        fingerprint=fingerprint,
        description="Training the decoder",
    )
