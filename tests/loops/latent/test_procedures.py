"""The calibration procedures, under the guard, on a machine in memory."""

import numpy as np
import pytest
from scipy.constants import speed_of_light

from beamhelm.core.commands import Abort, SetMode
from beamhelm.core.errors import BeamhelmError, RefusedError, UnconfirmedError
from beamhelm.core.snapshot import Waveform
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble
from beamhelm.loops.latent.commands import ForgetCalibration, MeasureResolution, ScanPhase, TakeDark
from beamhelm.loops.latent.config import LatentLoop
from rig.camera import FREQUENCY_HZ, KEYS, gaussian, photograph

PHASE = {"pv": "PHASE", "min": -100.0, "max": 100.0, "max_step": 0.5, "raising": "advances"}
WAVE_NUMBER = 2 * np.pi * FREQUENCY_HZ / speed_of_light


class Bench:
    """A TCAV whose kick goes as sin(ωt + φ), with a streak of 6 at φ = 90° and t = -z/c."""

    def __init__(self, folder, permits=({"pv": "PERMIT", "min": 0.5},), **keys):
        camera = KEYS | {"image": "pva://CAM", "tcav_on": {"pv": "ON"}, "phase": PHASE} | keys
        config = LatentLoop(tracker="none", cameras={"cam": camera}, permits=permits)
        self.folder, self.rng = folder, np.random.default_rng(0)
        self.z, self.energy = gaussian(self.rng, 40e-6, count=20_000)
        self.beam, self.tcav, self.kick, self.reflection, self.phases = True, True, 1.0, 0, []
        parts = assemble(config)
        parts.kept.read(folder)
        self.machine = MemoryMachine(parts.wiring, self._sense)
        self.machine.setpoints[:] = 90.0
        self.loop = Loop(parts, config, self.machine)
        self.measured()

    def _sense(self, setpoints, time_s):
        self.phases.append(setpoints[0])
        phase = np.radians(setpoints[0] - 90) - WAVE_NUMBER * self.z
        apparent_z = -np.sin(phase) / WAVE_NUMBER * self.tcav * self.kick
        count = len(self.z) * self.beam
        frame = photograph(apparent_z[:count], self.energy[:count], self.rng, spot_px=4.0)
        frame[20:40, 20:50] += self.reflection
        read = {"ON": float(self.tcav), "PHASE": setpoints[0]}
        sensors = np.array([read[one.pv] for one in self.machine._wiring.sensors])
        return sensors, {"cam": Waveform(frame, time_s)}

    def measured(self, key="bunch_length"):
        estimate = [self.loop.tick() for _ in range(3)][-1].proposal.estimate
        return estimate and estimate.quantities[f"cam:measured:{key}"].value

    def run(self, command=None):
        if command:
            self.loop.command(command)
        concluded = None
        for _ in range(300):
            self.loop.tick()
            if done := self.loop.completed:
                concluded, self.loop.completed = (
                    concluded or done.conclude(self.loop, self.folder),
                    None,
                )
            if not self.loop.procedure:
                return concluded or self.loop.outcome
        raise AssertionError(self.loop.last.reason)


def test_a_dark_frame_needs_no_permit_removes_a_reflection_and_outlives_a_restart(tmp_path):
    bench = Bench(tmp_path)
    clean = bench.measured()
    assert "show a beam" in bench.run(TakeDark(shots=3)).message
    bench.reflection = 4000
    assert bench.measured() > 1.2 * clean
    bench.beam, bench.machine.conditions[:] = False, 0.0
    assert bench.run(TakeDark(shots=8, confirm=True)).ok
    again = Bench(tmp_path)
    again.reflection = 4000
    assert again.measured() == pytest.approx(clean, rel=0.01)
    assert bench.loop.writes == 0


def test_the_resolution_is_measured_only_with_the_tcav_off(tmp_path):
    bench = Bench(tmp_path, streak=6.0)
    assert "does not say that the TCAV is off" in bench.run(MeasureResolution(shots=3)).message
    bench.tcav = False
    assert bench.run(MeasureResolution(shots=5)).ok
    bench.tcav = True
    assert bench.measured("resolution") == pytest.approx(4 * 10e-6 / 6, rel=0.02)
    assert bench.measured() == pytest.approx(bench.z.std(), rel=0.005)
    bench.loop.command(ForgetCalibration(what="resolution"))
    assert bench.measured("resolution") < 2e-6


