"""The guard must tell a faulty loop from a healthy one on a restless machine."""

from dataclasses import replace

import numpy as np
import pytest

from beamhelm.core.commands import SetMode, Step
from beamhelm.core.errors import UnconfirmedError
from beamhelm.loops.orbit.commands import SetBump
from rig.linear_loop import LinearLoop
from rig.machine import rounded
from rig.toy_ring import ToyRing


def test_no_trip_in_ten_thousand_ticks_with_noise_drift_jumps_and_supply_lag(closed_loop):
    rng = np.random.default_rng(5)
    walk = np.cumsum(rng.normal(0, 1e-7, (10_010, 16)), axis=0)
    jumps = np.cumsum(rng.normal(0, 1e-5, (10_010, 16)) * (rng.random((10_010, 1)) < 0.002), axis=0)
    site = closed_loop(
        lambda time_s: (walk + jumps)[round(10 * time_s)],
        habits={"share": 0.6, "readback_noise": 1e-7, "readback_step": 2e-7},
    )
    ticks = site.run(10_000)
    assert site.loop.last_trip is None
    assert sum(tick.sent for tick in ticks) > 2000
    assert np.median(site.errors_m) < 5e-6


@pytest.mark.parametrize("rad_per_s", [1e-6, 5e-6, 2e-5])
@pytest.mark.parametrize("shape", ["ramp", "sine"])
def test_a_machine_that_moves_by_itself_is_followed(closed_loop, shape, rad_per_s):
    direction = np.random.default_rng(2).normal(size=16).clip(-1, 1)
    path = {"ramp": lambda t: np.clip(t - 3, 0, 10), "sine": np.sin}[shape]
    site = closed_loop(lambda time_s: rad_per_s * path(time_s) * direction)
    assert sum(tick.sent for tick in site.run(300)) > 250
    assert site.loop.last_trip is None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("gain", [0.5, 1.0])
@pytest.mark.parametrize("kick_mrad", [0.002, 0.03, 0.2])
@pytest.mark.parametrize("factor", [-1, -1e-3, 1e-6, 1e-3, 1e3])
def test_a_wrong_matrix_trips_before_the_orbit_has_doubled(
    closed_loop, factor, kick_mrad, gain, seed
):
    site = closed_loop(factor=factor, kick_mrad=kick_mrad, gain=gain, seed=seed)
    site.run(40)
    assert site.loop.mode == "tripped"
    assert "check the matrix's" in site.loop.reason
    assert max(site.errors_m) < 2 * site.errors_m[0]


@pytest.mark.parametrize("factor", [0.4, 3])
def test_a_matrix_that_is_merely_inaccurate_converges(closed_loop, factor):
    site = closed_loop(factor=factor)
    site.run(60)
    assert site.loop.mode == "closed"
    assert site.errors_m[-1] < 3e-6


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("ticks_before", [0, 30])
@pytest.mark.parametrize("strength", [5, 6.5])
def test_a_loop_that_rings_up_from_the_noise_trips(closed_loop, strength, ticks_before, seed):
    site = closed_loop(kick_mrad=0.0, seed=seed, solver={"learn_matrix": False})
    site.run(ticks_before)
    site.polarity[:] = strength
    site.run(120)
    assert "check the matrix's unit" in site.loop.reason
    assert max(site.errors_m) < 40e-6


def test_a_vibration_that_swells_is_not_taken_for_ringing(closed_loop):
    kicks = 1e-6 * np.random.default_rng(0).normal(size=16)
    site = closed_loop(lambda t: kicks * min(t / 10, 2) * np.sin(28 * t), kick_mrad=0.002)
    assert sum(tick.sent for tick in site.run(400)) > 360
    assert site.loop.last_trip is None


