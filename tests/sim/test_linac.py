import re

import numpy as np
import pytest

from beamhelm.core.camera import Calibration
from beamhelm.core.loopback import loopback_environment
from beamhelm.loops.latent.frames.raw import as_frame
from beamhelm_sim import example
from beamhelm_sim.fault_client import switch_fault
from beamhelm_sim.fault_names import Fault
from rig.camera import measure
from rig.waiting import until

EXTRAS = """
[loops.latent.spectra.BC14]
place = "BC14"
pv = "SIM:SPECTRUM"
first_ev = 4.9e9
step_ev = -3.5e6

[loops.latent.measurements.toroid]
place = "IP"
pv = "SIM:TOROID"
quantity = "charge"
scale = 1e-9
noise = 0.001
"""


@pytest.fixture(scope="module")
def simulator(simulate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("linac")
    loops = example.latent_loop(folder) + EXTRAS + example.spacing_loop(folder)
    loops = loops.replace('"SIM:LI:TRUE:LI15:charge"', '{ pv = "SIM:CAM2:CHARGE", scale = 1e-9 }')
    (folder / "beamhelm.toml").write_text(loops)
    with simulate(folder / "beamhelm.toml") as started:
        yield started


def shoot(sim):
    """The last camera's next frame, calibrated from its PVs alone."""
    data = sim.next("SIM:CAM3:image1:ArrayData").data

    def pair(name):
        return tuple(int(sim.get(f"SIM:CAM3:cam1:{name}{axis}_RBV")) for axis in "XY")

    calibration = Calibration(
        10e-6,
        sim.get("SIM:TCAV3:STREAK"),
        *(sim.get(f"SIM:CAM3:{name}") for name in ("DISPERSION", "ENERGY", "REFERENCE_PX")),
        origin_px=pair("Min"),
        binning=pair("Bin"),
        flip=pair("Reverse"),
        blur_px=(0.8, 0.8),
    )
    sizes = (sim.get(f"SIM:CAM3:image1:ArraySize{axis}_RBV") for axis in (0, 1))
    return measure(as_frame(data.astype(np.int16), *sizes), calibration)


def test_frames_arrive_signed_and_show_the_true_beam(sim):
    data = sim.read("SIM:CAM3:image1:ArrayData").data
    assert (data.itemsize, data.min() < -20_000) == (2, True)
    shot = shoot(sim)
    assert shot.z.rms == pytest.approx(sim.get("SIM:LI:TRUE:IP:bunch_length"), rel=0.15)
    assert shot.energy_ev == pytest.approx(sim.get("SIM:LI:TRUE:IP:energy"), rel=2e-3)


def test_the_other_zero_crossing_shows_the_same_beam(sim):
    streak, first = sim.get("SIM:TCAV3:STREAK"), shoot(sim).shape
    switch_fault(Fault.OTHER_CROSSING, ["TCAV3"])
    other = shoot(sim).shape
    assert sim.get("SIM:TCAV3:STREAK") == -streak
    assert np.abs(other - first).sum() < np.abs(other[:, ::-1] - first).sum() / 2


@pytest.mark.parametrize(
    ("pv", "on", "off", "fault"),
    [
        ("SIM:FAULT:NO_BEAM", "TCAV3", "off", "no beam"),
        ("SIM:FAULT:SATURATED", "TCAV3", "off", "saturated"),
        ("SIM:CAM3:SCREEN_IN", 0.0, 1.0, "no beam"),
        ("SIM:TCAV3:ON", 0.0, 1.0, "TCAV off"),
    ],
)
def test_camera_faults(sim, pv, on, off, fault):
    assert sim.put(pv, on)
    assert shoot(sim).fault == fault
    assert sim.put(pv, off)


def test_spectra_and_scalars_follow_the_configuration(sim):
    counts = sim.read("SIM:SPECTRUM").data - 100
    mean_ev = np.average(4.9e9 - 3.5e6 * np.arange(counts.size), weights=counts)
    assert mean_ev == pytest.approx(sim.get("SIM:LI:TRUE:BC14:energy"), rel=3e-3)
    assert sim.get("SIM:TOROID") == pytest.approx(1.6, rel=0.03)


def test_a_cameras_charge_pv_is_the_pulses_own_charge(sim):
    def agree():
        true_nc = 1e9 * sim.get("SIM:LI:TRUE:LI15:charge")
        return sim.get("SIM:CAM2:CHARGE") == pytest.approx(true_nc, rel=1e-9)

    until(agree)


def test_the_knob_undoes_a_phase_step(sim):
    def spacing_um():
        """Of ten pulses, each of which jitters by 1.3 um."""
        pv = "SIM:LI:TRUE:IP:bunch_spacing"
        seen = {sim.next(pv).data[0]}
        until(lambda: seen.add(sim.get(pv)) or len(seen) == 10)
        return 1e6 * np.mean(list(seen))

    before = spacing_um()
    switch_fault(Fault.PHASE_STEP, [example.KNOB])
    assert spacing_um() == pytest.approx(before - 15, abs=5)
    assert sim.put("SIM:LI:L2_phase:SP", -38.65)
    until(lambda: sim.get("SIM:LI:L2_phase:RB") < -38.64)
    assert spacing_um() == pytest.approx(before, abs=8)


def test_a_loop_with_no_model_needs_no_place_and_one_that_is_not_simulated_is_named(
    simulate, tmp_path, monkeypatch
):
    latent = re.sub(r"(?m)^(place|outputs) = .*", "", example.latent_loop(tmp_path, "none"))
    tune = '[loops.tune]\nkind = "feedback"\ndevices = "tune.csv"\n'
    (tmp_path / "beamhelm.toml").write_text(latent + tune)
    with simulate(tmp_path / "beamhelm.toml") as sim:
        for name, value in loopback_environment(sim.port).items():
            monkeypatch.setenv(name, value)
        assert sim.get("SIM:CAM1:ENERGY") == pytest.approx(10e9, rel=0.01)
        assert "tune: not simulated" in sim.log
