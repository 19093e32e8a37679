"""The trained encoder: from the incoming (x,y) image and the machine's settings to a latent."""

import numpy as np

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.core.beam import Beamline, Shapes
from beamhelm.loops.latent.models.tower import Tower


def image_moments(images: Shapes) -> tuple[Floats, Floats]:
    """Centroids and rms sizes [beam, (x, y)]. The outermost pixels' centres are at ±1."""
    centres = np.linspace(-1, 1, images.shape[-1])
    profiles = np.stack([images.sum(axis=1), images.sum(axis=2)], axis=1)
    centroid = profiles @ centres
    return centroid, np.sqrt(np.maximum(profiles @ centres**2 - centroid**2, 0))


def input_features(beamline: Beamline, settings: Floats, images: Shapes, modes: Shapes) -> Floats:
    """The known settings, the images' centroids and sizes, and their weight in each mode."""
    known = settings[:, [not setting.in_image for setting in beamline.inputs]]
    return np.hstack([known, *image_moments(images), images.reshape(len(images), -1) @ modes.T])


class Encoder:
    def __init__(self, beamline: Beamline, network: Arrays) -> None:
        self._beamline = beamline
        self._modes = network["image_modes"]
        self._offset, self._scale = network["feature_offset"], network["feature_scale"]
        self._typical, self._centre = network["typical_features"], network["centre"]
        self._tower = Tower.from_arrays(network, "encoder")
        self._to_axes = np.linalg.inv(network["axes"])

    def __call__(self, settings: Floats, images: Shapes) -> Floats:
        """The latents of many beams. Settings that show only in the image are not used."""
        features = input_features(self._beamline, settings, images, self._modes)
        return self._encode((features - self._offset) / self._scale)

    def from_settings(self, settings: Floats) -> Floats:
        """The latents for these settings, with the incoming image that they typically give."""
        line = self._beamline
        scaled = (settings - line.nominal) / (line.high - line.low)
        return self._encode(scaled @ self._typical[:-1] + self._typical[-1])

    def _encode(self, features: Floats) -> Floats:
        latent: Floats = (self._tower(features) - self._centre) @ self._to_axes
        return latent
