"""Operators' commands: what is announced is what moves, and what is reported has happened."""

import itertools
import re

import numpy as np
import pytest

from beamhelm.api.commands import (
    Adjust,
    MeasureResponse,
    Preview,
    ReduceKicks,
    Restore,
    SetGolden,
    SetMode,
    Step,
)
from beamhelm.core.errors import NotYetError, RefusedError, UnconfirmedError
from beamhelm.core.kind import command_table, installed_kinds
from beamhelm.core.proposal import Estimate, Proposal, Quantity
from rig.toy_loop import CLOSE, HOLD, STOP, toy
from rig.toy_ring import ToyRing


class Slow:
    """A site's own controller, which cannot say where it will end."""

    def __init__(self, ring, gain=0.004):
        self.step = -gain * np.linalg.pinv(ring.response)

    def propose(self, readings):
        return Proposal(readings.setpoints + self.step @ (readings.sensors - readings.target))

    def save(self):
        return {}

    def load(self, state):
        pass


def announced_mrad(message):
    return float(re.search(r"largest move is (\S+) mrad", message)[1])


def with_a_weak_mode():
    """Two correctors nearly cancel, and the orbit's cure is 0.4 mrad along their difference."""
    ring = ToyRing(bpms=40, correctors=8)
    left, values, right = np.linalg.svd(ring.response, full_matrices=False)
    values[-1] = 3e-4 * values[0]
    ring.response = left * values @ right
    ring.cure_mrad = 0.4 * right[-1] / np.abs(right[-1]).max()
    ring.error_mm = -ring.response @ ring.cure_mrad
    return ring


@pytest.mark.parametrize("policy", [None, Slow])
@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_arming_announces_the_whole_move_even_in_a_weak_mode(policy, mode):
    s = toy(policy, with_a_weak_mode())
    s.loop.command(SetMode(mode=mode))
    s.run(2)
    with pytest.raises(UnconfirmedError, match="large move") as asked:
        s.loop.command(SetMode(mode="closed"))
    assert abs(announced_mrad(str(asked.value))) == pytest.approx(0.4, rel=0.02)
    s.loop.command(CLOSE)
    s.run(3000 if policy else 300)
    assert 1e3 * np.abs(s.machine.setpoints).max() == pytest.approx(0.4, rel=0.02)


def test_a_large_move_back_to_a_golden_orbit_needs_confirming():
    s = toy()
    s.loop.command(SetGolden())
    s.machine.setpoints = s.machine.setpoints + 3e-4
    s.run(40)
    with pytest.raises(UnconfirmedError, match="large move") as asked:
        s.loop.command(SetMode(mode="closed"))
    assert announced_mrad(str(asked.value)) == pytest.approx(-0.3, rel=0.02)
    assert (s.run(5), s.loop.mode) == (0, "shadow")


def test_asking_describes_a_small_move_and_makes_none():
    s = toy()
    for command in (SetMode(mode="closed", ask=True), Step(ask=True), MeasureResponse(ask=True)):
        with pytest.raises(UnconfirmedError, match="the largest move is"):
            s.loop.command(command)
        assert (s.run(5), s.loop.mode) == (0, "shadow")


def test_a_rejected_bpm_is_neither_previewed_nor_captured():
    s = toy()
    honest = s.loop.command(Preview())
    s.error_m[7] += 2e-3
    s.run(3)
    preview = s.loop.command(Preview())
    for name, move in preview.data["whole_move"].items():
        assert move == pytest.approx(honest.data["whole_move"][name], abs=1e-7)
    before_um = [float(re.search(r"x from (\S+)", one.message)[1]) for one in (honest, preview)]
    assert before_um[1] == pytest.approx(before_um[0], rel=0.05)
    assert "left as before: BPM008X" in s.loop.command(SetGolden()).message
    assert s.loop.overrides.golden[7] == 0
    assert s.loop.overrides.golden[8] == pytest.approx(s.error_m[8], abs=1e-8)


