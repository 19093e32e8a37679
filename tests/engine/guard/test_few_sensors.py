"""The response check with a few sensors, which may be noisy, coarse or frozen."""

import numpy as np
import pytest

from beamhelm.core.commands import SetMode, SetValues
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble
from beamhelm.loops.feedback.config import FeedbackLoop
from beamhelm.store.devices import read_signals
from beamhelm.store.response import write_response
from rig.machine import rounded

MAX_STEP = 0.2


def closed(folder, matrix, readings, resolution=""):
    """`readings` takes the knobs and the time. Every target is zero."""
    rows = [f"Q{i},sensor,Q{i},,,,0,{resolution}" for i in range(len(matrix))]
    rows += [f"K{i},actuator,K{i},-20,20,{MAX_STEP},," for i in range(len(matrix.T))]
    (folder / "d.csv").write_text(
        "\n".join(["name,kind,pv,min,max,max_step,target,resolution", *rows])
    )
    (folder / "r.csv").unlink(missing_ok=True)
    write_response(folder / "r.csv", read_signals(folder / "d.csv"), matrix)
    permits = [{"pv": "BEAM", "min": 0.5}]
    config = FeedbackLoop(devices=folder / "d.csv", response=folder / "r.csv", permits=permits)
    parts = assemble(config)
    loop = Loop(parts, config, MemoryMachine(parts.wiring, lambda *at: (readings(*at), {})))
    run(loop, 2)
    loop.command(SetMode(mode="closed", confirm=True))
    return loop


def run(loop, ticks):
    """How many of them wrote."""
    return sum(loop.tick().sent for _ in range(ticks))


def tune_loop(
    folder, sensors, seed, sign=1, reads_in=None, resolution="", spoil=lambda values: values
):
    """Each reading has its own knob, and noise of fifty times its resolution."""
    rng = np.random.default_rng(seed)

    def readings(knobs, time_s):
        values = spoil(0.01 * (1 + sign * knobs) + rng.normal(0, 1e-4, sensors))
        return rounded(values, reads_in) + 0.1 * reads_in if reads_in else values

    return closed(folder, 0.01 * np.eye(sensors), readings, resolution)


@pytest.mark.parametrize("sensors", [1, 2])
def test_the_noise_of_a_few_sensors_raises_no_doubt_and_hides_no_wrong_sign(tmp_path, sensors):
    loop = tune_loop(tmp_path, sensors, seed=0)
    ticks = [loop.tick() for _ in range(1500)]
    assert all(tick.sent for tick in ticks[10:])
    wrong = tune_loop(tmp_path, sensors, seed=0, sign=-1)
    for _ in range(60):
        wrong.tick()
    assert "check the matrix's sign" in wrong.reason
    assert wrong.machine.setpoints.min() > -1


@pytest.mark.parametrize("jump", [-5e-3, 5e-3])
@pytest.mark.parametrize("calm_steps", range(3))
@pytest.mark.parametrize("outlier", [-6e-4, 6e-4])
def test_an_outlier_and_then_a_jump_do_not_trip_a_soft_start(tmp_path, outlier, calm_steps, jump):
    """The outlier spoils two steps: the one that it ends, and the one that it starts."""
    offsets = [0.0]
    loop = tune_loop(tmp_path, 1, seed=0, spoil=lambda values: values + offsets[-1])
    while not loop.tick().sent:
        pass
    for offset in [outlier, *[0.0] * (1 + calm_steps), *[jump] * 30]:
        offsets.append(offset)
        loop.tick()
    assert loop.last_trip is None
    assert loop.machine.setpoints == pytest.approx(-1 - 100 * jump, abs=0.05)


@pytest.mark.parametrize("sensors", [1, 2, 8])
@pytest.mark.parametrize("quantum", [1e-3, 1.3e-3])
def test_a_sensor_that_reads_in_coarse_steps_trips_only_on_a_fault(tmp_path, quantum, sensors):
    healthy, wrong, dead = (tune_loop(tmp_path, sensors, 0, sign, quantum) for sign in (1, -1, 0))
    for _ in range(300):
        for loop in (healthy, wrong, dead):
            loop.tick()
    assert healthy.last_trip is None
    assert healthy.machine.setpoints == pytest.approx(-1, abs=0.2)
    assert "check the matrix's sign" in wrong.reason
    assert "no effect" in dead.reason
    assert min(*wrong.machine.setpoints, *dead.machine.setpoints) > -2


@pytest.mark.parametrize("seed", range(3))
def test_a_dead_actuator_does_not_pass_for_noise(tmp_path, seed):
    """The error is ten times the noise, so each step is too small to be judged alone."""
    loop = tune_loop(tmp_path, 2, seed, sign=0, spoil=lambda values: values - 9e-3)
    for _ in range(150):
        loop.tick()
    assert "no effect" in loop.reason


