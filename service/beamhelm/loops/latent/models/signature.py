"""A (z,E) shape as a few of its Fourier components.

Pixels are a poor thing to fit: a beam is a thin filament, and two that miss each other are equally
far apart at any distance. Low Fourier components change smoothly with the beam, are bounded
whatever lies in the tails, and an instrument's blur only multiplies them.
"""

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


def signature(
    shapes: NDArray[np.floating], stretch_z: float = 1.0, stretch_energy: float = 1.0
) -> Floats:
    """The components of standard windows [..., E, z]. A stretch multiplies the wave numbers."""
    rows, columns = shapes.shape[-2:]
    along_z = _waves(np.arange(_HIGHEST + 1) * stretch_z, columns)
    along_energy = _waves(np.arange(-_HIGHEST, _HIGHEST + 1) * stretch_energy, rows)
    # Real arithmetic for the one large product.
    partial = (shapes @ along_z.view(np.float64)).view(np.complex128)
    picked = (along_energy.T @ partial)[..., _WAVES[:, 1] + _HIGHEST, _WAVES[:, 0]]
    return np.concatenate([picked.real, picked.imag], axis=-1)


def with_signature(shape: Shapes, components: Floats) -> Shapes:
    """The shape, reweighted smoothly until it has these components and is standardised."""
    rows, columns = np.nonzero(shape)
    along = _waves(np.arange(-_HIGHEST, _HIGHEST + 1.0), len(shape))[:, _WAVES + _HIGHEST]
    waves = along[columns, :, 0] * along[rows, :, 1]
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
    """How the components change as the shape moves by one σ: [component, (z, E)]."""
    real, imaginary = np.split(components, 2)
    slopes: Floats = np.concatenate([-imaginary, real])[:, None] * WAVES
    return slopes


def _waves(numbers: NDArray[np.floating], pixels: int) -> NDArray[np.complex128]:
    if pixels == 1:
        return np.ones((1, len(numbers)), np.complex128)
    width = 2 * WINDOW_SIGMAS / pixels
    centres = (np.arange(pixels) + 0.5) * width - WINDOW_SIGMAS
    # Binning blurs too. Undoing it makes windows of any number of pixels agree.
    binning = np.exp(-((numbers * width) ** 2) / 24)
    waves: NDArray[np.complex128] = np.exp(1j * np.outer(centres, numbers)) / binning
    return waves
