"""The latent-tuning paper's model: a convolutional encoder and decoder. It needs torch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from beamhelm.core.arrays import Arrays, Floats, Ints
from beamhelm.core.beam import PAIRS, ZE, Shapes, overlap
from beamhelm.loops.latent.models.conv_layers import CODES, SPOT_PIXELS, ImageDecoder, SpotEncoder
from beamhelm.loops.latent.models.encoder import image_moments
from beamhelm.loops.latent.models.model import Card, LatentModel, Readout
from beamhelm.loops.latent.models.number_towers import NumberTowers, decoder_tower
from beamhelm.loops.latent.models.shapes import pooling
from beamhelm.loops.latent.models.tower import Tower

_SPOT_SIGMAS = 3.0


def varied_settings(card: Card, settings: Floats) -> Floats:
    """The inputs that varied in training, each with a range of ±1."""
    line = card.beamline
    scaled = (2 * settings - line.low - line.high) / (line.high - line.low)
    return scaled[..., np.isin(line.input_names, card.varied)]


def known_settings(card: Card, settings: Floats) -> Floats:
    """Those of `varied_settings` that the encoder is given as numbers."""
    known = [not one.in_image for one in card.beamline.inputs if one.name in card.varied]
    return varied_settings(card, settings)[..., np.array(known, bool)]


def centred_spots(images: Shapes) -> tuple[Floats, Shapes]:
    """Each image's centroids and sizes, and its spot on a window that follows those.

    The convolutions then need to learn only the pattern. They get the square root of the density,
    in which shot noise is even, less that of a Gaussian.
    """
    pixels, (centroid, size) = images.shape[-1], image_moments(images)
    edges = np.linspace(-1, 1, pixels + 1) * pixels / (pixels - 1)
    window = np.linspace(-_SPOT_SIGMAS, _SPOT_SIGMAS, SPOT_PIXELS + 1)
    rebin = overlap(edges, centroid[..., None] + size[..., None] * window)
    roots = np.sqrt(rebin[:, 1] @ images @ rebin[:, 0].swapaxes(-1, -2))
    bell = np.exp(-((window[1:] + window[:-1]) ** 2) / 16)
    spots = 2 * SPOT_PIXELS * (roots - np.outer(bell, bell) / (bell @ bell))
    return np.hstack([centroid, size]), spots[:, None].astype(np.float32)


class PaperCnnModel(LatentModel):
    """Convolutions at both ends, and between them dense towers like the low-rank model's."""

    def __init__(self, card: Card, network: Arrays, layers: Arrays, digest: str = "") -> None:
        super().__init__(card, network, digest)
        self._towers = NumberTowers(self.columns, network)
        self._offset, self._scale = network["feature_offset"], network["feature_scale"]
        self._typical = Tower.from_arrays(network, "typical")
        self._encoder = Tower.from_arrays(network, "encoder")
        self._centre, self._to_axes = network["centre"], np.linalg.inv(network["axes"])
        codes, count = decoder_tower(network, "shape"), self.columns.places * len(PAIRS)
        self._codes = [codes.only(CODES * one + np.arange(CODES)) for one in range(count)]
        with torch.device("meta"):
            self._spot, self._decoder = SpotEncoder(), ImageDecoder(count, self.pixels)
        both = nn.ModuleDict({"spot": self._spot, "decoder": self._decoder})
        weights = {name: torch.tensor(one, dtype=torch.float32) for name, one in layers.items()}
        try:
            both.load_state_dict(weights, assign=True)
        except RuntimeError as error:
            raise ValueError(error) from error
        both.requires_grad_(False)
        self._pool = pooling(self.pixels)

    def encode(self, settings: Floats, images: Shapes | None = None) -> Floats:
        known = known_settings(self.card, settings)
        count = known.shape[-1]
        known = (known - self._offset[:count]) / self._scale[:count]
        if images is None:
            shown = [self._typical(varied_settings(self.card, settings))]
        else:
            moments, spots = centred_spots(images)
            mine = slice(count, count + moments.shape[1])
            moments = (moments - self._offset[mine]) / self._scale[mine]
            shown = [moments, self._spot(torch.from_numpy(spots)).numpy()]
        features = np.concatenate([known, *shown], axis=-1)
        latent: Floats = (self._encoder(features) - self._centre) @ self._to_axes
        return latent

    def readout(self, rows: Ints) -> Readout:
        return self._towers.readout(rows)

    def shape(self, latent: Floats, place: int, pairs: Sequence[int] = range(len(PAIRS))) -> Shapes:
        # One at a time: torch rounds differently in a batch, and an image must not depend on that.
        return np.array([self._draw(latent[None], [(place, pair)])[0, 0] for pair in pairs])

    def coarse_phase_spaces(self, latent: Floats, places: Sequence[int]) -> Shapes:
        if not places:
            return super().coarse_phase_spaces(latent, places)
        distinct, order = np.unique(places, return_inverse=True)
        images = self._draw(latent[None], [(place, ZE) for place in distinct.tolist()])[:, 0]
        return (self._pool @ images @ self._pool.T)[order]

    def current_profiles(self, latents: Floats) -> Shapes:
        images = self._draw(latents, [(place, ZE) for place in range(self.columns.places)])
        profiles: Shapes = images.sum(axis=-2).swapaxes(0, 1)
        return profiles

    def _draw(self, latents: Floats, wanted: Sequence[tuple[int, int]]) -> Shapes:
        """Each place and pair of each latent, [projection, latent, row, column]."""
        projections = [place % self.columns.places * len(PAIRS) + pair for place, pair in wanted]
        hidden = self._codes[0].hidden(latents)
        codes = np.array([self._codes[one].outputs(latents, hidden) for one in projections])
        with torch.inference_mode():
            logs = self._decoder(projections, torch.from_numpy(codes).float())
            # Denormal numbers would slow down everything that follows.
            images: Shapes = logs.clamp(min=-40).exp().numpy()
        return images.reshape(*codes.shape[:2], self.pixels, self.pixels)