@pytest.mark.parametrize("quantum_rad", [1e-15, 1e-6])
def test_steps_below_the_readback_tolerance_wait_for_a_slow_supply(closed_loop, quantum_rad):
    habits = {"share": 0.1, "readback_step": quantum_rad}
    site = closed_loop(habits=habits, kick_mrad=0.004, noise_m=1e-7)
    progress = []
    for _ in range(500):
        site.loop.tick()
        progress.append(
            site.machine.kicks
            @ site.ring.cure_mrad
            / (1e-3 * site.ring.cure_mrad @ site.ring.cure_mrad)
        )
    assert site.loop.mode == "closed"
    # Below one count of the readback, nothing shows whether a supply has arrived.
    assert 0.97 < progress[-1] <= max(progress) < max(1.05, 1 + quantum_rad / 4e-6 / 4)


def test_a_fast_machine_is_written_on_every_tick(closed_loop):
    ticks = closed_loop().run(50)
    assert all(tick.sent for tick in ticks[2:])


def test_the_window_slows_a_long_move_without_tripping(closed_loop):
    site = closed_loop(kick_mrad=0.3, window_travel=0.05, window_s=2)
    path = []
    for _ in range(120):
        site.loop.tick()
        path.append(site.machine.setpoints)
    windows = np.lib.stride_tricks.sliding_window_view(np.array(path), 20, axis=0)
    assert 0.9e-4 < np.ptp(windows, axis=2).max() <= 1e-4
    assert site.loop.mode == "closed"
    assert site.errors_m[-1] < 3e-6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("y_share", [1, 0.3, 0.1])
@pytest.mark.parametrize("y_factor", [-1, 1e-3])
def test_one_wrong_plane_trips_before_that_plane_has_doubled(closed_loop, y_factor, y_share, seed):
    site = closed_loop(factor=np.repeat([1, y_factor], 8), y_share=y_share, seed=seed)
    site.run(60)
    assert "check the matrix's" in site.loop.reason
    assert max(site.y_errors_m) < 2 * site.y_errors_m[0]


def test_a_single_step_that_goes_wrong_says_so(closed_loop):
    site = closed_loop(factor=-1, command=Step())
    assert sum(tick.sent for tick in site.run(10)) == 1
    assert not site.loop.outcome.ok
    assert "check the matrix's sign" in site.loop.outcome.message
    with pytest.raises(UnconfirmedError, match="unlike m/rad"):
        closed_loop(factor=1e-3, command=Step())


def test_a_large_bump_needs_confirming_in_shadow_too(closed_loop):
    site = closed_loop(command=SetMode(mode="shadow"))
    with pytest.raises(UnconfirmedError, match="large move"):
        site.loop.command(SetBump(name="ID", offsets_m={"BPM020X": 8e-3}))
    assert not site.loop.overrides.target.any()


PREDICTIONS = {
    "none": lambda proposal, _: replace(proposal, predicted=None),
    "NaN": lambda proposal, readings: replace(proposal, predicted=np.nan * readings.sensors),
}


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_a_policy_without_a_prediction_keeps_the_soft_start_and_the_trip(closed_loop, prediction):
    healthy = closed_loop(edit=PREDICTIONS[prediction])
    assert next(tick for tick in healthy.run(40) if tick.sent).approved.scale == 1 / 512
    assert (healthy.loop.mode, healthy.errors_m[-1] < 3e-6) == ("closed", True)
    site = closed_loop(edit=PREDICTIONS[prediction], factor=-1)
    site.run(40)
    assert "check the matrix's sign" in site.loop.reason
    assert max(site.errors_m) < 2 * site.errors_m[0]


@pytest.mark.parametrize("dac_step", [0.0, 2e-3 / 2**12])
@pytest.mark.parametrize("keeps_prediction", [False, True])
def test_a_policy_that_steps_backwards_trips_though_the_matrix_is_right(
    closed_loop, keeps_prediction, dac_step
):
    def backwards(proposal, readings):
        if proposal.setpoints is None:
            return proposal
        predicted = proposal.predicted if keeps_prediction else None
        setpoints = 2 * readings.setpoints - proposal.setpoints
        return replace(proposal, setpoints=setpoints, predicted=predicted)

    site = closed_loop(edit=backwards, habits={"dac_step": dac_step})
    site.run(40)
    assert "the controller steps away from the target" in site.loop.reason
    assert max(site.errors_m) < 2 * site.errors_m[0]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("readback_ticks", [1, 10])
