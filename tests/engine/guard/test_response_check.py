"""The guard must tell a faulty loop from a healthy one on a restless machine."""

import numpy as np
import pytest

from beamhelm.core.commands import SetMode, Step
from beamhelm.core.errors import UnconfirmedError
from beamhelm.loops.orbit.commands import SetBump


def run(site, ticks):
    return [site.loop.tick() for _ in range(ticks)]


def test_no_trip_in_ten_thousand_ticks_with_noise_drift_jumps_and_supply_lag(closed_loop):
    rng = np.random.default_rng(5)
    walk = np.cumsum(rng.normal(0, 1e-7, (10_010, 16)), axis=0)
    jumps = np.cumsum(rng.normal(0, 1e-5, (10_010, 16)) * (rng.random((10_010, 1)) < 0.002), axis=0)
    site = closed_loop(
        lambda time_s: (walk + jumps)[round(10 * time_s)],
        share=0.6,
        noise_rad=1e-7,
        quantum_rad=2e-7,
    )
    ticks = run(site, 10_000)
    assert site.loop.last_trip is None
    assert sum(tick.sent for tick in ticks) > 2000
    assert np.median(site.errors_m) < 5e-6


@pytest.mark.parametrize("rad_per_s", [1e-6, 5e-6, 2e-5])
@pytest.mark.parametrize("shape", ["ramp", "sine"])
def test_a_machine_that_moves_by_itself_is_followed(closed_loop, shape, rad_per_s):
    direction = np.random.default_rng(2).normal(size=16).clip(-1, 1)
    path = {"ramp": lambda t: np.clip(t - 3, 0, 10), "sine": np.sin}[shape]
    site = closed_loop(lambda time_s: rad_per_s * path(time_s) * direction)
    assert sum(tick.sent for tick in run(site, 300)) > 250
    assert site.loop.last_trip is None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("gain", [0.5, 1.0])
@pytest.mark.parametrize("kick_mrad", [0.002, 0.03, 0.2])
@pytest.mark.parametrize("factor", [-1, -1e-3, 1e-6, 1e-3, 1e3])
def test_a_wrong_matrix_trips_before_the_orbit_has_doubled(
    closed_loop, factor, kick_mrad, gain, seed
):
    site = closed_loop(factor=factor, kick_mrad=kick_mrad, gain=gain, seed=seed)
    run(site, 40)
    assert site.loop.mode == "tripped"
    assert "check the matrix's" in site.loop.reason
    assert max(site.errors_m) < 2 * site.errors_m[0]


@pytest.mark.parametrize("factor", [0.4, 3])
def test_a_matrix_that_is_merely_inaccurate_converges(closed_loop, factor):
    site = closed_loop(factor=factor)
    run(site, 60)
    assert site.loop.mode == "closed"
    assert site.errors_m[-1] < 3e-6


@pytest.mark.parametrize("quantum_rad", [1e-15, 1e-6])
def test_steps_below_the_readback_tolerance_wait_for_a_slow_supply(closed_loop, quantum_rad):
    site = closed_loop(share=0.1, kick_mrad=0.004, quantum_rad=quantum_rad, noise_m=1e-7)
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
    ticks = run(closed_loop(), 50)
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
    run(site, 60)
    assert "check the matrix's" in site.loop.reason
    assert max(site.y_errors_m) < 2 * site.y_errors_m[0]


def test_a_single_step_that_goes_wrong_says_so(closed_loop):
    site = closed_loop(factor=-1, command=Step())
    assert sum(tick.sent for tick in run(site, 10)) == 1
    assert not site.loop.outcome.ok
    assert "check the matrix's sign" in site.loop.outcome.message
    with pytest.raises(UnconfirmedError, match="unlike m/rad"):
        closed_loop(factor=1e-3, command=Step())


def test_a_large_bump_needs_confirming_in_shadow_too(closed_loop):
    site = closed_loop(command=SetMode(mode="shadow"))
    with pytest.raises(UnconfirmedError, match="large move"):
        site.loop.command(SetBump(name="ID", offsets_m={"BPM020X": 8e-3}))
    assert not site.loop.overrides.target.any()
