"""The direct measurement against particles, photographed by code that shares none of ours."""

import numpy as np
import pytest
from scipy.constants import speed_of_light

from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.diagnostics import CurrentProfile
from beamhelm.loops.latent.frames.summary import pack, unpack
from beamhelm.loops.latent.instruments import ProfileMonitor
from rig.camera import CHARGE_C, FREQUENCY_HZ, PARTICLES, camera_with, gaussian, photograph, read


def holds(quantity, truth):
    return quantity.low <= truth <= quantity.high


def test_a_single_bunch_of_ten_microns(rng):
    z, energy = gaussian(rng, 10e-6)
    found = read(camera_with(streak=2.0), photograph(z, energy, rng, streak=2.0)).measured
    assert found["bunch_length"].value == pytest.approx(10e-6, rel=0.03)
    peak_a = CHARGE_C * speed_of_light / (10e-6 * np.sqrt(2 * np.pi))
    assert holds(found["peak_current"], peak_a)
    assert "bunch_spacing" not in found


def test_a_flat_top_with_its_chirp_and_slices(rng):
    z = rng.uniform(-100e-6, 100e-6, PARTICLES)
    energy = 1e10 - 8e11 * z + rng.normal(0, 8e6, PARTICLES)
    found = read(camera_with(), photograph(z, energy, rng)).measured
    expected = {
        "bunch_length": z.std(),
        "energy_spread": energy.std(),
        "chirp": -8e11,
        "slice_energy_spread": 8e6,
        "peak_current": CHARGE_C * speed_of_light / 200e-6,
    }
    for key, value in expected.items():
        assert found[key].value == pytest.approx(value, rel=0.03), key
    assert found["energy"].value == pytest.approx(1e10, rel=1e-4)
    z_m, inside = found["z"].value, np.abs(found["z"].value) < 90e-6
    assert found["slice_energy"].value[inside] == pytest.approx(-8e11 * z_m[inside], abs=2e6)
    charge_c = np.trapezoid(found["current_profile"].value, z_m) / speed_of_light
    assert charge_c == pytest.approx(CHARGE_C, rel=0.01)


@pytest.mark.parametrize("streak", [6.0, -6.0])
def test_two_bunches_are_told_apart_at_either_crossing(streak, rng):
    trailing = rng.random(PARTICLES) < 0.25
    z = rng.normal(np.where(trailing, -110e-6, 40e-6), np.where(trailing, 12e-6, 28e-6))
    energy = 1e10 - 5e11 * z + rng.normal(0, 1e7, PARTICLES)
    found = read(camera_with(streak=streak), photograph(z, energy, rng, streak=streak)).measured
    expected = {
        "bunch_spacing": 150e-6,
        "leading_length": 28e-6,
        "trailing_length": 12e-6,
        "trailing_charge": CHARGE_C / 4,
        "leading_share": 0.75,
    }
    for key, value in expected.items():
        assert found[key].value == pytest.approx(value, rel=0.03), key


def test_two_bunches_that_overlap_in_z_are_told_apart_in_energy(rng):
    trailing = rng.random(PARTICLES) < 0.25
    z = rng.normal(np.where(trailing, -20e-6, 0), np.where(trailing, 12e-6, 40e-6))
    energy = rng.normal(np.where(trailing, 1.006e10, 0.998e10), 1e7)
    found = read(camera_with(), photograph(z, energy, rng)).measured
    assert found["bunch_spacing"].value == pytest.approx(20e-6, rel=0.03)
    assert found["trailing_length"].value == pytest.approx(12e-6, rel=0.03)


