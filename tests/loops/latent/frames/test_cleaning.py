from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from beamhelm.core.camera import BadFrame, Calibration
from beamhelm.loops.latent.frames.raw import as_frame
from beamhelm.loops.latent.frames.spot import find_spot
from rig.camera import measure

CALIBRATION = Calibration(
    pixel_m=20e-6, streak=10.0, dispersion_m=0.1, energy_ev=1e10, reference_px=128.0
)


def two_bunches(count=400_000):
    """A long drive bunch ahead of a short witness of higher energy: z (m) and energy (eV)."""
    rng = np.random.default_rng(0)
    witness = rng.random(count) < 0.25
    z = np.where(witness, rng.normal(-90e-6, 10e-6, count), rng.normal(40e-6, 35e-6, count))
    return z, 1.002e10 - 6e11 * z + rng.normal(0, 1.5e7, count)


Z_M, ENERGY_EV = two_bunches()


def photograph(calibration=CALIBRATION, size=(256, 256), peak=40_000, jitter_m=0.0, seed=0):
    """Independent of `Calibration.edges`: particles to sensor pixels, then ROI, bins and flips."""
    along = 128 + (Z_M + jitter_m) * calibration.streak / calibration.pixel_m
    delta = ENERGY_EV / calibration.energy_ev - 1
    across = calibration.reference_px + delta * calibration.dispersion_m / calibration.pixel_m
    x, y = (along, across) if calibration.streak_axis == "x" else (across, along)
    columns, rows = (
        first + step * np.arange(count + 1)
        for first, step, count in zip(calibration.origin_px, calibration.binning, size, strict=True)
    )
    light = np.histogram2d(y, x, (rows, columns))[0]
    light = light[:: -1 if calibration.flip[1] else 1, :: -1 if calibration.flip[0] else 1]
    rng = np.random.default_rng(seed)
    counts = light * peak / light.max() + rng.normal(2000, 400, light.shape)
    counts.flat[rng.integers(0, counts.size, 30)] = 65535
    return counts.clip(0, 65535).astype(np.uint16)


def test_sizes_are_unbiased_at_one_percent_noise():
    shots = [measure(photograph(seed=seed), CALIBRATION) for seed in range(6)]
    assert np.mean([s.z.rms for s in shots]) == pytest.approx(Z_M.std(), rel=0.005)
    assert np.mean([s.energy.rms for s in shots]) == pytest.approx(ENERGY_EV.std(), rel=0.005)
    assert np.mean([s.energy_ev for s in shots]) == pytest.approx(ENERGY_EV.mean(), abs=3e5)


@pytest.mark.parametrize(
    ("changes", "size", "jitter_m"),
    [
        ({}, (256, 256), 0),
        ({"streak": -10.0}, (256, 256), 0),
        ({"dispersion_m": -0.1}, (256, 256), 0),
        ({}, (256, 256), 40e-6),
        ({"streak_axis": "y", "flip": (True, False)}, (256, 256), 0),
        ({"origin_px": (12, 30), "binning": (2, 1), "flip": (True, True)}, (120, 210), 0),
        ({"pixel_m": 9e-6, "origin_px": (-300, -200), "reference_px": 150.0}, (803, 601), 0),
    ],
)
def test_every_view_gives_the_particles_own_phase_space(changes, size, jitter_m):
    calibration = replace(CALIBRATION, **changes)
    shot = measure(photograph(calibration, size, jitter_m=jitter_m), calibration)
    windows = [v.mean() + v.std() * np.linspace(-4, 4, 33) for v in (ENERGY_EV, Z_M)]
    truth = np.histogram2d(ENERGY_EV, Z_M, windows)[0] / Z_M.size
    assert np.abs(shot.shape.reshape(32, 2, 32, 2).sum(axis=(1, 3)) - truth).sum() / 2 < 0.03
    assert shot.z.rms == pytest.approx(Z_M.std(), rel=0.01)
    assert shot.energy_ev == pytest.approx(ENERGY_EV.mean(), abs=0.02 * ENERGY_EV.std())


@pytest.mark.parametrize("carried_as", [np.int16, np.int32, np.float64])
def test_counts_that_arrive_negative_are_restored(carried_as):
    frame = photograph()
    flat = np.pad(frame.view(np.int16).ravel(), (0, 100)).astype(carried_as)
    assert flat.min() < -30_000
    assert find_spot(as_frame(flat, 256.0, 256.0)).rms_px == pytest.approx(find_spot(frame).rms_px)


def test_a_frame_with_its_background_subtracted_stays_signed():
    frame = photograph(peak=20_000).clip(0, 30_000)
    subtracted = frame.astype(np.int16) - 2000
    assert find_spot(subtracted).rms_px == pytest.approx(find_spot(frame).rms_px, rel=1e-3)


def test_a_dark_frame_removes_a_reflection():
    frame = photograph()
    dark = np.zeros_like(frame)
    dark[200:230, 20:50] = 3000
    frame = np.minimum(frame, 60_000)
    clean = find_spot(frame).centroid_px
    assert find_spot(frame + dark).centroid_px != pytest.approx(clean, abs=1)
    assert find_spot(frame + dark, dark=dark).centroid_px == pytest.approx(clean, abs=0.01)


def test_a_stray_speck_is_not_a_bunch():
    frame = photograph()
    clean = find_spot(frame).rms_px
    frame[230:234, 20:24] += 9000
    assert find_spot(frame).rms_px == pytest.approx(clean, rel=1e-3)


def test_a_filament_one_pixel_wide_is_not_taken_for_hot_pixels():
    frame = np.random.default_rng(0).normal(100, 3, (128, 128)).astype(np.uint16)
    frame[range(30, 100), range(30, 100)] += np.arange(1000, 1070, dtype=np.uint16)
    assert find_spot(frame).counts == pytest.approx(70 * 1035, rel=0.04)


@pytest.mark.parametrize(
    ("fault", "frame", "changes"),
    [
        ("no beam", lambda: photograph(peak=0), {}),
        ("no beam", lambda: np.zeros((64, 64), np.uint16), {}),
        ("no beam", lambda: np.full((64, 64), np.nan), {}),
        ("saturated", lambda: photograph(peak=90_000), {}),
        ("saturated", lambda: np.minimum(photograph() // 8, 4095), {}),
        ("clipped", lambda: photograph(jitter_m=150e-6), {}),
        ("clipped", lambda: photograph()[110:], {}),
        ("TCAV off", photograph, {"blur_px": (30.0, 1.0)}),
        ("no calibration", photograph, {"streak": 0.0}),
        ("no calibration", photograph, {"dispersion_m": 0.0}),
        ("wrong size", lambda: photograph()[:1], {}),
    ],
)
def test_refusals(fault, frame, changes):
    assert measure(frame(), replace(CALIBRATION, **changes)).fault == fault


@pytest.mark.parametrize("sizes", [(256, 257), (128, 256), (np.nan, 256), (0, 0), (np.inf, 1)])
def test_sizes_that_do_not_fit_the_data_are_refused(sizes):
    assert as_frame(photograph().ravel(), *sizes).fault == "wrong size"


@given(
    arrays(
        st.sampled_from(["u1", "i1", "u2", "i2", "i4", "u8", "f2", "f4", "f8"]),
        array_shapes(min_dims=2, max_dims=2, min_side=6, max_side=24),
    )
)
def test_any_array_gives_finite_numbers_or_a_reason(frame):
    shot = measure(frame, CALIBRATION)
    assert isinstance(shot, BadFrame) or np.isfinite([shot.z.rms, *shot.shape.flat]).all()
