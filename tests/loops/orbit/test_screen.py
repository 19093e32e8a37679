"""Wrong BPMs steer nothing, or raise a warning; healthy ones are not left out."""

import numpy as np
import pytest

from beamhelm.core.commands import Adjust, Load, SetValues
from beamhelm.loops.orbit.assembly import orbit_parts
from beamhelm.loops.orbit.commands import SetOffsets
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant
from rig.linear_loop import LinearLoop
from rig.toy_ring import ToyRing


@pytest.fixture(scope="module")
def on_quadrupoles():
    """The response of a ring with more correctors than BPMs."""
    return load_ring(correctors="Q*").response


@pytest.fixture(scope="module")
def quadrupole_kicks(on_quadrupoles):
    return on_quadrupoles / np.abs(on_quadrupoles).max(axis=0)


@pytest.fixture(params=["Elettra", "as many correctors as BPMs"])
def rig(request, ring):
    if request.param == "Elettra":
        return LinearLoop(ring.response, draw_plant(ring, 1).orbit).close(40)
    return LinearLoop(ToyRing(bpms=40, correctors=40).response).close(40)


def at(rig, *rows):
    return 1.0 * np.isin(np.arange(len(rig.fault)), rows)


def assert_held(rig, orbits, before, rows):
    assert rig.loop.mode == "closed", rig.loop.reason
    assert rig.rejected == rows
    assert np.abs(orbits - before).max() < 50e-6
    blind = rig.true.shape[0] == rig.true.shape[1]
    assert any("cannot show the orbit" in text for text in rig.loop.warnings()) == blind


@pytest.mark.parametrize("row", [6, 21, 63])
def test_a_bpm_that_drifts_to_2_mm_is_left_out_early(rig, row):
    before = rig.real
    orbits = [*rig.run(100, fault_step=1e-6 * at(rig, row))]
    orbits += [*rig.run(95, fault_step=20e-6 * at(rig, row))]
    assert_held(rig, orbits, before, [row])


@pytest.mark.parametrize("gain", [0.5, "auto"])
@pytest.mark.parametrize("seed", range(2))
def test_large_kicks_in_weak_modes_teach_nothing_and_hide_no_drift(on_quadrupoles, gain, seed):
    """Cancelling BPM offsets takes such kicks, and the correctors' gains are 2% off."""
    rng = np.random.default_rng(seed)
    true = on_quadrupoles * rng.normal(1, 0.02, on_quadrupoles.shape[1])
    rig = LinearLoop(on_quadrupoles, rng.normal(0, 10e-6, 336), true, gain=gain).close(30)
    assert rig.loop.parts.policy.matrix is on_quadrupoles
    before, rows = rig.real, [40, 250]
    orbits = rig.run(60, fault_step=1e-6 * at(rig, *rows))
    assert rig.rejected == rows
    assert np.abs(orbits - before).max() < 50e-6


@pytest.mark.parametrize("jump_m", [1e-3, 1e30])
def test_four_neighbours_that_jump_are_left_out_and_come_back(rig, jump_m):
    before, rows = rig.real, [20, 21, 22, 23]
    rig.fault += jump_m * at(rig, *rows)
    assert_held(rig, rig.run(20), before, rows)
    rig.fault[:] = 0.0
    rig.run(2)
    assert (rig.rejected, rig.loop.warnings()) == ([], [])


@pytest.mark.parametrize(("size_m", "decay_ticks"), [(2e-3, 40), (-2e-4, 40), (1e-3, 3)])
def test_a_bpm_comes_back_when_its_glitch_has_decayed(rig, size_m, decay_ticks):
    before = rig.real
    for tick in range(6 * decay_ticks):
        rig.fault[9] = size_m * np.exp(-tick / decay_ticks)
        assert np.abs(rig.run(1) - before).max() < 35e-6
        assert rig.rejected == [9] or abs(rig.fault[9]) < 30e-6
    assert rig.rejected == []


def test_a_drift_that_too_few_bpms_can_judge_raises_a_lasting_warning():
    rig = LinearLoop(ToyRing(bpms=6, correctors=4).response).close(20)
    rig.run(200, fault_step=5e-6 * at(rig, 2))
    for _ in range(2):
        (warning,) = rig.loop.warnings()
        assert warning.endswith("cannot tell whether it is real: BPM002")
        rig.run(50)
    rig.run(200, fault_step=-5e-6 * at(rig, 2))
    assert rig.loop.warnings() == []