@pytest.mark.parametrize("sensors", [1, 2])
@pytest.mark.parametrize(("quantum", "stuck_at"), [(None, 1e-4), (None, 3e-3), (1e-3, 1e-3)])
def test_a_sensor_that_freezes_trips_however_near_its_target(tmp_path, quantum, stuck_at, sensors):
    stuck = np.full(sensors, np.nan)
    loop = tune_loop(
        tmp_path, sensors, 0, reads_in=quantum, spoil=lambda v: np.where(stuck > 0, stuck, v)
    )
    for _ in range(50):
        loop.tick()
    stuck[0] = stuck_at
    assert sum(loop.tick().sent for _ in range(100)) <= 7
    assert "no effect on Q0:" in loop.reason


@pytest.mark.parametrize("seed", range(4))
def test_a_dead_actuator_trips_though_a_coarse_reading_flickers(tmp_path, seed):
    """The reading lies near the edge between two counts."""
    loop = tune_loop(tmp_path, 1, seed, sign=0, reads_in=1.8e-3)
    for _ in range(120):
        loop.tick()
    assert "no effect" in loop.reason


def test_a_drift_that_the_steps_just_cancel_does_not_look_frozen(tmp_path):
    drift = (5e-4 * tick for tick in range(1000))
    loop = tune_loop(tmp_path, 1, 0, reads_in=1.5e-3, spoil=lambda values: values + next(drift))
    assert sum(loop.tick().sent for _ in range(150)) > 90
    assert loop.last_trip is None


def test_a_sensor_that_is_coarser_than_a_whole_step_needs_its_resolution(tmp_path):
    unset, given = (tune_loop(tmp_path, 1, 0, reads_in=8e-3, resolution=r) for r in ("", 8e-3))
    for _ in range(200):
        unset.tick()
        given.tick()
    assert unset.reason.endswith("set its resolution")
    assert given.mode == "closed"
    assert given.machine.setpoints == pytest.approx(-1, abs=0.8)


def test_a_given_resolution_bounds_a_dead_actuators_travel(tmp_path):
    loop = tune_loop(
        tmp_path, 1, 0, sign=0, reads_in=4e-3, resolution=4e-3, spoil=lambda v: v - 6e-3
    )
    run(loop, 200)
    assert "no effect on Q0:" in loop.reason
    assert abs(loop.machine.setpoints[0]) < 8 * MAX_STEP


def test_a_weak_sensor_bounds_its_dead_actuators_travel_like_a_strong_one(tmp_path):
    loop = closed(tmp_path, np.diag([0.01, 2e-4]), lambda knobs, _: [0.01 * knobs[0], 6e-4])
    run(loop, 100)
    assert "no effect on Q1:" in loop.reason
    assert abs(loop.machine.setpoints[1]) < 5 * MAX_STEP


@pytest.mark.parametrize("quantum", [7e-3, 8e-3])
def test_a_reversed_actuator_trips_though_each_count_takes_several_steps(tmp_path, quantum):
    def readings(knobs, _):
        return rounded(0.04 - 0.01 * knobs, quantum)

    loop = closed(tmp_path, np.array([[0.01]]), readings, resolution=quantum)
    run(loop, 300)
    assert loop.mode == "tripped"
    assert abs(loop.machine.setpoints[0]) < 10


def coarse_beside_fine(folder, seed, fine=lambda knob, _: 0.01 * knob, frozen_s=np.inf):
    rng = np.random.default_rng(seed)

    def readings(knobs, time_s):
        coarse = rounded(9e-3 + 0.01 * knobs[0], 1.5e-3) if time_s < frozen_s else 0.0
        return [coarse, fine(knobs[1], time_s) + rng.normal(0, 2e-6)]

    return closed(folder, 0.01 * np.eye(2), readings)


def test_a_coarse_sensor_at_rest_does_not_hide_anothers_dead_actuator(tmp_path):
    loop = coarse_beside_fine(tmp_path, 0, lambda knob, t: 0.01 * knob if t < 10 else 1e-4)
    run(loop, 160)
    assert "no effect" in loop.reason


@pytest.mark.parametrize("seed", [928, 996, 1087, 1419])
def test_a_coarse_sensor_does_not_make_anothers_noise_seem_small(tmp_path, seed):
    """With these seeds, the first readings are unusually quiet."""
    loop = coarse_beside_fine(tmp_path, seed)
    run(loop, 30)
    assert loop.last_trip is None


def test_a_sensor_that_freezes_after_a_long_rest_trips_as_soon(tmp_path):
    loop = coarse_beside_fine(tmp_path, 0, frozen_s=100)
    run(loop, 1000)
    loop.command(SetValues(values={"target.Q0": 5e-3}, confirm=True))
    run(loop, 60)
    assert "no effect" in loop.reason