def test_no_golden_orbit_is_captured_during_a_hold():
    s = toy()
    s.machine.conditions[HOLD] = 0
    s.run(40)
    with pytest.raises(RefusedError, match="hold IDLE"):
        s.loop.command(SetGolden())
    assert not s.loop.overrides.has_golden


def test_a_restore_without_beam_waits_out_the_delay_after_a_hold():
    s = toy()
    s.loop.command(CLOSE)
    s.run(50)
    s.loop.command(STOP)
    s.machine.conditions[:] = 0
    s.run(1)
    s.machine.conditions[HOLD] = 1
    s.run(1)
    with pytest.raises(NotYetError, match="the hold is over"):
        s.loop.command(Restore())


def test_a_restore_that_skips_a_masked_corrector_fails_and_names_it():
    s = toy()
    s.loop.command(CLOSE)
    s.run(50)
    s.loop.command(Adjust(enabled={"cor003x": False}))
    assert "COR003X is masked" in s.loop.command(Restore()).message
    s.run(20)
    assert not s.loop.outcome.ok
    assert "COR003X is masked" in s.loop.outcome.message
    assert np.flatnonzero(np.abs(s.machine.setpoints) > 1e-12).tolist() == [2]


def test_recent_setpoints_are_from_before_the_last_minute():
    s = toy()
    s.loop.command(CLOSE)
    with pytest.raises(RefusedError, match="nothing to restore"):
        s.loop.command(Restore(to="recent"))
    s.run(1300)
    good = s.machine.setpoints.copy()
    s.error_m += s.ring.response[:, 0] * 2e-5
    s.run(300)
    assert abs(s.machine.setpoints[0] - good[0]) > 1.9e-5
    s.loop.command(Restore(to="recent"))
    s.run(20)
    np.testing.assert_allclose(s.machine.setpoints, good, atol=1e-7)


@pytest.mark.parametrize("ending", ["a long hold", "a frozen process", "a second stop"])
def test_a_kick_that_is_left_in_is_never_moved_later_and_stays_on_show(ending):
    s = toy()
    s.loop.command(MeasureResponse(average=1000))
    s.run(5)
    s.machine.conditions[HOLD] = 0
    s.run(1)
    s.loop.command(SetMode(mode="off"))
    if ending == "a long hold":
        s.run(320)
    elif ending == "a frozen process":
        s.machine.time_s += 8 * 3600
    else:
        assert "left in" in s.loop.command(SetMode(mode="off")).message
    s.machine.conditions[HOLD] = 1
    assert s.run(100) == 0
    assert not s.loop.outcome.ok
    assert any("COR001X is at 0.01 mrad, not 0 mrad" in one for one in s.loop.warnings())
    s.loop.command(Restore())
    s.run(20)
    assert s.loop.warnings() == []


@pytest.mark.parametrize(
    "bad",
    [
        lambda r: None,
        lambda r: Proposal("text"),
        lambda r: Proposal(r.setpoints[:-1]),
        lambda r: Proposal(r.setpoints + 1j),
        lambda r: Proposal([None] * len(r.setpoints)),
        lambda r: Proposal(r.setpoints, np.zeros(3)),
        lambda r: Proposal(r.setpoints, rejected=None),
        lambda r: Proposal(r.setpoints, counts={"a": "b"}),
        lambda r: Proposal(r.setpoints, estimate=5),
        lambda r: Proposal(r.setpoints, estimate=Estimate({"q": Quantity("text")}, 0.0)),
        lambda r: Proposal(r.setpoints, estimate=Estimate({"q": Quantity(np.ones(3), 0, 2)}, 0.0)),
    ],
)
def test_a_malformed_proposal_trips(bad):
    s = toy(Slow)
    s.loop.command(CLOSE)
    s.loop.parts.policy.propose = bad
    assert s.run(5) == 0
    assert (s.loop.mode, s.loop.reason[:14]) == ("tripped", "the controller")
    s.loop.command(command_table()["reset"]())
    with pytest.raises(UnconfirmedError, match="cannot be foreseen"):
        s.loop.command(SetMode(mode="closed"))