@pytest.mark.parametrize("gain", [0.02, 0.1, 0.5, "auto"])
def test_a_corrector_that_reverses_trips_however_small_the_steps(
    closed_loop, gain, readback_ticks, seed
):
    jolt = 1e-6 * np.eye(16)[3 + 8 * seed]
    site = closed_loop(
        lambda time_s: jolt * (time_s > 10),
        gain=gain,
        kick_mrad=0.0,
        seed=seed,
        habits={"readback_ticks": readback_ticks},
        solver={"learn_matrix": False},
    )
    site.run(95)
    site.polarity[3 + 8 * seed] = -1
    while site.loop.mode == "closed" and site.loop.number < 6000:
        site.run(10)
    assert "our steps make the orbit worse" in site.loop.reason
    assert max(site.errors_m) < 50e-6


@pytest.mark.parametrize("dac_step", [5e-7, 1.5e-6])
def test_the_rounding_of_many_setpoints_is_not_blamed_on_the_controller(dac_step):
    response = ToyRing(bpms=80, correctors=80).response
    orbit = response @ np.random.default_rng(0).normal(0, 3e-6, 160)
    rig = LinearLoop(response, orbit, machine={"dac_step": dac_step}).close(200)
    assert rig.loop.last_trip is None


def test_small_steps_that_have_no_effect_trip(closed_loop):
    site = closed_loop(gain=0.02, kick_mrad=0.002, solver={"learn_matrix": False})
    site.polarity[:] = 0
    site.run(400)
    assert "no effect" in site.loop.reason
    assert np.abs(site.machine.setpoints).max() < 1e-5


@pytest.mark.parametrize("gain", [0.02, 0.1])
@pytest.mark.parametrize("rad_per_s", [1e-8, 1e-7, 1e-6])
def test_small_steps_that_lag_behind_a_drift_do_not_trip(closed_loop, gain, rad_per_s):
    direction = np.random.default_rng(2).normal(size=16)
    site = closed_loop(lambda time_s: rad_per_s * time_s * direction, gain=gain, kick_mrad=0.0)
    assert sum(tick.sent for tick in site.run(700)) > 560
    assert site.loop.last_trip is None


def test_the_matrix_counts_as_verified_once_every_plane_has_answered(closed_loop):
    def verified(site):
        return [tick.readings.verified for tick in site.run(30) if tick.readings]

    flags = verified(closed_loop())
    assert flags[-1]
    assert not flags[0]
    assert not any(verified(closed_loop(y_share=0.0)))
    assert not any(verified(closed_loop(factor=-1)))
    assert not any(verified(closed_loop(command=SetMode(mode="shadow"))))


def test_a_supply_whose_gain_leaps_trips_at_once(closed_loop):
    site = closed_loop(kick_mrad=0.0, solver={"learn_matrix": False})
    site.run(30)
    site.polarity[3] = 30
    site.run(30)
    assert "times too far" in site.loop.reason
    assert max(site.errors_m) < 100e-6