@pytest.mark.parametrize("share", [0, 1])
def test_a_coarse_sensor_that_a_fine_one_backs_up_does_not_hold_the_loop(tmp_path, share):
    """With no share, the matrix has only noise for the coarse one."""
    rng = np.random.default_rng(0)

    def readings(knobs, time_s):
        error = 1e-3 * time_s + 0.01 * knobs[0]
        return [error + rng.normal(0, 1e-5), rounded(share * error, 1e-3)]

    loop = closed(tmp_path, 0.01 * np.array([[1], [share or 0.05]]), readings)
    assert run(loop, 600) > 570
    assert loop.last_trip is None


def test_a_flicker_between_two_counts_does_not_trip_a_soft_start(tmp_path):
    shift = [0.0]
    loop = closed(
        tmp_path, np.array([[0.01]]), lambda knobs, _: rounded(4e-3 + 0.01 * knobs, 1e-3) + shift
    )
    for flicker in (-1e-3, 0.0):
        while not loop.tick().sent:
            pass
        shift[0] = flicker
    run(loop, 60)
    assert loop.last_trip is None


def test_a_new_calibration_is_not_taken_for_a_coarse_sensors_step(tmp_path):
    def readings(knobs, time_s):
        return rounded(0.01 * (1 + knobs), 1e-3) + 1e-4 + 1e-6 * (time_s > 10)

    loop = closed(tmp_path, np.array([[0.01]]), readings)
    run(loop, 400)
    assert loop.last_trip is None


@pytest.mark.parametrize("dac_step", [0.01 * MAX_STEP, 0.05 * MAX_STEP])
@pytest.mark.parametrize("sensors", [1, 2])
def test_hunting_between_two_steps_of_a_hidden_dac_is_no_fault(tmp_path, sensors, dac_step):
    rng = np.random.default_rng(0)
    errors = rng.normal(0, 5e-3, sensors)

    def readings(knobs, _):
        return errors + 0.01 * rounded(knobs, dac_step) + rng.normal(0, 1e-6, sensors)

    loop = closed(tmp_path, 0.01 * np.eye(sensors), readings)
    assert run(loop, 400) > 340
    assert loop.last_trip is None


@pytest.mark.parametrize("strength", [4.5, 6])
@pytest.mark.parametrize("sensors", [1, 2])
def test_a_loop_that_swings_at_its_max_step_trips(tmp_path, sensors, strength):
    loop = tune_loop(tmp_path, sensors, 0, sign=strength)
    run(loop, 100)
    assert "check the matrix's unit" in loop.reason


def test_ringing_from_before_a_stop_does_not_trip_the_mended_loop(tmp_path):
    rng, strength = np.random.default_rng(0), [4.5]

    def readings(knobs, _):
        return 0.01 * (1 + strength[0] * knobs) + rng.normal(0, 1e-5, 2)

    loop = closed(tmp_path, 0.01 * np.eye(2), readings)
    ringing = loop.guard.response_check.ringing
    assert any(loop.tick() and ringing.times == 2 and ringing.loud for _ in range(100))
    loop.command(SetMode(mode="off"))
    strength[0] = 1
    run(loop, 5)
    loop.command(SetMode(mode="closed", confirm=True))
    assert run(loop, 50) > 40


@pytest.mark.parametrize("seed", range(4))
def test_a_loop_that_hunts_on_a_hidden_dac_can_be_closed_again(tmp_path, seed):
    rng = np.random.default_rng(seed)
    errors = rng.normal(0, 5e-3, 2)

    def readings(knobs, _):
        return errors + 0.01 * rounded(knobs, 0.04 * MAX_STEP) + rng.normal(0, 1e-6, 2)

    loop = closed(tmp_path, 0.01 * np.eye(2), readings)
    for _ in range(10):
        run(loop, 40)
        assert loop.last_trip is None
        loop.command(SetMode(mode="shadow"))
        run(loop, 2)
        loop.command(SetMode(mode="closed", confirm=True))


def test_a_strong_knobs_dac_does_not_excuse_a_weak_knobs_ringing(tmp_path):
    rng, matrix = np.random.default_rng(0), np.diag([1.0, 0.01])
    loop = closed(
        tmp_path, matrix, lambda knobs, _: matrix @ (knobs * [1, 6]) + rng.normal(0, 1e-5, 2)
    )
    run(loop, 200)
    assert "check the matrix's unit" in loop.reason


def test_one_live_sensor_does_not_back_up_several_frozen_ones(tmp_path):
    rng = np.random.default_rng(0)

    def readings(knobs, _):
        return [*[2e-3] * 5, 0.01 * knobs[0] + rng.normal(0, 1e-5)]

    loop = closed(tmp_path, np.full((6, 1), 0.01), readings)
    run(loop, 100)
    assert "no effect on Q0" in loop.reason
