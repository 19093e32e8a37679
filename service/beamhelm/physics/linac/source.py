"""Draws the incoming particles."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from beamhelm.core.beam import ELECTRON_EV, momentum_ev
from beamhelm.physics.linac.catalogue import Source

_BITS = 20


def leading_count(source: Source, particles: int) -> int:
    """How many of the particles, from the first on, belong to the first bunch."""
    return round(source.bunches[0].share * particles)


def twiss(source: Source) -> list[tuple[float, float]]:
    """Beta (m) and alpha, for x and for y."""
    beta_gamma = momentum_ev(source.energy_ev) / ELECTRON_EV
    return [
        (source.x_size_m**2 * beta_gamma / source.x_emittance_m, source.x_alpha),
        (source.y_size_m**2 * beta_gamma / source.y_emittance_m, source.y_alpha),
    ]


def draw_particles(source: Source, count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Cheetah's seven coordinates, [coordinate, particle]."""
    z, energy, *transverse = _quiet_normal(count, rng)
    particles = np.ones((7, count), np.float32)
    planes = ((source.x_offset_m, source.x_size_m), (source.y_offset_m, source.y_size_m))
    for row, (offset, size), (beta, alpha) in zip((0, 2), planes, twiss(source), strict=True):
        position, angle = transverse[row : row + 2]
        particles[row] = offset + size * position
        particles[row + 1] = size / beta * (angle - alpha * position)
    bunches = np.split(z, [leading_count(source, count)])
    for members, bunch in zip(bunches, source.bunches, strict=False):
        members *= bunch.length_m
        members += bunch.z_m
    z *= source.stretch
    correlated = source.energy_ev * z * (source.chirp_per_m + source.curvature_per_m2 * z)
    deviation = source.energy_error_ev + source.energy_spread_ev * energy + correlated
    particles[4] = -z
    particles[5] = deviation / momentum_ev(source.energy_ev)
    return particles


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
