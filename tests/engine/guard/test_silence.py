"""Late replies pause a loop, and only what needs a person trips it."""

import pytest

from beamhelm.core.commands import SetMode
from beamhelm.core.config.guard import Condition
from beamhelm.core.errors import NotYetError

EVERYTHING = slice(None)


def silent(site, ticks, rows=EVERYTHING):
    site.machine.late = rows
    during = site.run(ticks)
    site.machine.late = None
    return during


@pytest.mark.parametrize("group", ["setpoints", "conditions", "readbacks", "sensors"])
def test_a_silence_pauses_at_once_and_trips_only_after_its_limit(closed_loop, group):
    site = closed_loop(max_age_s=100)
    rows = site.machine.wiring.rows[group]
    site.run(4)
    assert {tick.verdict for tick in silent(site, 29, rows)} == {"held"}
    assert sum(tick.sent for tick in site.run(30)) > 25
    assert site.errors_m[-1] < 3e-6
    assert not any(tick.sent for tick in silent(site, 33, rows))
    assert site.loop.mode == "tripped"
    assert "does not answer" in site.loop.reason
    assert site.loop.reason.endswith("for over 3 s")


def test_a_late_reply_during_a_hold_is_no_fault(closed_loop):
    site = closed_loop(holds=(Condition(pv="INJECTION", equals=1),))
    site.machine.conditions[1] = 0
    site.run(3)
    silent(site, 3)
    site.machine.conditions[1] = 1
    assert site.run(20)[-1].sent


def test_pauses_trip_when_they_keep_coming(closed_loop):
    site = closed_loop()
    for _ in range(15):
        silent(site, 1)
        site.run(80)
    assert site.loop.mode == "closed"
    for _ in range(5):
        silent(site, 1)
        site.run(5)
    assert "replies were late 10 times in a minute" in site.loop.reason


@pytest.mark.parametrize("fault", ["permit", "foreign move"])
def test_what_went_wrong_during_a_pause_trips_before_any_write(closed_loop, fault):
    site = closed_loop()
    site.run(20)
    silent(site, 3)
    if fault == "permit":
        site.machine.conditions[0] = 0
    else:
        site.machine.setpoints = site.machine.setpoints + 1e-5
    assert site.run(1)[0].verdict == "tripped"
    assert {"permit": "CURRENT reads 0", "foreign move": "another client"}[
        fault
    ] in site.loop.reason


def test_a_permit_that_fails_trips_though_other_replies_are_late(closed_loop):
    site = closed_loop()
    site.machine.conditions[0] = 0
    assert silent(site, 1, site.machine.wiring.setpoint_rows)[0].verdict == "tripped"


def test_a_pause_does_not_count_against_a_slow_supply(closed_loop):
    site = closed_loop(habits={"delay_ticks": 30}, soft_start=False, settle_timeout_s=2)
    assert any(tick.sent for tick in site.run(3))
    silent(site, 20)
    site.run(12)
    assert (site.loop.mode, site.loop.writes) == ("closed", 2)


def test_arming_waits_for_a_late_reply(closed_loop):
    site = closed_loop(command=SetMode(mode="shadow"), ticks_before=50)
    silent(site, 1)
    with pytest.raises(NotYetError, match="does not answer"):
        site.loop.command(SetMode(mode="closed", confirm=True))
