"""Each observation as some of the model's rows, with the errors of its instrument."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.beam import E, Z
from beamhelm.loops.latent.models.columns import SIZE, Columns
from beamhelm.loops.latent.models.signature import (
    SPECTRAL,
    WAVES,
    shift_slopes,
    stretched_signature,
)
from beamhelm.loops.latent.observations import Number, View
from beamhelm.loops.latent.trackers.tracker import NINETY

# What cleaning does to a view. Thresholds cut faint tails, which moves the rms (relative) and the
# centroid (in σ), and noise moves each signature component. Each is a multiple of the view's noise
# over its peak, measured on simulated frames with 0.5% to 5%.
TAIL_SIZE_ERROR, TAIL_CENTROID_ERROR, COMPONENT_ERROR = 0.8, 0.8, 0.4
LEAST_NOISE = 0.003
# How well the resolution is known: relative to its square, and as a share of the beam's rms.
BLUR_ERROR, SMEAR_ERROR = 0.3, 0.03
_WAVES2 = (WAVES.T**2).astype(np.float64)
_MOMENTS = 3
"""A view's rows are the energy, the length and the energy spread, and then the components."""

# What a block holds for each of its rows. The instrument turns a number `n` into `gain n`; a size
# has the blur added in quadrature instead. The tilt is what one rms of an unknown tilt adds.
_VALUE, _GAIN, _BLUR, _TILT, _VARIANCE, MODES = range(6)
# A view's modes. All but the first are pairs, along z and along energy.
_ENERGY, _SHIFTS, _SCALES, _TAILS, _SMEARS, _ENTRIES = (MODES + at for at in (0, 1, 3, 5, 7, 9))


class Block(NamedTuple):
    rows: Ints
    table: Floats
    """[entry, row]. From `MODES` on: how one rms of each error that rows share moves them."""
    tilted: bool = False


def blocks_of(columns: Columns, observations: Sequence[View | Number]) -> list[Block]:
    blocks: dict[str, Block] = {}
    alike: dict[tuple[int, ...], list[View]] = {}
    for seen in observations:
        if isinstance(seen, View):
            alike.setdefault(seen.shape.shape, []).append(seen)
            continue
        table = np.zeros((MODES, 1))
        table[_VALUE], table[_GAIN], table[_VARIANCE] = seen.value, 1.0, seen.noise**2
        blocks[seen.name] = Block(columns.at(seen.place, [seen.column]), table)
    for views in alike.values():
        for view, whole in zip(views, _tables(views), strict=True):
            rows, keep = _view_rows(columns, view.place, bool(view.z), bool(view.energy))
            blocks[view.name] = Block(rows, whole[:, keep], bool(view.z and view.tilt_error))
    return [blocks[seen.name] for seen in observations]


@lru_cache(maxsize=64)
def _view_rows(columns: Columns, place: int, z: bool, energy: bool) -> tuple[Ints, Ints | slice]:
    """The model's rows that a view measures, and where they stand among those of a whole frame."""
    every = np.concatenate([[E, SIZE + Z, SIZE + E], np.arange(columns.width)[columns.signature]])
    keep: Ints | slice = slice(None)
    if not z:
        keep = np.concatenate([[0, 2], _MOMENTS + SPECTRAL])
    elif not energy:
        keep = np.concatenate([[1], _MOMENTS + np.flatnonzero(WAVES[:, 1] == 0)])
    return columns.at(place, every[keep]), keep


def _tables(views: Sequence[View]) -> Floats:
    """The tables of views that have the same pixels, as if both axes had been measured.

    A wrong rms or centroid also moves the window, and with it the components. Saying so in the
    modes lets the fit see through it.
    """
    tables = np.zeros((len(views), _ENTRIES, _MOMENTS + len(WAVES)))
    factors = np.array([_fill_moments(*pair) for pair in zip(tables, views, strict=True)])
    stretches, fading, by_shift, by_tail, by_smear = factors.transpose(2, 0, 1)[..., None]
    signatures = stretched_signature(np.array([view.shape for view in views]), stretches[..., 0])
    components, slopes, part = signatures[:, 0], signatures[:, 1:], tables[..., _MOMENTS:]
    part[:, _VALUE], part[:, _GAIN] = components, np.exp(fading[..., 0] @ _WAVES2)
    part[:, _SHIFTS:_SCALES] = shift_slopes(components) * by_shift
    part[:, _TAILS:_SMEARS] = slopes * by_tail
    part[:, _SMEARS:] = (_WAVES2 * components[:, None] + slopes) * by_smear
    return tables


def _fill_moments(table: Floats, view: View) -> list[tuple[float, ...]]:
    """Enters all that does not depend on the shape. Returns each axis's factors for the rest."""
    widths, noise = view.widths, math.hypot(view.noise, LEAST_NOISE)
    centroid_error, size_error = TAIL_CENTROID_ERROR * noise, TAIL_SIZE_ERROR * noise
    table[_VALUE, 0], table[_GAIN], table[_TILT, 1] = view.energy_ev, 1.0, view.tilt_error
    table[_VARIANCE, _MOMENTS:] = (COMPONENT_ERROR * noise) ** 2
    table[_ENERGY, 0] = view.energy_error * view.energy_ev
    table[_SHIFTS + 1, 0] = centroid_error * widths[1].unblurred
    factors: list[tuple[float, ...]] = []
    for axis, width in enumerate(widths):
        row, size = 1 + axis, width.unblurred
        # Sharp features fade with any blur that is not in the configuration.
        unknown = max(BLUR_ERROR * width.blur**2, (width.most_blur**2 - width.blur**2) / NINETY)
        smear = (unknown + (SMEAR_ERROR * width.rms) ** 2) / size**2
        table[_VALUE, row], table[_BLUR, row] = math.log(width.rms), width.blur
        table[_SCALES + axis, row], table[_TAILS + axis, row] = view.size_error, size_error
        table[_SMEARS + axis, row] = unknown / width.rms**2 / 2
        stretch, fading = width.rms / size, -((width.shape_blur / size) ** 2) / 2
        factors.append((stretch, fading, -centroid_error, -size_error * stretch**2, -smear / 2))
    return factors
