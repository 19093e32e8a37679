"""Faults of a real IOC, over the wire. Each test looks at what the IOC received."""

import os
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from beamhelm.engine.guard.conditions import STEADY_UPDATES
from rig.ioc import Ioc, record
from rig.ring_loop import both_protocols, closed, corrected, rearm, shift, tripped
from rig.service import Service
from rig.site import OWN_NAMES, start_site
from rig.toy_ring import ToyRing
from rig.waiting import until

SOON_OVERDUE = {"settle_timeout_s": 2}


@both_protocols
def test_top_up_pauses_and_a_dump_waits_to_be_rearmed(site, pva):
    s = closed(site(pva=pva))
    s.ioc.put("SR:INJECTION", "Top-up")
    reason = "SR:INJECTION reads Top-up and must be = Idle"
    held = s.service.wait(lambda status: reason in status.reason)
    assert (held.mode, held.verdict) == ("closed", "held")
    s.service.ticks(1)
    puts = s.ring.puts(s.ioc)
    shift(s)
    assert s.service.ticks(5).mode == "closed"
    assert s.ring.puts(s.ioc) == puts
    s.ioc.put("SR:INJECTION", "Idle")
    s.service.wait(corrected)

    s.ioc.put("SR:CURRENT", 0)
    s.service.wait(lambda status: status.mode == "tripped")
    s.ioc.put("SR:CURRENT", 200)
    tripped(s, "SR:CURRENT reads 0 and must be >= 5")
    for mode in ("closed", "off", "shadow"):
        assert "reset it first" in s.service.submit("mode", mode=mode).message
    rearm(s)


# Each fault is a field of the IOC, its faulty and its healthy value, and the reason for the trip.
FAULTS = {
    "permit is NaN": ("SR:CURRENT", float("nan"), 200, "permit SR:CURRENT is in INVALID alarm"),
    "puts are disabled": ("SR:COR001:X:SP.DISP", 1, 0, "put to COR001X (SR:COR001:X:SP) failed"),
    "record is disabled": ("SR:COR001:X:SP.DISV", 0, 1, "a readback does not follow"),
    "supply is stuck": ("SR:COR002:Y:RB.CALC", "VAL", "A", "COR002Y (SR:COR002:Y:RB) reads"),
    "readback is invalid": ("SR:COR002:X:RB.HSV", "INVALID", "NO_ALARM", "X:RB) is in INVALID"),
    "setpoint is invalid": (
        "SR:COR003:X:SP.HSV",
        "INVALID",
        "NO_ALARM",
        "COR003X (SR:COR003:X:SP) is in INVALID",
    ),
    "setpoint is overwritten": (
        "SR:COR004:X:SP.OMSL",
        "closed_loop",
        "supervisory",
        "COR004X (SR:COR004:X:SP) reads",
    ),
    "put never completes": ("SR:COR001:Y:SUPPLY.ODLY", 5, 0, "outcome is unknown: SR:COR001:Y:SP"),
    "corrector is reversed": ("SR:COR003:Y:GAIN", -1, 1, "our steps make the orbit worse"),
    "limit closes in": ("SR:COR004:Y:SP.DRVH", -0.5, 1, "COR004Y (SR:COR004:Y:SP)"),
}


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    """One IOC and service for all of `FAULTS`. A test that fails leaves the next a new pair."""
    extra = record("ao", "SR:OTHER", VAL=0.011, PINI="YES")
    extra += record("ao", "SR:COR004:X:SP", DOL="SR:OTHER")
    extra += record("ao", "SR:COR003:X:SP", HIGH=-9) + record("calc", "SR:COR002:X:RB", HIGH=-9)
    more = "[loops.orbit.solver]\nlearn_matrix = false"
    healthy = []

    @contextmanager
    def borrow():
        if not healthy:
            stack.close()
            folder = tmp_path_factory.mktemp("faults")
            started = start_site(folder, stack, extra=extra, more=more, guard=SOON_OVERDUE)
            healthy.append(closed(started))
        s = healthy.pop()
        yield s
        healthy.append(s)

    with ExitStack() as stack:
        yield borrow


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_trips_with_its_reason_and_the_loop_recovers_once_it_is_mended(shared_site, name):
    field, faulty, healthy, reason = FAULTS[name]
    with shared_site() as s:
        s.ioc.put(field, faulty)
        s.shift_mrad = -getattr(s, "shift_mrad", -0.03)
        shift(s, s.shift_mrad)
        tripped(s, reason)
        s.ioc.put(field, healthy)
        for corrector in map(s.ring.pv, s.ring.correctors):
            until(
                lambda pv=corrector: not s.ioc.get(f"{pv}:SP.PACT") + s.ioc.get(f"{pv}:SUPPLY.PACT")
            )
            s.ioc.put(f"{corrector}:SP", 0)
        rearm(s)


