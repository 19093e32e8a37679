"""Random magnet and instrument errors: Gaussian, and cut at two standard deviations.

The paper gives only the mean uncorrected orbit, 651 µm. These magnet errors reproduce it.
"""

from dataclasses import dataclass

import numpy as np

from beamhelm.core.arrays import Floats, Mask

HARD_SCALE = 2.4
"""Magnet errors this many times larger make the hard ensemble."""

MAGNET_SHIFT_M, MAGNET_ROLL_RAD = 8e-6, 13.5e-6
DIPOLE_SHIFT_M, DIPOLE_ROLL_RAD = 13.5e-6, 27e-6
STRENGTH = 2.7e-5
BPM_OFFSET_M, BPM_GAIN, BPM_NOISE_M = 20e-6, 0.01, 1e-6
CORRECTOR_GAIN = 0.02


@dataclass(frozen=True, eq=False)
class MagnetErrors:
    """One row for each magnet."""

    shift_m: Floats
    """Horizontal and vertical."""
    roll_rad: Floats
    strength: Floats
    """As a fraction of the field."""


@dataclass(frozen=True)
class InstrumentErrors:
    bpm_offset_m: Floats
    bpm_gain: Floats
    corrector_gain: Floats


def draw_magnet_errors(rng: np.random.Generator, dipoles: Mask, scale: float) -> MagnetErrors:
    """`dipoles` says which of the magnets are dipoles."""
    unit = scale * _cut_normal(rng, 4 * len(dipoles)).reshape(4, -1)
    return MagnetErrors(
        shift_m=(unit[:2] * np.where(dipoles, DIPOLE_SHIFT_M, MAGNET_SHIFT_M)).T,
        roll_rad=unit[2] * np.where(dipoles, DIPOLE_ROLL_RAD, MAGNET_ROLL_RAD),
        strength=unit[3] * STRENGTH,
    )


def draw_instrument_errors(
    rng: np.random.Generator, bpms: int, correctors: int
) -> InstrumentErrors:
    return InstrumentErrors(
        bpm_offset_m=BPM_OFFSET_M * _cut_normal(rng, bpms),
        bpm_gain=1 + BPM_GAIN * _cut_normal(rng, bpms),
        corrector_gain=1 + CORRECTOR_GAIN * _cut_normal(rng, correctors),
    )


def _cut_normal(rng: np.random.Generator, count: int) -> Floats:
    values = rng.standard_normal(count)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(int(outside.sum()))
    return values
