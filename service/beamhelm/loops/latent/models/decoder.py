"""The trained decoder: from a latent vector to the beam at every place."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from beamhelm.core.arrays import Arrays, Floats, Ints
from beamhelm.core.beam import PAIRS, ZE, Beamline, E, Shapes, Z
from beamhelm.loops.latent.models.columns import SIZE, Columns
from beamhelm.loops.latent.models.shapes import ShapeHead
from beamhelm.loops.latent.models.signature import with_signature
from beamhelm.loops.latent.models.tower import Tower


class Readout:
    """Some of the decoder's numbers, at the cost of only those."""

    def __init__(self, parts: list[tuple[Tower, Ints]]) -> None:
        """Each part is a tower, and where its outputs go."""
        self._towers = [tower for tower, _ in parts]
        self._order = np.argsort(np.concatenate([slots for _, slots in parts]))

    def __call__(self, latent: Floats) -> Floats:
        return self._gather(lambda tower: tower(latent))

    def linearise(self, latent: Floats) -> tuple[Floats, Floats]:
        """The numbers, and their Jacobian [number, latent]."""
        both = self._gather(lambda tower: tower.linearise(latent))
        return both[0], both[1:].T

    def _gather(self, run: Callable[[Tower], Floats]) -> Floats:
        return np.concatenate([run(tower) for tower in self._towers], axis=-1)[..., self._order]


class Decoder:
    """The latent has zero mean and unit covariance over the training beams: that is its prior.

    Its axes are ordered by how much they change what the TCAVs see.
    """

    def __init__(self, beamline: Beamline, pixels: int, network: Arrays, shapes: Arrays) -> None:
        self.beamline, self.pixels, self.columns = beamline, pixels, Columns(beamline)
        self._network, self._shapes = network, shapes
        self.examples: Floats = network["examples"].astype(np.float64)
        """The latents of a few thousand training beams."""
        self.size = self.examples.shape[1]

        def tower(name: str) -> Tower:
            return Tower.from_arrays(network, name).fed_by(network["axes"], network["centre"])

        transverse = np.tile(self.columns.transverse, self.columns.places)
        self._towers = [
            (tower(name).scaled(network["scale"][mine], network["offset"][mine]), mine)
            for name, mine in (("longitudinal", ~transverse), ("transverse", transverse))
        ]
        self.hidden = tower("shape").hidden
        """From a latent to what the heads take."""
        self._everything = self.readout(np.arange(len(transverse)))

    @property
    def errors(self) -> Floats:
        """The covariance of the numbers' errors, on a typical beam that was not trained on."""
        return self._network["errors"]

    @property
    def margins(self) -> Floats:
        """The error that each number stays within on nine such beams in ten."""
        return self._network["margins"]

    def readout(self, rows: Ints) -> Readout:
        """For rows as `Columns.at` gives them."""
        parts = []
        for tower, mine in self._towers:
            slots = np.flatnonzero(mine[rows])
            if len(slots):
                parts.append((tower.only(np.cumsum(mine)[rows[slots]] - 1), slots))
        return Readout(parts)

    def numbers(self, latent: Floats) -> Floats:
        """[..., place, column]"""
        return self._everything(latent).reshape(*latent.shape[:-1], self.columns.places, -1)

    def moments(self, latent: Floats) -> tuple[Floats, Floats, Floats]:
        """Centroids and sizes [..., place, coordinate], and scalars [..., place, scalar]."""
        return self.columns.decode(self.numbers(latent))

    def shape(self, latent: Floats, place: int, pairs: Sequence[int] = range(len(PAIRS))) -> Shapes:
        """A place's projections on their standard windows, [pair, row, column]."""
        hidden = self.hidden(latent)
        images = np.array([self.heads[place][pair].image(hidden) for pair in pairs])
        if ZE in pairs:
            # The tower knows the signature far better than the image head does.
            components, at = self.numbers(latent)[place, self.columns.signature], pairs.index(ZE)
            images[at] = with_signature(images[at], components)
        return images

    def shapes(self, latent: Floats) -> Shapes:
        """[place, pair, row, column]"""
        return np.array([self.shape(latent, place) for place in range(self.columns.places)])

    @cached_property
    def heads(self) -> list[list[ShapeHead]]:
        """By place and pair."""
        return [
            [ShapeHead(self._shapes, f"{place}.{pair}", self.pixels) for pair in range(len(PAIRS))]
            for place in range(self.columns.places)
        ]

    @cached_property
    def phase_spaces(self) -> list[ShapeHead]:
        """The (z,E) head of each place."""
        return [heads[ZE] for heads in self.heads]

    @cached_property
    def example_numbers(self) -> Floats:
        """[example, row]"""
        return self._everything(self.examples)

    @cached_property
    def spread(self) -> Floats:
        """The rms of each number over the training beams, by row."""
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
