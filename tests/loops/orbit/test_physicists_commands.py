"""Bumps at a source point, reducing the kicks and locating one, judged by pyAT's own orbit."""

import re

import at
import numpy as np
import pytest
from pydantic import ValidationError

from beamhelm.api.commands import (
    Adjust,
    LocateKick,
    ReduceKicks,
    SetBump,
    SetGolden,
    SetMode,
    SetValues,
)
from beamhelm.core.arrays import rms
from beamhelm.core.errors import RefusedError
from beamhelm.loops.orbit.kick_search import find_kick
from beamhelm.loops.orbit.twiss import Twiss
from beamhelm.physics.ring.lattice import load_ring

CLOSE = SetMode(mode="closed", confirm=True)


def index_of(site, name, number):
    return site.lattice.get_uint32_index(name)[number - 1]


def test_the_optics_table_gives_the_tracked_matrix(small_site):
    twiss, ring = Twiss.read(small_site / "optics.csv"), load_ring(small_site / "ring.lte")
    for plane, block in enumerate((ring.response[:48, :48], ring.response[48:, 48:])):
        bpms, correctors = (
            twiss.at(np.array([twiss.elements.index(one) for one in devices.elements[:48]]), plane)
            for devices in (ring.bpms, ring.correctors)
        )
        assert twiss.response(bpms, correctors, plane)[0] == pytest.approx(block, abs=1e-3)


@pytest.mark.parametrize("plane", [0, 1])
def test_the_search_for_a_kick_agrees_with_trying_each_element(small_site, plane, rng):
    twiss = Twiss.read(small_site / "optics.csv")
    bpms = twiss.at(rng.choice(len(twiss.elements), 30, replace=False), plane)
    orbits = twiss.response(bpms, twiss.at(slice(None), plane), plane)[0]
    for orbit_m in 1e-5 * orbits.T[::7] + rng.normal(0, 1e-6, 30):
        kicks = orbit_m @ orbits / np.sum(orbits**2, axis=0)
        left_m = np.sqrt(np.mean((orbit_m[:, None] - orbits * kicks) ** 2, axis=0))
        found = find_kick(twiss, bpms, orbit_m, "xy"[plane])
        row = twiss.elements.index(found.element)
        assert (found.kick_rad, found.left_m) == pytest.approx((kicks[row], left_m[row]), rel=1e-6)
        assert found.left_m < 1.2 * left_m.min()


@pytest.mark.parametrize(("place", "number", "beyond_m"), [("id#3", 3, 0), ("0.7", 1, 0.15)])
def test_a_bump_gives_the_beam_its_position_and_angle(on_pyat, place, number, beyond_m):
    on_pyat.loop.command(CLOSE)
    beam = {"position_m": {"x": 1e-4}, "angle_rad": {"x": -1e-5, "y": 2e-5}}
    on_pyat.loop.command(SetBump(name="id", at=place, confirm=True, **beam))
    on_pyat.run(40)
    x, xp, y, yp = on_pyat.points[index_of(on_pyat, "ID", number), :4]
    assert on_pyat.loop.mode == "closed"
    assert [x + xp * beyond_m, y + yp * beyond_m] == pytest.approx([1e-4, 0], abs=0.5e-6)
    assert [xp, yp] == pytest.approx([-1e-5, 2e-5], abs=0.5e-6)
    far = on_pyat.points[index_of(on_pyat, "ID", 6) : index_of(on_pyat, "ID", 15)]
    assert np.abs(far[:, [0, 2]]).max() < 3e-6


def test_a_bump_moves_only_the_chosen_correctors(on_pyat):
    on_pyat.loop.command(CLOSE)
    chosen = ("cor005y", "COR007Y", "COR00[89]Y")
    bump = SetBump(name="id", at="ID#3", angle_rad={"y": 2e-5}, correctors=chosen, confirm=True)
    assert "COR005Y" in on_pyat.loop.command(bump).message
    on_pyat.run(40)
    kicks = np.abs(on_pyat.machine.setpoints)
    assert set(np.flatnonzero(kicks > 0.08 * kicks.max()) - 47) <= {5, 7, 8, 9}
    assert on_pyat.points[index_of(on_pyat, "ID", 3), 3] == pytest.approx(2e-5, abs=0.5e-6)


def test_a_bump_names_no_correctors_but_those_that_will_move(on_pyat):
    """With a BPM masked, the ring has a corrector too many."""
    on_pyat.loop.command(Adjust(enabled={"BPM009Y": False}))
    on_pyat.loop.command(CLOSE)
    fields = {"name": "id", "at": "ID#3", "angle_rad": {"y": 2e-5}, "confirm": True}
    with pytest.raises(RefusedError, match="cannot tell these correctors from COR0"):
        on_pyat.loop.command(SetBump(correctors=("COR00[5789]Y",), **fields))
    stated = re.findall(r"COR(\d+)Y (-?[\d.]+)", on_pyat.loop.command(SetBump(**fields)).message)
    on_pyat.run(40)
    expected = np.zeros(48)
    for number, kick_urad in stated:
        expected[int(number) - 1] = 1e-6 * float(kick_urad)
    kicks = on_pyat.machine.setpoints[48:96]
    assert kicks == pytest.approx(expected, abs=0.1 * np.abs(expected).max())