@both_protocols
def test_another_client_moving_a_setpoint_trips_and_is_not_undone(site, pva):
    # The IOC moves it once, just after a put of ours. Between a read and the put that follows, no
    # client could see such a move.
    once = {"INPA": "SR:OTHER:GO", "CALC": "A", "OOPT": "Transition To Non-zero"}
    move = {"DOPT": "Use OCAL", "OCAL": "0.2", "OUT": "SR:COR002:X:SP.VAL NPP"}
    extra = record("calcout", "SR:OTHER", **once, **move)
    extra += record("ao", "SR:OTHER:GO", VAL=0, PINI="YES")
    extra += record("ao", "SR:COR002:X:SINK", FLNK="SR:OTHER")
    s = closed(site(extra=extra, pva=pva))
    s.ioc.put("SR:OTHER:GO", 1)
    tripped(s, "another client moved a setpoint: COR002X", "reads 0.2 mrad")
    assert s.ioc.get("SR:COR002:X:SP") == 0.2


def test_a_put_that_pvaccess_wrongly_calls_a_success_trips(site):
    s = closed(site(pva=True, guard=SOON_OVERDUE))
    s.ioc.put("SR:COR001:X:SP.DISP", 1)
    shift(s)
    tripped(s, f"COR001X (pva://{OWN_NAMES}SR:COR001:X:SP)")


def test_a_broken_output_link_trips(site):
    s = closed(site())
    s.ioc.put("SR:COR001:X:SP.OUT", "SR:NOWHERE")
    tripped(s, "COR001X (SR:COR001:X:SP) is in INVALID alarm")


def test_a_permit_that_stops_updating_trips(site):
    extra = record("calc", "SR:DECAY", INPA="SR:CURRENT", CALC="A-0.001")
    extra += record("ao", "SR:CURRENT", SCAN=".1 second", OMSL="closed_loop", DOL="SR:DECAY PP")
    s, seen = closed(site(extra=extra)), set()
    while len(seen) < STEADY_UPDATES + 5:
        seen.add(s.service.ticks(1).conditions[0].value)
    s.ioc.put("SR:CURRENT.SCAN", "Passive")
    tripped(s, "permit SR:CURRENT has not updated for 3 s")


@pytest.mark.parametrize("controller", ["svd", "least-squares"])
def test_a_corrector_exactly_at_its_limit_does_not_stop_the_others(site, controller):
    ring = ToyRing()
    side = "DRVH" if ring.cure_mrad[0] > 0 else "DRVL"
    s = site(ring, extra=record("ao", "SR:COR001:X:SP", **{side: 0}), controller=controller)
    s.service.close_loop()
    status = s.service.wait(lambda status: status.rms_m.get("y", 1) < 2e-6 and status.writes > 10)
    assert status.mode == "closed"
    setpoints = ring.setpoints(s.ioc)
    assert setpoints[0] == 0
    assert np.abs(setpoints[1:]).min() > 1e-3


@pytest.mark.parametrize(
    ("factor", "reason"),
    [(-1, "check the matrix's sign"), (1e-3, "check the matrix's unit"), (1e3, "no effect")],
)
def test_a_wrong_matrix_trips_before_the_orbit_has_doubled(site, factor, reason):
    s = site(ToyRing(kick_mrad=0.005), factor=factor)
    s.service.close_loop()
    tripped(s, reason)
    kicks = np.array(list(s.ring.received(s.ioc).values()))
    orbits = s.ring.error_mm[:, None] + s.ring.response @ kicks
    assert np.linalg.norm(orbits, axis=0).max() < 2 * np.linalg.norm(s.ring.error_mm)