def test_a_tilt_is_allowed_for_until_both_crossings_remove_it(rng):
    camera, (z, energy) = camera_with(), gaussian(rng, 60e-6)

    def length(streak, stamp_s):
        frame = photograph(z, energy, rng, streak=streak, tilt=0.6)
        return read(camera, frame, stamp_s, streak=streak).measured

    first = length(6.0, 1.0)["bunch_length"]
    assert first.value == pytest.approx(66e-6, rel=0.01)
    assert holds(first, 60e-6)
    for stamp_s, streak in enumerate([6.0] * 3 + [-6.0] * 4 + [6.0], 2):
        found = length(streak, stamp_s)
        if stamp_s > 4:
            assert found["bunch_length"].value == pytest.approx(60e-6, rel=0.01)
    assert found["tilt"].value == pytest.approx(0.1, abs=0.005)
    assert found["bunch_length"].high < 1.02 * found["bunch_length"].value
    next_day = length(6.0, 86_400.0)["bunch_length"]
    assert next_day.high > 1.1 * next_day.value


@pytest.mark.parametrize(("later_s", "spread_ev"), [(600.0, 2e7), (1.0, 3e7)])
def test_two_different_beams_are_not_taken_for_a_tilt(later_s, spread_ev, rng):
    camera = camera_with()
    read(camera, photograph(*gaussian(rng, 60e-6), rng), 1.0)
    frame = photograph(*gaussian(rng, 50e-6, spread_ev), rng, streak=-6.0)
    found = read(camera, frame, 1.0 + later_s, streak=-6.0).measured
    assert "tilt" not in found
    assert found["bunch_length"].value == pytest.approx(50e-6, rel=0.01)


def test_microns_per_degree_and_the_age_of_a_calibration(rng):
    um_per_deg = 6e6 * speed_of_light / (360 * FREQUENCY_HZ)
    camera = camera_with(streak=None, um_per_deg=um_per_deg, calibrated_at="2024-01-01T00:00:00Z")
    found = read(camera, photograph(*gaussian(rng, 60e-6), rng), 1_704_070_800.0).measured
    assert found["bunch_length"].value == pytest.approx(60e-6, rel=0.01)
    assert found["calibration_age"].value == 3600


def test_with_no_dipole_and_no_charge_only_what_is_known_is_given(rng):
    camera = camera_with(dipole=False, dispersion_m=None, energy_ev=None, charge_c=None)
    found = read(camera, photograph(*gaussian(rng, 60e-6), rng)).measured
    assert found["bunch_length"].value == pytest.approx(60e-6, rel=0.01)
    assert not found.keys() & {"energy", "chirp", "peak_current", "current_profile"}


@pytest.mark.parametrize("step_m", [2e-6, -2e-6])
def test_a_current_profile_in_kiloamperes(step_m, rng):
    z = step_m * (np.arange(300) - 150)
    kiloamperes = 9 * np.exp(-(((z - 50e-6) / 20e-6) ** 2) / 2)
    kiloamperes += 6 * np.exp(-(((z + 90e-6) / 10e-6) ** 2) / 2) + rng.normal(0, 0.02, 300)
    monitor = ProfileMonitor("p", CurrentProfile(pv="P", step_m=step_m, scale=1e3), 0)
    found = monitor.read(Waveform(kiloamperes, 0.0), monitor.constants).measured
    assert found["peak_current"].value == pytest.approx(9e3, rel=0.02)
    assert found["bunch_spacing"].value == pytest.approx(140e-6, rel=0.01)
    assert found["leading_share"].value == pytest.approx(0.75, abs=0.01)


def test_a_summary_gives_exactly_what_its_frames_gave(rng):
    frames = [photograph(*gaussian(rng, 60e-6), rng), np.zeros((64, 64), np.uint16)]
    earlier = tuple(Waveform(frame, stamp_s) for stamp_s, frame in enumerate(frames))
    camera = camera_with()
    live = camera.read(Waveform(frames[0], 2.0, earlier=earlier), camera.constants)
    replayed = camera_with().read(
        Waveform(np.zeros(0), 2.0, summary=live.summary), camera.constants
    )
    assert [bool(measured) for _, measured in replayed.earlier] == [True, False]
    assert np.array_equal(replayed.observation.shape, live.observation.shape)
    for key, quantity in live.measured.items():
        assert np.array_equal(replayed.measured[key].value, quantity.value)
    assert len(pack(unpack(live.summary)[-1:])) < 8000