def test_a_drifting_bpm_is_found_on_a_drifting_ring(ring, quadrupole_kicks, rng):
    rig = LinearLoop(ring.response).close(20)
    real_drift = quadrupole_kicks @ rng.normal(size=quadrupole_kicks.shape[1])
    rig.run(200, 0.5e-6 * real_drift / np.abs(real_drift).max(), 0.7e-6 * at(rig, 50))
    assert rig.rejected == [50]


def test_a_magnet_that_creeps_gets_no_bpm_rejected(ring, quadrupole_kicks):
    for kick in quadrupole_kicks.T[::29]:
        rig = LinearLoop(ring.response).close(5)
        for _ in range(25):
            rig.run(1, orbit_step=20e-6 * kick)
            assert rig.rejected == []


def test_a_bpm_whose_fault_went_unnoticed_is_not_left_out_for_recovering(ring, rng):
    rig = LinearLoop(ring.response, rng.normal(0, 10e-6, 336))
    rig.orbit, rig.fault[100] = rig.orbit + 1e-4 * ring.response[:, 5], 4e-4
    rig.close(40)
    assert rig.rejected == []
    rig.run(100, fault_step=-4e-6 * at(rig, 100))
    assert rig.rejected == []


def test_a_bpm_that_was_slightly_wrong_from_the_start_is_used_again_once_it_is_right(ring):
    rig = LinearLoop(ring.response, draw_plant(ring, 1).orbit - 1e-4 * (np.arange(336) == 30))
    before = rig.close(40).real
    rig.fault = 1e-4 * at(rig, 30, 200)
    rig.run(250)
    assert rig.rejected == [30, 200]
    rig.run(100)
    assert rig.rejected == [200]
    # If it was going wrong after all, its whole error is taken out again.
    rig.run(60, fault_step=1e-6 * at(rig, 30))
    assert rig.rejected == [30, 200]
    assert np.abs(rig.real - before).max() < 5e-6


def test_real_kicks_that_nearly_close_on_each_other_get_no_bpm_rejected(ring, rng):
    """Two sources between the same correctors leave a cusp that is larger than their orbit."""
    for place in rng.integers(len(ring.optics.points) - 12, size=12):
        first, second = ring.optics.response_to(np.array([place, place + 10])).T[:2]
        pair = first - 0.7 * second * (first @ second) / (second @ second)
        rig = LinearLoop(ring.response).close(5)
        rig.run(25, orbit_step=12e-6 * pair / np.abs(pair).max())
        assert (rig.rejected, rig.loop.warnings()) == ([], [])


def test_an_operator_takes_a_bpm_back_by_masking_and_unmasking_it():
    rig = LinearLoop(ToyRing(bpms=8, correctors=4).response).close(20)
    rig.fault[3] = 2e-4
    for enabled in (None, False, True):
        if enabled is not None:
            rig.loop.command(Adjust(enabled={"BPM003": enabled}, confirm=True))
        rig.run(5)
        assert rig.rejected == [3] * (enabled is None)


def test_an_offset_that_absorbs_a_rejected_bpms_error_moves_nothing(rig):
    before, rig.fault[9] = rig.real, 1e-3
    rig.run(3)
    rig.loop.command(SetOffsets(offsets_m={"BPM009": 1e-3}, confirm=True))
    assert np.abs(rig.run(20) - before).max() < 5e-6
    assert rig.rejected == []


def test_a_plane_can_be_switched_off_and_on_while_its_orbit_moves(rig):
    for word in ("off", "on"):
        rig.loop.command(SetValues(values={"plane.y": word}, confirm=True))
        rig.run(20, orbit_step=1e-6 * rig.true[:, -1])
        assert (rig.loop.mode, rig.rejected) == ("closed", [])


@pytest.mark.parametrize("change", ["another matrix", "the plane off and on"])
def test_rejected_bpms_stay_out_across(rig, change):
    loop, before, rows = rig.loop, rig.real, [20, 21, 22, 23]
    rig.fault += 1e-3 * at(rig, *rows)
    rig.run(20)
    if change == "another matrix":
        loop.change({}, Load(), "", orbit_parts(loop.config, loop.parts.wiring, 1.02 * rig.true))
    else:
        loop.command(SetValues(values={"plane.x": "off"}))
        rig.run(5)
        loop.command(SetValues(values={"plane.x": "on"}))
    assert_held(rig, rig.run(40), before, rows)
    rig.fault[:] = 0.0
    rig.run(2)
    assert rig.rejected == []
