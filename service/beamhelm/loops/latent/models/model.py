"""What every latent model provides. Trackers, publishers and studies use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
from pydantic import BaseModel, PositiveInt

from beamhelm.core.arrays import Arrays, Floats, Ints
from beamhelm.core.beam import PAIRS, ZE, Beamline, E, Shapes, Z
from beamhelm.loops.latent.models.columns import SIZE, Columns
from beamhelm.loops.latent.models.input_map import InputMap
from beamhelm.loops.latent.models.shapes import pooling


class Card(BaseModel):
    """What a bundle says of itself."""

    architecture: str = "low-rank"
    beamline: Beamline
    source: str | None
    """The linac that simulates it; None for imported beams."""
    varied: list[str]
    """The inputs that varied in training."""
    pixels: PositiveInt
    data: str = ""
    """The fingerprint of the training set."""
    beams: int
    epochs: int
    image_epochs: float | None = None
    """Of a convolutional decoder."""
    seed: int
    test: dict[str, float] = {}
    """Median errors on beams that were not trained on, given their true inputs."""


class Readout(Protocol):
    """Some of a model's numbers, as a function of the latent vector."""

    def __call__(self, latent: Floats) -> Floats:
        """[..., number]"""

    def linearise(self, latent: Floats) -> tuple[Floats, Floats]:
        """The numbers at one latent, and their Jacobian [number, latent]."""


class LatentModel(ABC):
    """An encoder from settings to a latent vector, and a decoder from there to the beam.

    An implementation gives `encode`, `readout` and `shape`; the rest follows from those. Over the
    training beams the latent has zero mean and unit covariance. A model's numbers are laid out as
    `Columns` says, and a row is one column at one place.
    """

    def __init__(self, card: Card, statistics: Arrays, digest: str = "") -> None:
        """`statistics` holds `examples`, and once the model is tested, `errors` and `margins`."""
        self.card, self.digest, self._statistics = card, digest, statistics
        self.beamline, self.pixels = card.beamline, card.pixels
        self.columns = Columns(card.beamline)
        self.examples: Floats = statistics["examples"].astype(np.float64)
        """The latents of the first few thousand training beams."""
        self.size = self.examples.shape[1]

    @abstractmethod
    def encode(self, settings: Floats, images: Shapes | None = None) -> Floats:
        """The latents of settings [beam, input] and incoming images [beam, y, x].

        Without images, each beam has the image that its settings typically give.
        """

    @abstractmethod
    def readout(self, rows: Ints) -> Readout:
        """The function from a latent to these rows, which `Columns.at` gives."""

    @abstractmethod
    def shape(self, latent: Floats, place: int, pairs: Sequence[int] = range(len(PAIRS))) -> Shapes:
        """A place's projections on their standard windows, [pair, row, column]."""

    def coarse_phase_spaces(self, latent: Floats, places: Sequence[int]) -> Shapes:
        """(z,E) with `COARSE` pixels a side, [place, E, z]. A tracker calls this on every step."""
        pool = pooling(self.pixels)
        return np.array([pool @ self.shape(latent, at, [ZE])[0] @ pool.T for at in places])

    def current_profiles(self, latents: Floats) -> Shapes:
        """The share of the charge in each z bin of the standard window, [latent, place, bin]."""
        places = range(self.columns.places)
        return np.array(
            [[self.shape(one, place, [ZE])[0].sum(axis=0) for place in places] for one in latents]
        )

    @property
    def errors(self) -> Floats:
        """The covariance of the rows' errors, on a typical beam that was not trained on."""
        return self._statistics["errors"]

    @property
    def margins(self) -> Floats:
        """The error that each row stays within on nine such beams in ten."""
        return self._statistics["margins"]

    def numbers(self, latent: Floats) -> Floats:
        """[..., place, column]"""
        return self._every_row(latent).reshape(*latent.shape[:-1], self.columns.places, -1)

    def moments(self, latent: Floats) -> tuple[Floats, Floats, Floats]:
        """Centroids and sizes [..., place, coordinate], and scalars [..., place, scalar]."""
        return self.columns.decode(self.numbers(latent))

    def shapes(self, latent: Floats) -> Shapes:
        """[place, pair, row, column]"""
        return np.array([self.shape(latent, place) for place in range(self.columns.places)])

    def response(
        self, latent: Floats, keys: Sequence[str], inputs: Sequence[str]
    ) -> tuple[Floats, Floats]:
        """Quantities such as `IP:bunch_length` in SI, and their derivatives [key, input].

        Each derivative is for one of the input's own unit, with all other inputs held.
        """
        rows = self.columns.rows_of(keys)
        coded, jacobian = self.readout(rows).linearise(latent)
        logged = self.columns.logged[rows % self.columns.width]
        values = np.exp(coded, where=logged, out=coded.copy())
        slopes = jacobian @ self.inputs.directions(inputs)
        return values, np.where(logged, values, 1.0)[:, None] * slopes

    @cached_property
    def inputs(self) -> InputMap:
        return InputMap(self.beamline, self.card.varied, self.encode, self.examples)

    @cached_property
    def example_numbers(self) -> Floats:
        """[example, row]"""
        return self._every_row(self.examples)

    @cached_property
    def spread(self) -> Floats:
        """The rms of each row over the training beams."""
        spread: Floats = self.example_numbers.std(axis=0)
        return spread

    @cached_property
    def half_range(self) -> Floats:
        """How far the training beams reach along each latent axis."""
        reach: Floats = np.maximum(np.abs(self.examples).max(axis=0), 1.0)
        return reach

    @cached_property
    def visibility(self) -> Floats:
        """How much each direction changes (z,E): the mean of `J.T @ J` over training beams."""
        columns = self.columns
        seen = [E, SIZE + Z, SIZE + E, *range(columns.signature.start, columns.width)]
        rows = np.concatenate([columns.at(place, seen) for place in range(columns.places)])
        readout, scale = self.readout(rows), self.spread[rows, None] + 1e-2
        slopes = np.concatenate([readout.linearise(one)[1] / scale for one in self.examples[:64]])
        return slopes.T @ slopes / len(slopes)

    @cached_property
    def _every_row(self) -> Readout:
        return self.readout(np.arange(self.columns.places * self.columns.width))


def shared_readout(model: LatentModel, rows: Ints) -> Readout:
    """`model.readout`, for rows that are asked for on every pulse."""
    return _kept_readout(model, rows.tobytes())


@lru_cache(maxsize=32)
def _kept_readout(model: LatentModel, rows: bytes) -> Readout:
    return model.readout(np.frombuffer(rows, np.int64))
