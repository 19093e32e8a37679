"""Turns a TCAV frame into (z,E) in physical units."""

import math

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Shapes, overlap, window_edges
from beamhelm.core.camera import BadFrame, Calibration, Frame, PhaseSpace
from beamhelm.loops.latent.frames.spot import Spot, find_spot

LEAST_STREAK = 1.3
"""A streak must be this many times the unstreaked spot's size, or the TCAV is taken to be off."""


def measure(
    frame: Frame, calibration: Calibration, bins: int = 128, dark: Frame | None = None
) -> PhaseSpace | BadFrame:
    """Clean one frame of raw counts, and rebin it onto `bins` by `bins` standard pixels."""
    if refusal := _check(calibration):
        return refusal
    spot = find_spot(frame, calibration.bit_depth, dark)
    if isinstance(spot, BadFrame):
        return spot
    if spot.flaw:
        return spot.flaw
    along = "xy".index(calibration.streak_axis)
    z_edges, energy_edges = calibration.edges((frame.shape[0], frame.shape[1]))
    _, z_rms_m, to_z = _axis(spot, along, z_edges, bins)
    energy_ev, energy_rms_ev, to_energy = _axis(spot, 1 - along, energy_edges, bins)
    blur_z_m, blur_energy_ev = calibration.blur
    if z_rms_m < LEAST_STREAK * blur_z_m:
        return BadFrame(
            "TCAV off", f"the streak is only {z_rms_m / blur_z_m:.2f} times the unstreaked spot"
        )
    shape = (to_energy @ (spot.pixels.T if along else spot.pixels) @ to_z.T).astype(np.float64)
    return PhaseSpace(
        shape=shape / shape.sum(),
        z_rms_m=z_rms_m,
        energy_ev=energy_ev,
        energy_rms_ev=energy_rms_ev,
        blur_z_m=blur_z_m,
        blur_energy_ev=blur_energy_ev,
        counts=spot.counts,
        peak_to_noise=spot.peak_to_noise,
    )


def _check(calibration: Calibration) -> BadFrame | None:
    """Its numbers may come from PVs, which read zero until someone has calibrated."""
    sound = {
        "pixel_m": calibration.pixel_m > 0,
        "streak": calibration.streak != 0,
        "dispersion_m": calibration.dispersion_m != 0,
        "energy_ev": calibration.energy_ev > 0,
        "reference_px": True,
    }
    for name, in_range in sound.items():
        value = getattr(calibration, name)
        if not (in_range and math.isfinite(value)):
            return BadFrame("no calibration", f"{name} is {value:g}")
    if min(calibration.binning) < 1:
        return BadFrame("no calibration", f"the binning is {calibration.binning}")
    return None


def _axis(spot: Spot, axis: int, edges: Floats, bins: int) -> tuple[float, float, Shapes]:
    """The centroid and rms in the units of `edges`, and the matrix that rebins onto the window."""
    step = float(edges[1] - edges[0])
    centre_px, rms_px = spot.centroid_px[axis] + 0.5, spot.rms_px[axis]
    source = spot.corner_px[axis] + np.arange(spot.pixels.shape[1 - axis] + 1.0)
    rebin = overlap(source, window_edges(centre_px, rms_px, bins))
    ascending = rebin if step > 0 else rebin[::-1].copy()
    return float(edges[0]) + step * centre_px, abs(step) * rms_px, ascending