@pytest.mark.parametrize(("streak", "chirp"), [(0.0, 0.0), (2.0, 0.0), (2.0, -2e12)])
def test_an_unknown_resolution_is_allowed_for(streak, chirp, rng):
    z, energy = gaussian(rng, 20e-6, 4e6)
    frame = photograph(z, energy + chirp * z, rng, streak=streak, spot_px=3.0)
    camera = camera_with(streak=2.0, blur_px=None, tilt_error=0.0, tcav_on={"pv": "ON"})
    found = read(camera, frame).measured
    length = found["bunch_length"]
    assert length.low <= z.std() * streak / 2 < 0.85 * length.value
    assert found["resolution"].high > 15e-6
    assert holds(found["slice_energy_spread"], 4e6)
    # A chirp shows how sharp the camera is, and so gives a lower limit.
    assert (length.low > 15e-6) == bool(chirp)


@pytest.mark.parametrize("halo", [0.0, 0.3])
@pytest.mark.parametrize("spot_px", [1.0, 8.0])
def test_with_no_switch_and_no_resolution_only_a_frame_that_shows_its_streak_is_measured(
    spot_px, halo, rng
):
    z, energy = gaussian(rng, 60e-6, 4e6)
    energy -= 5e11 * z
    spots_px = spot_px * np.where(rng.random(PARTICLES) < halo, 3, 1)
    on, off = (photograph(z, energy, rng, streak=one, spot_px=spots_px) for one in (6.0, 0.0))
    camera = camera_with(blur_px=None)
    earlier = Waveform(on, 0.0), Waveform(off, 1.0)
    reading = camera.read(Waveform(off, 2.0, earlier=earlier), camera.constants)
    assert str(reading.observation).startswith("TCAV off")
    assert not reading.measured
    (_, streaked), (_, unstreaked) = reading.earlier
    assert holds(streaked["bunch_length"], 60e-6)
    assert not unstreaked


def test_with_no_dipole_either_a_streak_is_known_by_its_length(rng):
    z, energy = gaussian(rng, 40e-6, 4e6)
    camera = camera_with(blur_px=None, dipole=False, dispersion_m=None, energy_ev=None)
    on, off = (photograph(z, energy, rng, streak=one, spot_px=3.0) for one in (6.0, 0.0))
    assert holds(read(camera, on).measured["bunch_length"], 40e-6)
    assert str(read(camera, off).observation).startswith("TCAV off")


def test_a_profile_of_unknown_resolution_allows_for_it(rng):
    z = 2e-6 * (np.arange(300) - 150)
    seen = np.exp(-((z / np.hypot(20e-6, 15e-6)) ** 2) / 2) + rng.normal(0, 0.002, 300)
    monitor = ProfileMonitor("p", CurrentProfile(pv="P", step_m=2e-6), 0)
    assert holds(
        monitor.read(Waveform(seen, 0.0), monitor.constants).measured["bunch_length"], 2e-5
    )


def test_one_folded_bunch_is_not_taken_for_two(rng):
    along = rng.normal(0, 1, PARTICLES)
    z, energy = 80e-6 * np.cos(1.6 * along), 1e10 + 3e7 * along + rng.normal(0, 3e6, PARTICLES)
    found = read(camera_with(), photograph(z, energy, rng)).measured
    assert found["bunch_length"].value == pytest.approx(z.std(), rel=0.03)
    assert "bunch_spacing" not in found


def test_a_short_bunchs_length_allows_for_a_halo_under_the_other(rng):
    trailing = rng.random(PARTICLES) < 0.25
    z = rng.normal(np.where(trailing, -110e-6, 40e-6), np.where(trailing, 10e-6, 20e-6))
    z += rng.normal(0, 60e-6, PARTICLES) * (rng.random(PARTICLES) < 0.02)
    found = read(camera_with(tilt_error=0.0), photograph(z, 1e10 - 5e11 * z, rng)).measured
    assert holds(found["trailing_length"], z[trailing].std())
    assert found["trailing_length"].high < 1.5 * z[trailing].std()
