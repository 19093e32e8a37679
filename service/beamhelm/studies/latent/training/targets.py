"""The first pass over a data set: each beam as a few hundred numbers, which fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.core.beam import PAIRS, ZE, E, Shapes, Z
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.progress import progress
from beamhelm.loops.latent.models.columns import CENTROID, SIZE, Columns
from beamhelm.loops.latent.models.encoder import input_features
from beamhelm.loops.latent.models.shapes import pooling
from beamhelm.loops.latent.models.signature import signature
from beamhelm.store.beams import BeamSet

PIECE = 25
"""Beams in memory at a time."""
_IMAGE_MODES, _OUTLINE_MODES = 6, 128
_BEAMS_FOR_MODES = 1500
# A component that hardly varies is mostly shot noise, and is not to be scaled up.
_SMALLEST_SIGNATURE_SPREAD = 0.02
_SMALLEST_CENTROID_SPREAD = 0.02
"""The least spread that a centroid is scaled by, in rms sizes of the beam."""


@dataclass(frozen=True)
class Targets:
    """Standardised, by beam."""

    features: Shapes
    numbers: Shapes
    """The longitudinal ones first."""
    outlines: Shapes
    """What the shape tower learns, so that its last layer holds what the images need."""
    weights: Floats
    """Each number's share of the loss."""


def pieces(rows: range, description: str, size: int = PIECE) -> Iterator[range]:
    with progress(description, len(rows)) as advance:
        for start in range(0, len(rows), size):
            piece = rows[start : start + size]
            yield piece
            advance(len(piece))


def summarise(beams: BeamSet, rows: range) -> dict[str, NDArray[Any]]:
    """`features`, `numbers` and `outlines` by beam, and the `image_modes` behind the features."""
    first = rows[:_BEAMS_FOR_MODES]
    images = beams.images(first).reshape(len(first), -1)
    image_modes = _modes(images, _IMAGE_MODES)
    sample = np.concatenate([_outlines(_phase_spaces(beams, p)) for p in pieces(first, "Sampling")])
    # Dividing by the root of the mean makes shot noise the same in every pixel.
    even = 1 / np.sqrt(sample.mean(axis=0) + 1e-4)
    outline_modes = _modes(sample * even, _OUTLINE_MODES) * even
    features, numbers, outlines = [], [], []
    for piece in pieces(rows, "Reading (z,E)"):
        phase_spaces = _phase_spaces(beams, piece)
        settings = beams.settings[piece]
        features.append(input_features(beams.beamline, settings, beams.images(piece), image_modes))
        numbers.append(coded_numbers(beams, piece, phase_spaces))
        outlines.append(_outlines(phase_spaces) @ outline_modes.T)
    return {
        "image_modes": image_modes,
        "features": np.concatenate(features),
        "numbers": np.concatenate(numbers),
        "outlines": np.concatenate(outlines),
    }


def true_numbers(beams: BeamSet, piece: range) -> Floats:
    """What the decoder should give, [beam, row]."""
    return coded_numbers(beams, piece, _phase_spaces(beams, piece))


def standardise(beams: BeamSet, rows: range, summary: Arrays) -> tuple[Targets, dict[str, Floats]]:
    """The targets, and the scales and offsets that a bundle needs to undo them."""
    columns = Columns(beams.beamline)
    features, numbers, outlines = summary["features"], summary["numbers"], summary["outlines"]
    scale = _spread(numbers).reshape(columns.places, -1)
    scale[:, columns.signature] = scale[:, columns.signature].clip(_SMALLEST_SIGNATURE_SPREAD)
    # Where a feedback holds a centroid, what is left of it is rounding.
    least = _SMALLEST_CENTROID_SPREAD * np.median(_sizes(beams, rows), axis=0)
    scale[:, CENTROID:SIZE] = np.maximum(scale[:, CENTROID:SIZE], least)
    scaling = {
        "offset": numbers.mean(axis=0),
        "scale": scale.ravel(),
        "feature_offset": features.mean(axis=0),
        "feature_scale": _spread(features),
    }
    weights = np.ones(columns.width)
    weights[columns.signature], weights[[CENTROID + E, SIZE + Z, SIZE + E]] = 0.2, 3.0
    order = np.argsort(np.tile(columns.transverse, columns.places), kind="stable")
    size, (first, second) = _sizes(beams, rows), np.transpose(PAIRS)
    slants = beams.covariance[rows][..., first, second] / (size[..., first] * size[..., second])
    outlines = np.hstack([outlines, slants.reshape(len(rows), -1)])
    outlines -= outlines.mean(axis=0)
    targets = Targets(
        ((features - scaling["feature_offset"]) / scaling["feature_scale"]).astype(np.float32),
        ((numbers - scaling["offset"]) / scaling["scale"])[:, order].astype(np.float32),
        (outlines / outlines.std()).astype(np.float32),
        np.tile(weights / weights.sum() / columns.places, columns.places)[order],
    )
    return targets, scaling


def _phase_spaces(beams: BeamSet, piece: range) -> Shapes:
    return beams.shapes(piece, pairs=[ZE])[:, :, 0]


def _sizes(beams: BeamSet, rows: range) -> Floats:
    sizes: Floats = np.sqrt(np.diagonal(beams.covariance[rows], axis1=-2, axis2=-1))
    return sizes


def coded_numbers(beams: BeamSet, piece: range, phase_spaces: Shapes) -> Floats:
    parts = beams.centroid[piece], _sizes(beams, piece), beams.scalars[piece]
    with np.errstate(divide="ignore", invalid="ignore"):
        numbers = Columns(beams.beamline).code(*parts, signature(phase_spaces))
    for beam, place, _ in np.argwhere(~np.isfinite(numbers))[:1]:
        raise BeamhelmError(
            f"beam {piece[beam]} has a size, charge or emittance that is not positive "
            f"at {beams.beamline.place_names[place]}"
        )
    return numbers.reshape(len(piece), -1)


def _outlines(phase_spaces: Shapes) -> Shapes:
    """Each (z,E) with fewer pixels, and its two profiles in full."""
    pool = pooling(phase_spaces.shape[-1])
    coarse = (pool @ phase_spaces @ pool.T).reshape(*phase_spaces.shape[:2], -1)
    parts = [coarse, 2 * phase_spaces.sum(axis=-2), phase_spaces.sum(axis=-1)]
    return np.concatenate(parts, axis=-1).reshape(len(phase_spaces), -1)


def _modes(samples: Shapes, most: int) -> Shapes:
    """The leading principal components, as unit rows; zero where nothing varies."""
    centred = samples - samples.mean(axis=0)
    count = len(samples)
    _, mixes = eigh(centred @ centred.T, subset_by_index=(max(count - most, 1), count - 1))
    modes = mixes.T @ centred
    unit: Shapes = modes / (np.linalg.norm(modes, axis=1, keepdims=True) + 1e-6)
    return unit


def _spread(values: Floats) -> Floats:
    """The rms about the mean, with rounding error never scaled up to look like a signal."""
    spread = np.maximum(values.std(axis=0), 1e-9 * np.abs(values).max(axis=0))
    return np.where(spread > 0, spread, 1.0)
