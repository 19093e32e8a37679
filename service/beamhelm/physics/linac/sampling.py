"""Draws the incoming particles."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from beamhelm.core.beam import momentum_ev
from beamhelm.physics.linac.file_source import read_source
from beamhelm.physics.linac.source import Source
from beamhelm.physics.linac.spots import is_gaussian, shape_spot

_BITS = 20


def leading_count(source: Source, particles: int) -> int:
    """How many of the particles, from the first on, belong to the first bunch."""
    return round(source.bunches[0].share * particles)


def draw_particles(source: Source, count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Cheetah's seven coordinates, [coordinate, particle]."""
    standard = _standard_particles(source, count, rng)
    if not is_gaussian(source):
        standard[2::2] = shape_spot(source, standard[2::2])
    z, energy, *transverse = standard
    particles = np.ones((7, count), np.float32)
    planes = ((source.x_offset_m, source.x_size_m), (source.y_offset_m, source.y_size_m))
    for row, (offset, size), (beta, alpha) in zip((0, 2), planes, source.twiss, strict=True):
        position, angle = transverse[row : row + 2]
        particles[row] = offset + size * position
        particles[row + 1] = size / beta * (angle - alpha * position)
    z = _reshaped(z, source.flatness, source.skew)
    bunches = np.split(z, [leading_count(source, count)])
    for members, bunch, centre_m in zip(bunches, source.bunches, source.centres_m, strict=False):
        members *= bunch.length_m
        members += centre_m
    z *= source.stretch
    correlated = source.energy_ev * z * (source.chirp_per_m + source.curvature_per_m2 * z)
    deviation = source.energy_error_ev + source.energy_spread_ev * energy + correlated
    particles[4] = -z
    particles[5] = deviation / momentum_ev(source.energy_ev)
    return particles


def _reshaped(z: NDArray[np.float32], flatness: float, skew: float) -> NDArray[np.float32]:
    """Standardised positions, moved part of the way to a flat top of the same rms, and skewed."""
    if flatness:
        mixed = (1 - flatness) * z + flatness * 12**0.5 * (ndtr(z) - 0.5)
        z = (mixed - mixed.mean()) / mixed.std()
    return np.asarray(z + skew * (z**2 - 1), np.float32)


def _standard_particles(
    source: Source, count: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """z, E, x, x′, y and y′ with zero mean and unit rms. The first bunch's particles come first."""
    if source.file is None:
        return _quiet_normal(count, rng)
    leading, chosen = leading_count(source, count), []
    counts = (leading, count - leading)
    for (standard, weights), wanted in zip(read_source(source.file).bunches, counts, strict=False):
        # Systematic resampling takes each particle as nearly as possible in step with its weight.
        picks = np.searchsorted(np.cumsum(weights), (np.arange(wanted) + rng.random()) / wanted)
        chosen.append(standard[:, picks.clip(max=len(weights) - 1)])
    return np.hstack(chosen).astype(np.float32)


def _quiet_normal(count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Six normal coordinates from a Sobol sequence, with less shot noise than random ones.

    A random digital shift makes each beam an independent, unbiased sample at the cost of one XOR.
    """
    shift = rng.integers(2**_BITS, size=(6, 1), dtype=np.int32)
    return _normal_quantiles().take(_sobol(count) ^ shift)


@cache
def _sobol(count: int) -> NDArray[np.int32]:
    points = qmc.Sobol(6, seed=0).random_base2((count - 1).bit_length())[:count]
    return np.ascontiguousarray(points.T * 2**_BITS, dtype=np.int32)


@cache
def _normal_quantiles() -> NDArray[np.float32]:
    return np.asarray(ndtri((np.arange(2**_BITS) + 0.5) / 2**_BITS), np.float32)
