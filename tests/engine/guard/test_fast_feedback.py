"""A slow loop beside a fast feedback with correctors of its own."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from beamhelm.api.commands import Preview, ReduceKicks, SetBump, SetGolden, SetMode
from beamhelm.core.arrays import rms
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import RefusedError, UnconfirmedError
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble
from beamhelm.loops.orbit.config import RingConfig
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.studies.site import simulated_site, write_site
from rig.small_ring import DECK

RANGE_RAD = 50e-6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fast")
    (folder / "ring.lte").write_text(DECK)
    site = simulated_site(RingConfig(lattice=folder / "ring.lte"))
    write_site(folder, replace(site, fast_correctors="QF"))
    return folder


def beside(folder, told=True, polarity=1):
    """The fast feedback settles between two readings. Every magnet is up to 3% off."""
    config, rng = load_config(folder / "beamhelm.toml").loop("orbit"), np.random.default_rng(0)
    parts = assemble(config if told else config.model_copy(update={"fast_feedback": None}))
    slow, fast = (load_ring(folder / "ring.lte", correctors=one).response for one in (None, "QF"))
    true_slow, true_fast = (one * rng.uniform(0.97, 1.03, one.shape[1]) for one in (slow, fast))
    inverse, drift = np.linalg.pinv(fast), true_fast @ rng.uniform(-1, 1, 32)
    ring = SimpleNamespace(rate=0.0, moved=0.0, running=True, kicks=np.zeros(32), log=[])
    ring.reference, ring.fault = np.zeros(96), 0.0

    def sense(setpoints, time_s):
        ring.moved += 0.1 * ring.rate
        orbit = polarity * true_slow @ setpoints[:-1] + ring.moved * drift
        for _ in range(4 * ring.running):
            ring.kicks += inverse @ (ring.reference - orbit - true_fast @ ring.kicks)
            ring.kicks = ring.kicks.clip(-RANGE_RAD, RANGE_RAD)
        orbit += true_fast @ ring.kicks
        ring.log.append((rms(orbit), np.abs(ring.kicks).max() / RANGE_RAD))
        if told:
            machine.helpers[:] = [ring.running, *ring.kicks + ring.fault]
        return rng.normal(orbit, 0.3e-6), {}

    machine = ring.machine = MemoryMachine(parts.wiring, sense)
    machine.conditions[:] = [100.0, 0.0]
    ring.loop = Loop(parts, config, machine)
    ring.run = lambda ticks: [ring.loop.tick() for _ in range(ticks)][-1]
    ring.run(15)
    ring.loop.command(SetMode(mode="closed", confirm=True))
    return ring


@pytest.mark.parametrize("told", [True, False])
def test_fast_correctors_that_drift_towards_saturation_are_relieved(folder, told):
    ring = beside(folder, told)
    ring.rate = 1.5 * RANGE_RAD / 200
    ring.run(2000)
    orbit_m, load = np.max(ring.log, axis=0)
    if told:
        assert (ring.loop.mode, orbit_m < 1e-6, load < 0.1) == ("closed", True, True), (
            orbit_m,
            load,
        )
    else:
        assert load == 1


def test_kicks_that_a_stopped_fast_feedback_leaves_do_not_steer_the_orbit(folder):
    ring = beside(folder)
    ring.loop.command(SetMode(mode="shadow"))
    ring.moved = 5e-6
    ring.run(5)
    expected_m = ring.loop.command(Preview()).data["orbit_m"]
    assert max(map(abs, expected_m.values())) < 2e-6
    ring.running = False
    ring.run(5)
    ring.loop.command(SetMode(mode="closed", confirm=True))
    ring.run(50)
    assert ring.log[-1][1] > 0.05
    assert np.max(ring.log, axis=0)[0] < 1e-6


def test_the_loop_pauses_while_a_fast_kick_is_unreadable(folder):
    ring = beside(folder)
    ring.fault = np.where(np.arange(32) == 3, np.nan, 0.0)
    tick = ring.run(3)
    assert (tick.verdict, "FAST004X" in tick.reason) == ("held", True)
    ring.fault, writes = 0.0, ring.loop.writes
    ring.run(30)
    assert ring.loop.writes > writes


def test_the_loop_does_not_fight_a_fast_feedback_that_holds_another_orbit(folder):
    ring = beside(folder)
    with pytest.raises(RefusedError, match="fast feedback would undo"):
        ring.loop.command(SetBump(name="b", offsets_m={"BPM010X": 1e-4}))
    orbit_m = ring.loop.parts.wiring.fast.response[:, 3] * 2 * RANGE_RAD
    ring.loop.command(SetGolden(orbit_m=ring.loop.overrides.by_sensor(orbit_m), confirm=True))
    assert "holds another orbit" in ring.run(200).reason
    assert np.max(ring.log, axis=0)[1] < 0.55


def test_a_matrix_of_the_wrong_sign_still_trips(folder):
    ring = beside(folder, polarity=-1)
    ring.moved = 5e-6
    ring.run(100)
    assert ring.loop.mode == "tripped"
    assert np.max(ring.log, axis=0)[1] < 0.5


def test_the_same_files_give_the_same_wiring_so_that_a_preset_can_be_loaded(folder):
    config = load_config(folder / "beamhelm.toml").loop("orbit")
    one, other = assemble(config).wiring, assemble(config).wiring
    assert one == other
    assert one != replace(other, fast=replace(other.fast, response=-other.fast.response))


def test_a_target_that_the_fast_feedback_would_fight_needs_confirming(folder):
    ring = beside(folder)
    ring.run(20)
    with pytest.raises(UnconfirmedError, match="the fast feedback"):
        ring.loop.command(SetGolden(orbit_m={"BPM00*": 2e-5}))
    ring.loop.command(SetGolden())


def test_kicks_are_reduced_only_while_the_fast_feedback_is_stopped(folder):
    ring, reduce = beside(folder), ReduceKicks(orbit_m=5e-6, confirm=True)
    ring.loop.command(SetMode(mode="shadow"))
    with pytest.raises(RefusedError, match="fast feedback would fight"):
        ring.loop.command(reduce)
    ring.running = False
    ring.run(5)
    assert ring.loop.command(reduce).ok
