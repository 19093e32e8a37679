"""An estimate as particles, for a plasma or FEL code."""

from collections.abc import Mapping

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import (
    ELECTRON_EV,
    PAIRS,
    ZE,
    Cloud,
    E,
    Shapes,
    X,
    Y,
    Z,
    momentum_ev,
    window_edges,
)
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.models.model import LatentModel


def sample_particles(
    model: LatentModel, values: Mapping[str, Floats | float], place: str, count: int, seed: int = 0
) -> Cloud:
    """`values` are an estimate's, by key.

    (z,E) is drawn from its projection. The transverse coordinates are Gaussian about a linear
    function of z and E, with the estimate's sizes and emittances.
    """
    names = model.beamline.place_names
    if place not in names:
        raise BeamhelmError(f"the model has no place {place!r}; it has {', '.join(names)}")
    latent, at, rng = (
        np.atleast_1d(values["latent"]),
        names.index(place),
        np.random.default_rng(seed),
    )
    if len(latent) != model.size:
        raise BeamhelmError("this estimate was made with another model")
    centroid, size, _ = (part[at] for part in model.moments(latent))
    mine = {key: float(values[f"{place}:{key}"]) for key in model.columns.quantities}
    centroid[[X, Y, Z, E]] = mine["x"], mine["y"], 0.0, mine["energy"]
    size[[X, Y, Z, E]] = [
        mine[key] for key in ("size_x", "size_y", "bunch_length", "energy_spread")
    ]
    shapes = model.shape(latent, at)
    standard = np.empty((6, count))
    standard[Z:] = _draw(shapes[ZE], count, rng)
    correlation = _correlations(shapes)
    beta_gamma = momentum_ev(centroid[E]) / ELECTRON_EV
    for row, key in ((X, "emittance_x"), (Y, "emittance_y")):
        plane, area = slice(row, row + 2), mine[key] / beta_gamma
        size[row + 1] = max(size[row + 1], area / size[row])
        # Images are too coarse to show a thin ellipse's area, so the emittance sets its slant.
        slant = np.sqrt(max(1 - (area / size[plane].prod()) ** 2, 0))
        slant = np.copysign(slant, correlation[row, row + 1])
        standard[plane] = _plane(standard[Z:], correlation[plane, Z:], slant, rng)
    return Cloud(centroid[:, None] + size[:, None] * standard, 0.0, mine["charge"])


def _draw(shape: Shapes, count: int, rng: np.random.Generator) -> Floats:
    """Standardised (z, E), spread evenly inside each pixel."""
    cumulative = np.cumsum(shape, dtype=np.float64)
    pixels = np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])
    drawn = np.array(np.divmod(rng.permutation(pixels), len(shape))[::-1]) + rng.random((2, count))
    standard: Floats = (drawn - drawn.mean(axis=1, keepdims=True)) / drawn.std(
        axis=1, keepdims=True
    )
    return standard


def _correlations(shapes: Shapes) -> Floats:
    edges = window_edges(0.0, 1.0, shapes.shape[-1])
    centres, correlation = (edges[1:] + edges[:-1]) / 2, np.eye(6)
    for (first, second), shape in zip(PAIRS, shapes, strict=True):
        variances = (shape.sum(axis=0) @ centres**2) * (shape.sum(axis=1) @ centres**2)
        correlation[first, second] = centres @ shape @ centres / np.sqrt(variances)
    return correlation


def _plane(
    longitudinal: Floats, with_them: Floats, slant: float, rng: np.random.Generator
) -> Floats:
    """Standardised position and angle, correlated by `slant`, and with z and E by `with_them`."""
    own, theirs = np.array([[1, slant], [slant, 1]]), np.cov(longitudinal)
    slopes = with_them @ np.linalg.inv(theirs)
    spreads, axes = np.linalg.eigh(own - slopes @ theirs @ slopes.T)
    noise = rng.standard_normal((2, longitudinal.shape[1]))
    drawn = slopes @ longitudinal + (axes * np.sqrt(spreads.clip(1e-6))) @ noise
    # Sampling and the clipping above leave the moments a little off.
    drawn -= drawn.mean(axis=1, keepdims=True)
    white = np.linalg.solve(np.linalg.cholesky(np.cov(drawn)), drawn)
    plane: Floats = np.linalg.cholesky(own + 1e-12 * np.eye(2)) @ white
    return plane
