"""Sensors that post only when their value changes."""

import numpy as np
import pytest

from beamhelm.core.commands import SetMode, Step
from beamhelm.core.config.guard import Condition
from beamhelm.core.errors import RefusedError, UnconfirmedError
from rig.toy_ring import ToyRing

QUIET = {"noise_m": 0.0, "ticks_before": 35}
HEARTBEAT = {name: {"heartbeat_pv": "BEAT"} for name in ToyRing(bpms=40).bpms}


@pytest.mark.parametrize("max_age_s", [3, 1e6])
@pytest.mark.parametrize("deadband", [0.0, 1e-6, 4e-6])
def test_their_answers_vouch_for_them_through_a_hold_and_a_jump(closed_loop, deadband, max_age_s):
    push = np.zeros(16)
    holds, habits = (Condition(pv="INJECTION", equals=1),), {"deadband": deadband}
    site = closed_loop(lambda _: push, habits=habits, holds=holds, max_age_s=max_age_s, **QUIET)
    site.run(300)
    site.machine.conditions[1] = 0
    site.run(100)
    site.machine.conditions[1], push[:] = 1, 1e-5
    assert not any(tick.masked for tick in site.run(600))
    assert site.loop.mode == "closed"
    assert site.errors_m[-1] < 1e-6 + deadband


@pytest.mark.parametrize("kick_mrad", [0.001, 0.03])
def test_frozen_bpms_trip_after_a_small_move(closed_loop, kick_mrad):
    site = closed_loop(habits={"deadband": np.inf}, kick_mrad=kick_mrad, **QUIET)
    site.run(600)
    assert site.loop.mode == "tripped"
    assert np.abs(site.ring.response @ site.machine.setpoints).max() < 60e-6


def test_a_loop_that_waits_for_them_says_for_which(closed_loop):
    site = closed_loop(habits={"deadband": np.inf}, max_age_s=1e6, **QUIET)
    assert "readings taken since the last step, from BPM" in site.run(300)[-1].reason


def test_one_that_does_not_answer_is_masked_and_not_waited_for(closed_loop):
    deadbands = np.where(np.arange(80) == 7, np.inf, 0.0)
    site = closed_loop(habits={"deadband": deadbands}, max_age_s=1e6, **QUIET)
    assert site.run(200)[-1].masked == {
        "BPM008X": "did not answer a step that should have moved it"
    }
    assert site.errors_m[-1] < 1e-6


def test_a_whole_step_on_unvouched_readings_needs_confirming(closed_loop):
    with pytest.raises(UnconfirmedError, match="are not updating"):
        closed_loop(habits={"deadband": 0.0}, command=Step(), **QUIET)


def test_bpms_that_have_updated_by_themselves_must_go_on(closed_loop):
    site = closed_loop(habits={"deadband": 0.0}, ticks_before=35)
    site.run(20)
    site.machine.deadband = np.inf
    assert sum(tick.sent for tick in site.run(100)) == 0
    assert "has not updated for 3 s" in site.loop.reason
    site.loop.mode = "shadow"
    with pytest.raises(RefusedError, match="too few"):
        site.loop.command(SetMode(mode="closed", confirm=True))


def test_a_heartbeat_vouches_for_them_until_it_stops(closed_loop):
    site = closed_loop(habits={"deadband": 1e-6}, devices=HEARTBEAT, noise_m=0.0)
    assert sum(tick.sent for tick in site.run(200)) > 80
    assert (site.loop.mode, site.errors_m[-1] < 2e-6) == ("closed", True)
    site.machine.helpers[0] = np.nan
    assert sum(tick.sent for tick in site.run(40)) <= 1
    assert "has a heartbeat, BEAT, that" in site.loop.reason
