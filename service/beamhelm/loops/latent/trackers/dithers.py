"""The directions in which extremum seeking dithers the latent vector, and how far in each.

Each function gives a matrix [latent, dither]. A column is a dither's radius at an amplitude of one.
"""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import E, Z
from beamhelm.loops.latent.config import SeekingConfig
from beamhelm.loops.latent.models.columns import SIZE
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.models.signature import WAVES
from beamhelm.loops.latent.observations import Number, View
from beamhelm.loops.latent.trackers.costs import Cost

MOST_DITHERS = 16
"""With more, their frequencies lie too close together."""
# As shares of the steepest slope: where a dither reaches its full size, and where there is none.
_GENTLE, _UNSEEN = 1 / 16, 1 / 250
_SIGNATURE_WEIGHT = 0.22
"""Roughly the total variation that a unit change of one Fourier component amounts to."""


def along_latent_axes(model: LatentModel, config: SeekingConfig) -> Floats:
    """The paper's choice. Steep axes get a smaller dither (eq. 2.5's alpha)."""
    slopes = np.sqrt(np.diag(model.visibility))
    count = 1 + int(np.flatnonzero(slopes >= config.least_visibility * slopes.max())[-1])
    shares = (slopes[:count].min() / slopes[:count]) ** config.balance
    axes: Floats = np.diag(model.half_range)[:, :count] * shares
    return axes


def along_principal_axes(cost: Cost, latent: Floats) -> Floats:
    """The principal axes of what the diagnostics see here, scaled to change the cost alike.

    Along the latent's own axes, the cost of a model with many inputs is a narrow, bent valley.
    """
    model = cost.model
    seen = (one for one in cost.observations if isinstance(one, View | Number))
    slopes = np.vstack([one.weight * _slopes(model, one, latent) for one in seen])
    squares, axes = np.linalg.eigh(slopes.T @ slopes)
    steepness = np.sqrt(squares[::-1].clip(0) / (squares[-1] + 1e-300))[:MOST_DITHERS]
    axes = axes[:, ::-1][:, :MOST_DITHERS]
    # An eigenvector's sign is arbitrary, and a replay must find the same.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), range(len(steepness))])
    shares = (steepness > _UNSEEN) * _GENTLE / np.hypot(steepness, _GENTLE)
    scaled: Floats = axes * signs * shares * model.half_range.mean()
    return scaled


def _slopes(model: LatentModel, seen: View | Number, latent: Floats) -> Floats:
    """Of the numbers that an observation shows, in units of its term of the cost."""
    columns = model.columns
    if isinstance(seen, Number):
        row = columns.at(seen.place, [seen.column])
        return model.readout(row).linearise(latent)[1] / (4 * model.spread[row] + seen.noise)
    has_z, has_energy = bool(seen.z), bool(seen.energy)
    shown = (has_z | (WAVES[:, 0] == 0)) & (has_energy | (WAVES[:, 1] == 0))
    weights = [has_energy / seen.widths[1].rms, has_z, has_energy, *_SIGNATURE_WEIGHT * shown]
    every = [E, SIZE + Z, SIZE + E, *range(columns.signature.start, columns.width)]
    slopes = model.readout(columns.at(seen.place, every)).linearise(latent)[1]
    weighted: Floats = np.array(weights)[:, None] * slopes
    return weighted
