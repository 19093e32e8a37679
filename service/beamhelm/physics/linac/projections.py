"""Particles to moments, standardised projections and the scalars that physicists read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.constants import speed_of_light

from beamhelm.core.arrays import Floats, mean_and_spread
from beamhelm.core.beam import (
    COORDINATES,
    ELECTRON_EV,
    PAIRS,
    WINDOW_SIGMAS,
    Beam,
    Cloud,
    E,
    Shapes,
    X,
    Y,
    Z,
    momentum_ev,
)
from beamhelm.core.errors import BeamhelmError

CURRENT_BINS = 128
"""Peak current depends on resolution, so it does not follow a data set's pixels."""


def observe(incoming: Cloud, places: Sequence[Cloud], half_width_m: float, pixels: int) -> Beam:
    """What a data set keeps of one shot."""
    centroid, covariance = np.empty((len(places), 6)), np.empty((len(places), 6, 6))
    shapes = np.empty((len(places), len(PAIRS), pixels, pixels), np.float32)
    scalars = []
    for place, cloud in enumerate(places):
        centroid[place], covariance[place], standard = _standardise(cloud)
        bins = _bin(standard, WINDOW_SIGMAS, pixels)
        for pair, (across, up) in enumerate(PAIRS):
            _project(bins[across], bins[up], cloud.weights, shapes[place, pair])
        scalars.append(_scalars(cloud, centroid[place], covariance[place], standard[Z]))
    image = np.empty((pixels, pixels), np.float32)
    x, y = _bin(incoming.coordinates[[X, Y]], half_width_m, pixels)
    _project(x, y, incoming.weights, image)
    return Beam(centroid, covariance, shapes, np.array(scalars), image)


def _standardise(cloud: Cloud) -> tuple[Floats, Floats, NDArray[Any]]:
    """The centroid, the covariance, and each coordinate in rms sizes from its centroid."""
    centroid = np.average(cloud.coordinates, axis=1, weights=cloud.weights)
    centred = cloud.coordinates - centroid[:, None]
    if cloud.weights is None:
        covariance = centred @ centred.T / centred.shape[1]
    else:
        covariance = (centred * cloud.weights) @ centred.T
    size = np.sqrt(np.diag(covariance))
    if not np.all(size > 0):
        flat = COORDINATES[int(np.argmin(size > 0))]
        raise BeamhelmError(f"the beam's size in {flat} is zero or not a number")
    centred *= 1 / size[:, None]
    return centroid + np.eye(6)[E] * cloud.energy_ev, covariance, centred


def _bin(values: NDArray[Any], half_width: float, pixels: int) -> NDArray[np.int32]:
    """Bins 1 to `pixels` cover the window; 0 and `pixels + 1` take what falls outside."""
    scaled = values * (pixels / (2 * half_width))
    scaled += pixels / 2 + 1
    return np.asarray(np.clip(scaled, 0, pixels + 1, out=scaled), np.int32)


def _project(
    across: NDArray[np.int32], up: NDArray[np.int32], weights: Floats | None, out: Shapes
) -> None:
    side = len(out) + 2
    out[:] = np.bincount(up * side + across, weights, side * side).reshape(side, side)[1:-1, 1:-1]
    inside = out.sum()
    if inside:
        out *= 1 / inside


def _scalars(cloud: Cloud, centroid: Floats, covariance: Floats, z: NDArray[Any]) -> list[float]:
    """In the order of `Beamline.scalars`. `z` is standardised."""
    length_m, spread_ev = np.sqrt(np.diag(covariance)[[Z, E]])
    profile = np.bincount(_bin(z, WINDOW_SIGMAS, CURRENT_BINS), cloud.weights, CURRENT_BINS + 2)
    momentum = momentum_ev(centroid[E])
    bin_s = 2 * WINDOW_SIGMAS * length_m / CURRENT_BINS / (speed_of_light * momentum / centroid[E])
    peak_a = cloud.charge_c * profile[1:-1].max() / profile.sum() / bin_s
    areas = [np.linalg.det(covariance[i : i + 2, i : i + 2]) for i in (X, Y)]
    emittances = np.sqrt(np.maximum(areas, 0)) * momentum / ELECTRON_EV
    scalars = [cloud.charge_c, length_m, peak_a, spread_ev, *emittances]
    if cloud.leading is not None:
        weights = [None] * 2 if cloud.weights is None else np.split(cloud.weights, [cloud.leading])
        bunches = np.split(cloud.coordinates[Z], [cloud.leading])
        centres_m, lengths_m = zip(*map(mean_and_spread, bunches, weights), strict=True)
        scalars += [*lengths_m, centres_m[0] - centres_m[1]]
    return scalars
