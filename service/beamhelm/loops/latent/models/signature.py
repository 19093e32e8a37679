"""A (z,E) shape as a few of its Fourier components.

Pixels are a poor thing to fit: a beam is a thin filament, and two that miss each other are equally
far apart at any distance. Low Fourier components change smoothly with the beam, are bounded
whatever lies in the tails, and an instrument's blur only multiplies them.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import WINDOW_SIGMAS, Shapes

_GRID = [(z, e) for z in range(4) for e in range(-3, 4) if z > 0 or e > 0]
_WAVES = np.array([*_GRID, (0, 4), (0, 5), (4, 0), (5, 0)])
_HIGHEST = int(_WAVES.max())

WAVES = np.concatenate([_WAVES, _WAVES])
"""Each component's wave numbers along z and E, in radians per σ: real parts, then imaginary."""
SPECTRAL = np.flatnonzero(WAVES[:, 0] == 0)
"""The components that an energy spectrum has too."""

# A table of `_waves` has each wave number and then each one's slope. For a component, its slope
# along z and its slope along E, these are the columns to take from the two tables.
_Z_COLUMNS = _WAVES[:, 0] + (_HIGHEST + 1) * np.array([[0], [1], [0]])
_E_COLUMNS = np.abs(_WAVES[:, 1]) + (_HIGHEST + 1) * np.array([[0], [0], [1]])
_E_SIGNS = np.sign(_WAVES[:, 1])
_COSINES = 4 * (_HIGHEST + 1) * _E_COLUMNS + _Z_COLUMNS
_SINES = _COSINES + 2 * (_HIGHEST + 1)
_TURNED = np.roll(np.arange(len(WAVES)), len(_WAVES))
_SHIFTS = WAVES.T * np.repeat([-1.0, 1.0], len(_WAVES))


def signature(shapes: NDArray[np.floating]) -> Floats:
    """The components of standard windows [..., E, z]."""
    return stretched_signature(shapes, np.ones(2))[..., 0, :]


def stretched_signature(shapes: NDArray[np.floating], stretches: Floats) -> Floats:
    """The components, with the wave numbers multiplied by `stretches` [..., (z, E)], and their
    derivatives by the logarithm of each stretch: [..., (value, z, E), component]."""
    rows, columns = shapes.shape[-2:]
    # In real arithmetic, which leaves the cosine and the sine of each wave in E apart.
    along_z = _waves(columns, stretches[..., 0, None, None]).view(np.float64)
    along_energy = _waves(rows, stretches[..., 1, None, None]).view(np.float64)
    sums = along_energy.swapaxes(-1, -2) @ (shapes @ along_z)
    flat = sums.view(np.complex128).reshape(*shapes.shape[:-2], -1)
    picked = flat.take(_COSINES, -1) + 1j * _E_SIGNS * flat.take(_SINES, -1)
    return np.concatenate([picked.real, picked.imag], axis=-1)


def with_signature(shape: Shapes, components: Floats) -> Shapes:
    """The shape, reweighted smoothly until it has these components and is standardised."""
    rows, columns = np.nonzero(shape)
    along = _waves(len(shape), 1.0)
    along_energy = along[:, _E_COLUMNS[0]]
    along_energy.imag *= _E_SIGNS
    waves = along[:, _Z_COLUMNS[0]][columns] * along_energy[rows]
    z, energy = (np.array([columns, rows]) + 0.5) * 2 * WINDOW_SIGMAS / len(shape) - WINDOW_SIGMAS
    moments = np.transpose([np.ones_like(z), z, energy, (z**2 - 1) / 2, (energy**2 - 1) / 2])
    terms = np.hstack([waves.real, waves.imag, moments])
    wanted = np.concatenate([components, [1, 0, 0, 0, 0]])
    charge = shape[rows, columns].astype(np.float64)
    for _ in range(2):
        # The ridge leaves alone what a thin beam could only meet by wild reweighting.
        normal = (terms.T * charge) @ terms + 1e-3 * np.eye(len(wanted))
        charge *= np.maximum(1 + terms @ np.linalg.solve(normal, wanted - charge @ terms), 1e-3)
    matched = np.zeros_like(shape)
    matched[rows, columns] = charge / charge.sum()
    return matched


def shift_slopes(components: Floats) -> Floats:
    """How the components change as the shape moves by one σ: [..., (z, E), component]."""
    slopes: Floats = components.take(_TURNED, -1)[..., None, :] * _SHIFTS
    return slopes


def _waves(pixels: int, stretch: Floats | float) -> NDArray[np.complex128]:
    """[pixel, wave number from zero], and beside that its derivative by the stretch's logarithm."""
    phases, binning = _exponents(pixels)
    unbinned = binning * stretch**2
    exponents = phases * stretch + unbinned
    waves = np.exp(exponents)
    return np.concatenate([waves, waves * (exponents + unbinned)], axis=-1)


@cache
def _exponents(pixels: int) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
    # An axis of one pixel was not measured.
    width, numbers = 2 * WINDOW_SIGMAS / pixels if pixels > 1 else 0.0, np.arange(_HIGHEST + 1)
    phases = 1j * np.outer((np.arange(pixels) - (pixels - 1) / 2) * width, numbers)
    # Binning blurs too. Undoing it makes windows of any number of pixels agree.
    binning = np.broadcast_to((numbers * width) ** 2 / 24, phases.shape)
    return phases.astype(np.complex128), binning.astype(np.complex128, order="C")
