"""Holds that hand the actuators over, and devices that their own PVs switch off."""

import numpy as np
import pytest

from beamhelm.core.commands import MeasureResponse, SetMode
from beamhelm.core.config.guard import Condition
from beamhelm.core.errors import UnconfirmedError

HOLDS = (Condition(pv="FOFB", equals=1, hands_over=True), Condition(pv="INJECTION", equals=1))
FOFB, INJECTION = 1, 2
SWITCHED = {
    name: {"switches": (Condition(pv=f"{name}:ON", equals=1),)} for name in ("COR002X", "BPM003X")
}


def others_move(site, rad, hold=FOFB, value=0.0):
    site.run(30)
    site.machine.conditions[hold] = value
    for _ in range(80):
        site.machine.setpoints = site.machine.setpoints + rad / 80
        site.run(1)
    site.machine.conditions[hold] = 1


def test_the_loop_resumes_softly_from_where_others_left_the_correctors(closed_loop):
    site = closed_loop(holds=HOLDS, habits={"readback_ticks": 3})
    armed, origin = site.loop.restore_points.points["armed"], site.loop.guard.limits.origin
    others_move(site, 1e-4)
    left = site.machine.setpoints
    first = next(tick for tick in site.run(150) if tick.sent)
    assert first.approved.scale <= 1 / 512
    np.testing.assert_allclose(first.approved.setpoints, left, atol=1e-7)
    assert (site.loop.mode, site.errors_m[-1] < 3e-6) == ("closed", True)
    assert site.loop.restore_points.points["armed"] is armed
    assert site.loop.guard.limits.origin is origin
    site.machine.setpoints = site.machine.setpoints + 1e-5
    site.run(1)
    assert "another client" in site.loop.reason


def test_a_large_difference_waits_for_an_operator(closed_loop):
    site = closed_loop(holds=HOLDS)
    armed, origin = site.loop.restore_points.points["armed"], site.loop.guard.limits.origin
    others_move(site, 3e-4 * np.eye(16)[2])
    assert {tick.verdict for tick in site.run(50)} == {"held"}
    assert "others moved COR003X by 0.3 mrad" in site.loop.warnings()[0]
    with pytest.raises(UnconfirmedError, match="others moved COR003X"):
        site.loop.command(SetMode(mode="closed"))
    site.loop.command(SetMode(mode="closed", confirm=True))
    site.run(60)
    assert (site.errors_m[-1] < 3e-6, site.loop.warnings()) == (True, [])
    assert site.loop.restore_points.points["armed"] is armed
    assert site.loop.guard.limits.origin is origin


@pytest.mark.parametrize(("hold", "value"), [(INJECTION, 0.0), (FOFB, np.nan)])
def test_another_hold_or_an_unreadable_one_hands_nothing_over(closed_loop, hold, value):
    site = closed_loop(holds=HOLDS)
    others_move(site, 1e-4, hold, value)
    assert "another client" in site.loop.reason


def test_a_measurement_is_not_handed_over(closed_loop):
    site = closed_loop(holds=HOLDS, command=MeasureResponse(confirm=True))
    others_move(site, 1e-4)
    assert "another client" in site.loop.reason


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_switch_masks_its_device_until_it_is_on_again(closed_loop, value):
    push = np.zeros(16)
    site = closed_loop(lambda _: push, devices=SWITCHED)
    machine = site.machine
    site.run(30)
    machine.helpers[:], push[:] = value, 1e-5
    machine.setpoints[1] = 0.0
    assert site.run(30)[-1].readings.weights[2] == 0
    assert (site.loop.mode, machine.setpoints[1]) == ("closed", 0.0)
    excluded = site.loop.exclusions({})
    assert excluded.keys() == SWITCHED.keys()
    assert all(who == "signal" and f"{name}:ON" in why for name, (who, why) in excluded.items())
    machine.helpers[:] = 1
    first = next(t for t in site.run(60) if t.sent and 1 in t.approved.moved)
    assert first.approved.scale <= 1 / 512
    assert (site.errors_m[-1] < 3e-6, site.loop.exclusions({})) == (True, {})


def test_a_corrector_that_is_on_again_but_unfit_stays_out(closed_loop):
    site = closed_loop(devices=SWITCHED)
    site.machine.helpers[0] = 0
    site.run(5)
    site.machine.offsets, site.machine.helpers[0] = 2e-5 * np.eye(16)[1], 1
    site.run(100)
    assert site.loop.mode == "closed"
    assert "joins once its setpoint and readback" in site.loop.exclusions({})["COR002X"][1]


def test_a_late_reply_of_everything_is_a_pause_and_masks_no_corrector(closed_loop):
    site = closed_loop(devices=SWITCHED)
    site.run(30)
    site.machine.late = slice(None)
    site.run(5)
    site.machine.late = None
    assert next(tick for tick in site.run(5) if tick.sent).approved.moved == tuple(range(16))


def test_a_measurement_trips_if_a_corrector_is_switched_off(closed_loop):
    site = closed_loop(devices=SWITCHED, command=MeasureResponse(confirm=True))
    site.run(3)
    site.machine.helpers[0] = 0
    site.run(1)
    assert site.loop.reason == "COR002X is out, as COR002X:ON reads 0 and must be = 1"


def test_a_corrector_that_comes_on_during_a_procedure_is_not_moved_by_it(closed_loop):
    site = closed_loop(devices=SWITCHED, command=SetMode(mode="shadow"))
    site.machine.helpers[0] = 0
    site.run(3)
    site.loop.command(MeasureResponse(confirm=True))
    site.run(3)
    site.machine.setpoints[1], site.machine.helpers[0] = 3e-4, 1
    site.run(400)
    assert (site.loop.outcome.ok, site.machine.setpoints[1]) == (True, 3e-4)
    assert not site.loop.exclusions({})


def test_a_late_reply_of_a_switch_only_pauses_a_measurement(closed_loop):
    site = closed_loop(devices=SWITCHED, command=MeasureResponse(confirm=True))
    site.run(10)
    site.machine.late = site.loop.parts.wiring.rows["helpers"]
    assert {tick.verdict for tick in site.run(3)} == {"held"}
    site.machine.late = None
    site.run(400)
    assert site.loop.outcome.ok
