"""The default latent model: dense towers give the numbers, and low-rank heads the images."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from beamhelm.core.arrays import Arrays, Floats, Ints
from beamhelm.core.beam import PAIRS, ZE, Shapes
from beamhelm.loops.latent.models.encoder import Encoder
from beamhelm.loops.latent.models.filament import FilamentHead
from beamhelm.loops.latent.models.model import Card, LatentModel, Readout
from beamhelm.loops.latent.models.number_towers import NumberTowers, decoder_tower
from beamhelm.loops.latent.models.shapes import ShapeHead, profiles
from beamhelm.loops.latent.models.signature import with_signature


class LowRankModel(LatentModel):
    """It runs in NumPy. Its latent axes are ordered by how much they change what the TCAVs see."""

    def __init__(self, card: Card, network: Arrays, shapes: Arrays, digest: str = "") -> None:
        super().__init__(card, network, digest)
        self._shapes, self._encoder = shapes, Encoder(card.beamline, network)
        self._towers = NumberTowers(self.columns, network)
        self.shape_features = decoder_tower(network, "shape").hidden.in_single_precision()
        """From latents to what the image heads take."""

    def encode(self, settings: Floats, images: Shapes | None = None) -> Floats:
        if images is None:
            return self._encoder.from_settings(settings)
        return self._encoder(settings, images)

    def readout(self, rows: Ints) -> Readout:
        return self._towers.readout(rows)

    def shape(self, latent: Floats, place: int, pairs: Sequence[int] = range(len(PAIRS))) -> Shapes:
        features = self.shape_features(latent)
        images = np.array([self._heads[place][pair].image(features) for pair in pairs])
        if ZE in pairs:
            # The image must agree with the signature, which is what trackers fit.
            components, at = self.numbers(latent)[place, self.columns.signature], pairs.index(ZE)
            image = self._filament.image(latent, place) if self._filament else images[at]
            images[at] = with_signature(image, components)
        return images

    def coarse_phase_spaces(self, latent: Floats, places: Sequence[int]) -> Shapes:
        features = self.shape_features(latent)
        return np.array([self._heads[place][ZE].coarse(features) for place in places])

    def current_profiles(self, latents: Floats) -> Shapes:
        return profiles(self.shape_features(latents), self._to_profiles)

    @cached_property
    def _to_profiles(self) -> Shapes:
        return np.stack([heads[ZE].to_profile for heads in self._heads], axis=1)

    @cached_property
    def _filament(self) -> FilamentHead | None:
        """Only a model whose linear head blurs (z,E) has one."""
        return FilamentHead(self._shapes, self.pixels) if "filament.scale" in self._shapes else None

    @cached_property
    def _heads(self) -> list[list[ShapeHead]]:
        """The image heads, by place and pair of coordinates."""
        return [
            [ShapeHead(self._shapes, f"{place}.{pair}", self.pixels) for pair in range(len(PAIRS))]
            for place in range(self.columns.places)
        ]