def test_without_a_switch_a_streak_is_not_taken_for_the_resolution(tmp_path):
    bench = Bench(tmp_path, tcav_on=None)
    with pytest.raises(UnconfirmedError, match="no PV says"):
        bench.run(MeasureResolution())
    assert "seems on" in bench.run(MeasureResolution(shots=3, confirm=True)).message


def test_without_a_switch_the_spot_is_measured_though_it_has_passed_for_a_streak(tmp_path):
    """The configured `blur_px` is far too small, which is the reason to measure it."""
    bench = Bench(tmp_path, tcav_on=None)
    bench.tcav = False
    assert all(bench.measured() < 10e-6 for _ in range(12))
    assert bench.run(MeasureResolution(shots=3, confirm=True)).ok
    bench.tcav = True
    assert bench.measured("resolution") == pytest.approx(4 * 10e-6 / 6, rel=0.02)


@pytest.mark.parametrize(
    ("shortening", "later_s", "chirp"), [(0.6, 0, 0), (0.3, 3600, 0), (0.3, 0, 5e12)]
)
def test_a_bunch_that_has_shortened_does_not_pass_for_the_spot(
    tmp_path, shortening, later_s, chirp
):
    bench = Bench(tmp_path, tcav_on=None)
    bench.z = shortening * bench.z
    bench.energy = bench.energy + chirp * bench.z
    bench.machine.time_s += later_s
    bench.measured()
    assert "seems on" in bench.run(MeasureResolution(shots=3, confirm=True)).message


@pytest.mark.parametrize(
    "keys", [{"streak": None}, {"streak": 4.0, "phase": PHASE | {"raising": None}}]
)
def test_a_scan_gives_the_signed_streak_and_goes_back(keys, tmp_path):
    bench = Bench(tmp_path, blur_px=[4.0, 1.0], **keys)
    bench.energy = bench.energy + 5e11 * bench.z
    outcome = bench.run(ScanPhase(shots=2))
    assert outcome.ok, outcome.message
    assert (min(bench.phases), max(bench.phases), bench.phases[-1]) == pytest.approx((89, 91, 90))
    assert np.abs(np.diff(bench.phases)).max() <= 0.5
    assert bench.measured() == pytest.approx(bench.z.std(), rel=0.01)
    assert bench.measured("calibration_age") < 2
    # An operator goes to the other crossing by hand, which must not trip a closed loop.
    bench.loop.command(SetMode(mode="closed", confirm=True))
    for phase in (90.0, -90.0):
        bench.machine.setpoints = np.array([phase])
        assert bench.measured("chirp") == pytest.approx(5e11, rel=0.05)
    assert bench.loop.mode == "closed"


def test_a_scan_that_moves_no_beam_changes_nothing(tmp_path):
    bench = Bench(tmp_path)
    bench.kick = 0.0
    assert "did not move clearly" in bench.run(ScanPhase(shots=1)).message
    assert (bench.phases[-1], list(tmp_path.iterdir())) == (90.0, [])


def test_a_scan_needs_an_actuator_and_a_permit_and_can_be_aborted(tmp_path):
    with pytest.raises(RefusedError, match="permits"):
        Bench(tmp_path, permits=()).run(ScanPhase())
    bench = Bench(tmp_path)
    bench.loop.command(ScanPhase())
    for _ in range(10):
        bench.loop.tick()
    assert bench.phases[-1] < 89.1
    assert "aborted" in bench.run(Abort()).message
    assert bench.phases[-1] == 90.0
    bench.loop.command(ScanPhase())
    bench.machine.conditions[:] = 0.0
    assert "tripped" in bench.run().message
    assert bench.phases[-1] == 90.0


def test_another_cameras_calibration_or_a_damaged_one_is_not_used(tmp_path):
    bench = Bench(tmp_path)
    bench.tcav = False
    bench.run(MeasureResolution(shots=2))
    with pytest.raises(BeamhelmError, match="measured on pva://CAM"):
        Bench(tmp_path, image="pva://OTHER")
    for text in ('{"version": 2', '{"pv": "pva://CAM", "resolution": [NaN, 0, 0]}'):
        (tmp_path / "calibration-cam.json").write_text(text)
        with pytest.raises(BeamhelmError, match=r"cam\.json is not used: it (is damaged|holds a)"):
            Bench(tmp_path)