# Each is in microradians at a time in seconds. These kicks move the orbit by 12 um a microradian.
RESTLESS = {
    "gap move": lambda t: 4 * min(t / 10, 1),
    "scan": lambda t: 1.7 * np.sin(2 * np.pi * min(t, 20) / 10),
    "scan in steps": lambda t: 0.8 * (min(t, 20) // 2),
    "switching": lambda t: 1.7 * (min(t, 20) // 2 % 2),
    "vibration": lambda t: 0.4 * np.sin(2 * np.pi * 1.3 * min(t, 10)),
}


@pytest.mark.parametrize("gain", [0.5, "auto"])
@pytest.mark.parametrize("name", RESTLESS)
def test_a_disturbance_during_a_step_that_takes_a_second_is_no_fault(closed_loop, name, gain):
    for seed in range(4):
        kicks = 1e-6 * np.random.default_rng(seed).normal(size=16)
        site = closed_loop(
            lambda t, kicks=kicks, start=12 + seed / 4: kicks * RESTLESS[name](max(t - start, 0)),
            habits={"readback_ticks": 10},
            gain=gain,
            seed=seed,
            kick_mrad=0.002,
        )
        site.run(420)
        assert site.loop.last_trip is None
        assert site.errors_m[-1] < 4e-6


@pytest.mark.parametrize(
    ("name", "size", "seed"), [("switching", 1.6 / 1.7, 20), ("scan in steps", 3 / 8, 53)]
)
def test_a_scan_that_jumps_with_each_step_and_then_ends_is_no_fault(closed_loop, name, size, seed):
    """With these seeds, no jump falls into a watch."""
    kicks, start = 1e-6 * size * np.random.default_rng(seed).normal(size=16), 12 + seed / 4 % 3
    site = closed_loop(
        lambda t: kicks * RESTLESS[name](max(t - start, 0)),
        habits={"readback_ticks": 10},
        seed=seed,
        kick_mrad=0.002,
    )
    site.run(420)
    assert site.loop.last_trip is None
    site.polarity[:] = -1
    assert sum(tick.sent for tick in site.run(200)) <= 4
    assert "check the matrix's sign" in site.loop.reason


@pytest.mark.parametrize("readback_ticks", [1, 10])
@pytest.mark.parametrize("name", RESTLESS)
def test_a_disturbance_does_not_hide_a_wrong_matrix(closed_loop, name, readback_ticks):
    kicks = 1e-6 * np.random.default_rng(0).normal(size=16)
    habits = {"readback_ticks": readback_ticks}
    site = closed_loop(lambda t: kicks * RESTLESS[name](t), habits=habits, factor=-1)
    while site.loop.mode == "closed" and site.loop.number < 300:
        site.run(5)
    assert "check the matrix's sign" in site.loop.reason
    assert max(site.errors_m) < 2 * site.errors_m[0]


@pytest.mark.parametrize("gain", [0.5, "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_correctors_that_round_behind_their_setpoints_do_not_trip(seed, gain):
    response, dac_step = ToyRing(bpms=60, correctors=8, seed=seed).response, 2e-3 / 2**13

    class Rounded(LinearLoop):
        def _sense(self, kicks, time_s):
            return super()._sense(rounded(kicks, dac_step), time_s)

    orbit = response @ np.random.default_rng(seed).normal(0, 3e-6, 16)
    rig = Rounded(response, orbit, noise_m=1e-7, gain=gain).close(300)
    assert rig.loop.last_trip is None
    assert rig.real.std() < 3e-6


@pytest.mark.parametrize("seed", [17, 122, 363])
def test_a_scan_whose_last_jump_falls_on_a_step_is_no_fault(seed):
    """Each of these seeds needs the earlier jumps to be remembered, even those taken for drift."""
    rng, response = np.random.default_rng(seed + 7000), ToyRing(seed=seed % 5).response
    jump = response @ rng.normal(size=response.shape[1])
    jump *= np.exp(rng.uniform(np.log(4e-6), np.log(4e-5))) / jump.std()
    rig = LinearLoop(response, machine={"readback_ticks": 10}, gain=0.5)
    rig.rng = rng
    rig.close(120 + rng.integers(10))
    ticks_apart = rng.integers(20, 31)
    for _ in range(10):
        rig.orbit += jump
        rig.run(ticks_apart)
    rig.run(100)
    assert rig.loop.last_trip is None