def test_a_nan_in_the_solver_never_reaches_a_supply(site, tmp_path):
    """A site's own policy, installed as the manual says."""
    (tmp_path / "leaky.py").write_text(
        "from dataclasses import replace\n"
        "def make(config, parts):\n"
        "    propose = parts.policy.propose\n"
        "    def leak(readings):\n"
        "        proposal = propose(readings)\n"
        "        if abs(readings.setpoints).max() > 1e-5:\n"
        "            proposal.setpoints[2] = float('nan')\n"
        "        return proposal\n"
        "    parts.policy.propose = leak\n"
        "    return parts.policy\n"
    )
    (info := tmp_path / "leaky-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: leaky\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[beamhelm.policies]\nleaky = leaky:make\n")
    s = site(controller="leaky", run=False)
    s.service.environment["PYTHONPATH"] = f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    s.service.start().close_loop()
    tripped(s, "not finite for COR003X")
    received = np.array(list(s.ring.received(s.ioc).values()))
    assert received.size
    assert np.isfinite(received).all()


def test_slow_bpms_and_ramps_with_coarse_readbacks_neither_overshoot_nor_trip(site):
    ring = ToyRing()
    s = site(ring, ring.database(slow=True))
    s.service.close_loop()

    def arrived(status):
        """A late reply leaves a step unjudged, so the soft start may need more than seven."""
        return status.writes >= 7 and (ring.setpoints(s.ioc) / ring.cure_mrad).min() > 0.85

    assert s.service.wait(lambda status: status.trips or arrived(status)).mode == "closed"
    for received, cure_mrad in zip(ring.received(s.ioc).values(), ring.cure_mrad, strict=True):
        assert (np.array(received) / cure_mrad).max() < 1.02


def test_two_iocs_that_serve_one_setpoint_forbid_arming(site, stack, tmp_path):
    twin = record("ao", "SR:COR001:X:SP", VAL=0, PINI="YES", EGU="mrad")
    other = stack.enter_context(Ioc(tmp_path, twin))
    s = site(others=[other], run=False)
    result = s.service.cli("check")
    assert "FAILURE: is served by both" in result.stdout
    assert result.returncode == 1


def test_a_loop_without_a_permit_cannot_be_armed(tmp_path):
    ring = ToyRing()
    ring.write_tables(tmp_path)
    loops = '[loops.orbit]\nkind = "orbit"\ndevices = "devices.csv"\nresponse = "response.csv"'
    with Ioc(tmp_path, ring.database()) as ioc, Service(tmp_path, loops, [ioc]) as service:
        result = service.cli("mode", "orbit", "closed", "--yes")
        assert (result.returncode, ring.puts(ioc)) == (1, 0)
        assert "permits is empty" in result.stderr
        assert service.status().mode == "shadow"


def test_travel_warns_then_renews_without_opening_and_trips_when_spent(site):
    s = site(ToyRing(kick_mrad=0.01), guard={"total_travel": 0.05})
    closed(s).service.order("renew")
    shift(s, 0.09)
    status = s.service.wait(lambda status: status.warnings and corrected(status))
    assert "most of the total travel is used" in status.warnings[0]
    assert s.service.cli("renew", "orbit").returncode == 0
    assert s.service.wait(lambda status: not status.warnings).mode == "closed"
    origin = s.ring.setpoints(s.ioc)
    shift(s, 0.3)
    tripped(s, "the total travel since arming is used up")
    assert np.abs(s.ring.setpoints(s.ioc) - origin).max() < 0.101


def test_the_pvaccess_client_searches_only_where_it_is_told():
    from beamhelm.epics.pv_access import open_context

    with open_context() as context:
        assert context.conf()["EPICS_PVA_ADDR_LIST"] == "127.0.0.1:15076"
