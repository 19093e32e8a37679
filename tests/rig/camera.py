"""A latent loop's camera, handed frames directly; and frames made without Beamhelm's own code."""

from dataclasses import asdict

import numpy as np

from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.diagnostics import Camera
from beamhelm.loops.latent.tcav import TcavCamera

PARTICLES, CHARGE_C, FREQUENCY_HZ = 400_000, 1e-9, 11.424e9
ROWS, COLUMNS = 192, 256
KEYS = {
    "pixel_m": 10e-6,
    "streak": 6.0,
    "dispersion_m": 0.05,
    "energy_ev": 1e10,
    "reference_px": ROWS / 2,
    "blur_px": [1.0, 1.0],
    "charge_c": CHARGE_C,
    "frequency_hz": FREQUENCY_HZ,
}


def gaussian(rng, length_m, spread_ev=2e7, count=PARTICLES):
    return rng.normal(0, length_m, count), rng.normal(1e10, spread_ev, count)


def photograph(z, energy, rng, streak=6.0, tilt=0.0, spot_px=1.0):
    """The sensor of `KEYS`, with a pedestal, noise of 0.3% of the peak, and hot pixels."""
    x = COLUMNS / 2 + (streak + tilt) * z / 10e-6 + rng.normal(0, spot_px, len(z))
    y = ROWS / 2 + (energy / 1e10 - 1) * 0.05 / 10e-6 + rng.normal(0, 1.0, len(z))
    seen = (x >= 0) & (x < COLUMNS) & (y >= 0) & (y < ROWS)
    light = np.bincount((y.astype(int) * COLUMNS + x.astype(int))[seen], minlength=ROWS * COLUMNS)
    counts = 30_000 * light / max(light.max(), 1) + rng.normal(1000, 100, light.shape)
    counts[::5003] += 20_000
    return counts.reshape(ROWS, COLUMNS).astype(np.uint16)


def camera_with(**keys):
    return TcavCamera("cam", Camera(image="pva://CAM", **KEYS | keys), 0)


def read(camera, frame, stamp_s=0.0, **values):
    return camera.read(Waveform(frame, stamp_s), camera.constants | values)


def measure(frame, calibration):
    """The view that a tracker would be given, or the refusal."""
    return read(camera_with(**asdict(calibration)), frame).observation