def test_a_bump_that_needs_modes_below_the_cut_is_refused(on_pyat):
    on_pyat.loop.command(SetValues(values={"cut.y": 0.2}))
    with pytest.raises(RefusedError, match=r"with the cut at 0\.2"):
        on_pyat.loop.command(SetBump(name="id", at="ID#3", angle_rad={"y": 2e-5}, confirm=True))


@pytest.mark.parametrize(
    ("fields", "masked", "cause"),
    [
        ({"at": "ID"}, (), "several ID"),
        ({"at": "ID#99"}, (), "no element"),
        ({"at": "0.2"}, (), "in no drift"),
        ({"correctors": ("COR00[78]Y",)}, (), "three"),
        ({"correctors": ("COR02[0-3]Y",)}, (), "cannot close"),
        ({"correctors": ("COR00[5-9]Y",)}, ("COR007Y",), "masked corrector"),
        ({}, ("BPM00[6-9]Y",), "see too little"),
    ],
)
def test_a_bump_that_cannot_be_made_is_refused(on_pyat, fields, masked, cause):
    on_pyat.loop.command(Adjust(enabled=dict.fromkeys(masked, False)))
    with pytest.raises(RefusedError, match=cause):
        on_pyat.loop.command(SetBump(name="b", **{"at": "ID#3", "angle_rad": {"y": 1e-5}} | fields))
    assert not on_pyat.loop.overrides.target.any()


def test_a_source_point_without_a_beam_does_not_remove_the_bump():
    with pytest.raises(ValidationError, match="a position or an angle"):
        SetBump(name="id", at="ID#3")


def fighting(site):
    """Sets neighbouring correctors against each other, and makes that the golden orbit."""
    kicks = np.zeros(96)
    kicks[0::3] = np.random.default_rng(1).normal(0, 20e-6, 32)
    response = site.loop.parts.response[:, :-1]
    site.machine.setpoints[:-1] = kicks - np.linalg.pinv(response, 0.02) @ response @ kicks
    site.run(15)
    site.loop.command(SetGolden(confirm=True))
    site.orbits_m[:] = site.orbits_m[-1:]
    return rms(site.machine.setpoints)


def reduce(site, orbit_m):
    site.loop.command(ReduceKicks(orbit_m=orbit_m, confirm=True))
    while site.loop.procedure:
        site.run(1)
    changes = (np.array(site.orbits_m) - site.orbits_m[0]).reshape(-1, 48)
    return site.loop.completed.conclude(site.loop, None), max(map(rms, changes))


def test_kicks_are_reduced_within_the_stated_change_and_stay_so(on_pyat):
    before = fighting(on_pyat)
    outcome, moved_m = reduce(on_pyat, 6e-6)
    reduced = rms(on_pyat.machine.setpoints)
    assert outcome.ok, outcome.message
    assert reduced < 0.6 * before
    assert 3e-6 < moved_m < 6e-6
    on_pyat.loop.command(CLOSE)
    on_pyat.run(30)
    assert rms(on_pyat.machine.setpoints) == pytest.approx(reduced, rel=0.05)


def test_reducing_stops_early_on_a_wrong_matrix(on_pyat):
    on_pyat.gains[::3] *= -1
    fighting(on_pyat)
    target = on_pyat.loop.overrides.target
    outcome, moved_m = reduce(on_pyat, 6e-6)
    assert "stopped because the orbit had moved" in outcome.message
    assert moved_m < 25e-6
    assert (on_pyat.loop.overrides.target == target).all()


@pytest.mark.parametrize("closed", [False, True])
def test_a_shifted_quadrupole_is_found(on_pyat, closed):
    loop, earlier = on_pyat.loop, {}
    if closed:
        loop.command(CLOSE)
        on_pyat.run(15)
        names = (one.name for one in loop.parts.wiring.actuators)
        earlier["orbit_m"] = loop.overrides.by_sensor(on_pyat.orbits_m[-1])
        earlier["setpoints"] = dict(zip(names, on_pyat.machine.setpoints, strict=True))
    at.shift_elem(on_pyat.lattice[index_of(on_pyat, "QD", 7)], 0, 20e-6)
    on_pyat.run(20)
    reply = loop.command(LocateKick(**earlier))
    assert reply.data["y"]["element"] == "QD#7"
    assert reply.data["y"]["kick_rad"] == pytest.approx(1.9 * 0.3 * 20e-6, rel=0.08)
    assert "in x, no single kick" in reply.message
    if closed:
        with pytest.raises(RefusedError, match="--since"):
            loop.command(LocateKick())