def test_a_command_for_another_mode_is_refused_but_a_stop_never_is():
    s = toy()
    s.loop.command(CLOSE)
    with pytest.raises(RefusedError, match="now closed, not shadow"):
        s.loop.command(Restore(confirm=True, if_mode="shadow"))
    s.loop.command(SetMode(mode="off", if_mode="shadow"))
    assert s.loop.mode == "off"


def test_a_measurement_of_some_correctors_names_each_faulty_device(tmp_path):
    ring = ToyRing(bpms=40, correctors=8)
    true = ring.response.copy()
    true[:, 1] *= -1
    true[:, 2] *= 0.6
    true[5] *= -1
    true[9] = 0
    s = toy(ring=ring, true_response=true)
    s.loop.command(MeasureResponse(actuators=["COR00[1-6]X"]))
    s.run(150)
    assert s.loop.outcome.ok
    report = s.loop.completed.conclude(s.loop, tmp_path).message
    faults = re.search(r"against the present matrix, (.*?); not measured", report)[1]
    assert faults.split("; ") == [
        "BPM006X is reversed (gain -1.00)",
        "BPM010X does not respond",
        "COR002X is reversed (gain -1.00)",
        "COR003X has a gain of 0.60",
    ]


@pytest.mark.parametrize("kind", installed_kinds())
def test_every_kind_can_be_stopped_and_a_stop_never_expires(kind):
    rules = command_table(kind)["mode"].rules
    assert {name for name, rule in rules.items() if np.isinf(rule.expires_s)} == {"off", "shadow"}


@pytest.mark.parametrize("since", ["a change", "off", "a hold", "closed"])
def test_a_step_is_never_announced_from_an_outdated_proposal(since):
    s = toy()
    if since == "a change":
        s.loop.command(SetGolden(orbit_m={"BPM*": 1e-4}, confirm=True))
    elif since == "a hold":
        s.machine.conditions[HOLD] = 0
        s.run(3)
        s.machine.conditions[HOLD] = 1
        while s.loop.tick().verdict == "held":
            pass
    else:
        s.loop.command(SetMode(mode=since, confirm=True))
        s.run(9)
        s.loop.command(STOP)
    with pytest.raises(NotYetError, match="no step is on offer"):
        s.loop.command(Step(confirm=True))
    s.run(3)
    announced = announced_mrad(s.loop.command(Step(confirm=True)).message)
    before = s.machine.setpoints
    s.run(6)
    assert 1e3 * np.abs(s.machine.setpoints - before).max() == pytest.approx(abs(announced), 0.01)


def test_reduce_leaves_alone_a_plane_that_has_no_bpm():
    s = toy()
    s.machine.setpoints = s.machine.setpoints + 1e-5
    s.loop.command(Adjust(enabled={"BPM*Y": False}))
    s.run(3)
    with pytest.raises(RefusedError, match="no BPM"):
        s.loop.command(ReduceKicks(orbit_m=2e-5, correctors=("COR*Y",)))
    s.loop.command(ReduceKicks(orbit_m=2e-5))
    assert s.run(60)
    assert (s.machine.setpoints[8:] == 1e-5).all()


def test_a_new_measurement_asks_before_it_makes_a_kick_that_was_left_in_the_saved_state():
    s = toy()
    s.loop.command(MeasureResponse())
    s.run(2)
    for _ in range(2):
        s.loop.command(STOP)
    s.run(3)
    with pytest.raises(UnconfirmedError, match="was left in"):
        s.loop.command(MeasureResponse())


def test_a_costly_controller_is_rehearsed_only_briefly(monkeypatch):
    s, clock = toy(Slow), itertools.count(step=0.1)
    monkeypatch.setattr("beamhelm.engine.moves.thread_time", lambda: next(clock))
    announced = announced_mrad(s.loop.command(CLOSE).message)
    assert abs(announced) == pytest.approx(np.abs(s.ring.cure_mrad).max(), rel=0.01)
    assert next(clock) < 1
