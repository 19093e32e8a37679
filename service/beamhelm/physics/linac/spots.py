"""The (x,y) pattern of an incoming beam: a ring, lobes, a hot spot, or a measured cathode image.

A pattern only shapes the spot. Its centroid and rms sizes stay those that the source gives.
"""

import math
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.ndimage import gaussian_filter, label
from scipy.special import ndtr

from beamhelm.core.arrays import Floats, mean_and_spread
from beamhelm.core.beam import WINDOW_SIGMAS, overlap, window_edges
from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.core.errors import BeamhelmError

_PIXELS = 128
_EDGES = window_edges(0.0, 1.0, _PIXELS)
_X, _Y = np.meshgrid(*[(_EDGES[1:] + _EDGES[:-1]) / 2] * 2)
_HOT_SPOT_RMS, _GAP = 0.25, 0.6
_SMALLEST_SPOT_PX = 1.0
_EDGE_OF_THE_SPOT = 0.03
"""What lies below this fraction of an image's peak is background."""

Share = Annotated[float, Field(ge=0, le=1)]
OffsetInSigmas = Annotated[float, Field(ge=-2, le=2)]


class SpotShape(Strict):
    """The keys of a source that shape its spot. With none of them set, it is Gaussian."""

    spot_image: ConfigPath | None = None
    """A camera's image of the cathode or its laser, in place of the Gaussian."""
    ring: Share = 0.0
    """How hollow the spot is. At 1 it is a ring, a fifth as wide (rms) as its radius."""
    lobes: Share = 0.0
    """The depth of a split into two lobes, which lie along x."""
    hot_spot: Share = 0.0
    """The share of the charge in a spot that is a quarter of the beam's size."""
    hot_spot_x: OffsetInSigmas = 0.0
    hot_spot_y: OffsetInSigmas = 0.0
    """Where it lies, in rms sizes."""
    spot_angle_deg: float = 0.0
    """Turns the image and the lobes, from x towards y."""


def is_gaussian(spot: SpotShape) -> bool:
    return not (spot.spot_image or spot.ring or spot.lobes or spot.hot_spot)


def shape_spot(spot: SpotShape, normal: NDArray[np.float32]) -> Floats:
    """Normal positions [(x, y), particle], moved onto the pattern. They stay standardised."""
    cos, sin = (turn(math.radians(spot.spot_angle_deg)) for turn in (math.cos, math.sin))
    rotation = np.array([[cos, -sin], [sin, cos]])
    density = read_spot(spot.spot_image) if spot.spot_image else np.exp(-(_X**2 + _Y**2) / 2)
    radius = np.hypot(_X, _Y)
    # The hollow multiplies a Gaussian by r^n, and narrows it to keep its rms size.
    power = 12 * spot.ring**2
    density = density * radius**power * np.exp(-power * radius**2 / 4)
    density *= 1 - spot.lobes * np.exp(-((_X / _GAP) ** 4))
    if spot.hot_spot:
        x, y = rotation.T @ [spot.hot_spot_x, spot.hot_spot_y]
        hot = np.exp(-((_X - x) ** 2 + (_Y - y) ** 2) / (2 * _HOT_SPOT_RMS**2))
        density = (1 - spot.hot_spot) * density / density.sum() + spot.hot_spot * hot / hot.sum()
    positions = rotation @ _sample(density, ndtr(normal.astype(np.float64)))
    positions -= positions.mean(axis=1, keepdims=True)
    standard: Floats = positions / positions.std(axis=1, keepdims=True)
    return standard


def _sample(density: Floats, uniform: Floats) -> Floats:
    """The Rosenblatt transform, which keeps Sobol points even: y first, then x in that row."""
    density = density.clip(0) + 1e-12 * density.max()
    profile = np.concatenate([[0], np.cumsum(density.sum(axis=1))])
    y = np.interp(uniform[1], profile / profile[-1], _EDGES)
    row = ((y / WINDOW_SIGMAS + 1) * _PIXELS / 2).astype(int).clip(0, _PIXELS - 1)
    within = np.pad(np.cumsum(density, axis=1), ((0, 0), (1, 0)))
    # One table for all rows: row k's cumulative share runs from 2k to 2k + 1.
    table = within / within[:, -1:] + 2 * np.arange(_PIXELS)[:, None]
    return np.stack([np.interp(2 * row + uniform[0], table.ravel(), np.tile(_EDGES, _PIXELS)), y])


@lru_cache(maxsize=2)
def read_spot(path: Path) -> Floats:
    """The brightest spot in the mean of a file's frames, [y, x] on its standard window."""
    # The readers load HDF5, which a drawn pattern does without.
    from beamhelm.store.frames import read_dark

    frame = read_dark(path).astype(np.float64)
    if not np.isfinite(frame).all():
        raise BeamhelmError(f"{path}: some pixels are not numbers")
    frame -= np.median(np.concatenate([frame[0], frame[-1], frame[:, 0], frame[:, -1]]))
    smooth = gaussian_filter(frame, 1.5)
    islands, _ = label(smooth > _EDGE_OF_THE_SPOT * smooth.max())
    charges = np.bincount(islands.ravel(), frame.ravel())
    # Lobes may stand apart; specks of noise hold next to nothing.
    kept = (charges > 0.05 * charges[1:].max(initial=0)) & (np.arange(len(charges)) > 0)
    frame = np.where(kept[islands], frame.clip(0), 0)
    if not frame.any():
        raise BeamhelmError(f"{path}: there is no spot in this image")
    sides = []
    for profile in (frame.sum(axis=1), frame.sum(axis=0)):
        edges = np.arange(len(profile) + 1.0)
        centre, rms = mean_and_spread(edges[1:] - 0.5, profile)
        if rms < _SMALLEST_SPOT_PX:
            raise BeamhelmError(f"{path}: its spot is under a pixel wide")
        sides.append(overlap(edges, window_edges(centre, rms, _PIXELS)))
    density: Floats = sides[0] @ frame @ sides[1].T
    return density
