"""Masks, planes and settings, changed on a running loop."""

import numpy as np
import pytest
from pydantic import ValidationError

from beamhelm.api.commands import (
    Adjust,
    Revert,
    SetBump,
    SetValues,
)
from beamhelm.core.errors import RefusedError, UnconfirmedError
from rig.toy_loop import CLOSE, toy
from rig.toy_ring import ToyRing


def test_masks_take_patterns_and_planes():
    s = toy()
    s.loop.command(Adjust(enabled={"bpm00[12]*": False}, plane="Y"))
    assert s.loop.overrides.excluded == {"BPM001Y": "operator", "BPM002Y": "operator"}
    with pytest.raises(RefusedError, match="no device named 'Q\\*'"):
        s.loop.command(Adjust(enabled={"Q*": False}))
    with pytest.raises(RefusedError, match="no BPM in use"):
        s.loop.command(Adjust(enabled={"BPM*": False}))


def test_a_plane_is_switched_off_and_on_with_the_loop_closed():
    s = toy()
    s.loop.command(SetValues(values={"plane.y": "OFF"}))
    s.loop.command(CLOSE)
    s.run(60)
    np.testing.assert_allclose(1e3 * s.machine.setpoints[:8], s.ring.cure_mrad[:8], atol=1e-3)
    assert not s.machine.setpoints[8:].any()
    s.error_m[40:] *= 10
    s.run(3)
    with pytest.raises(UnconfirmedError, match="large move"):
        s.loop.command(Revert(keys=["plane.y"]))
    s.loop.command(Revert(keys=["plane.y"], confirm=True))
    s.run(200)
    assert s.loop.mode == "closed"
    np.testing.assert_allclose(1e2 * s.machine.setpoints[8:], s.ring.cure_mrad[8:], atol=1e-3)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"plane.x": 1}, "takes on or off"),
        ({"gian": 1}, "no setting 'gian'"),
        ({"plane": "off"}, "no BPM"),
    ],
)
def test_a_bad_setting_changes_nothing(values, cause):
    s = toy()
    with pytest.raises(RefusedError, match=cause):
        s.loop.command(SetValues(values=values))
    assert s.loop.overrides.differences() == []


def test_absurd_numbers_and_control_characters_never_reach_the_loop():
    with pytest.raises(ValidationError, match="less than or equal to 1"):
        SetBump(name="ID", offsets_m={"BPM001X": 1e308}, confirm=True)
    assert str(SetBump(name="I\nD", why="a\0b\norbit: closed")) == "bump I D (a b orbit: closed)"


def test_a_pattern_does_not_unmask_what_the_table_disables(closed_loop):
    loop = closed_loop(devices={"COR002X": {"enabled": False}}).loop
    loop.command(Adjust(enabled={"COR001X": False}, confirm=True))
    reply = loop.command(Adjust(enabled={"*": True}, confirm=True))
    assert loop.overrides.excluded.keys() == {"COR002X"}
    assert "disabled in the table, and unmasked only by name: COR002X" in reply.message
    loop.command(Adjust(enabled={"cor002x": True}, confirm=True))
    loop.command(Adjust(enabled={"*": True}, confirm=True))
    assert not loop.overrides.excluded


def test_a_bump_is_closed_without_the_masked_correctors():
    s = toy(ring=ToyRing(bpms=40, correctors=16, kick_mrad=0))
    s.loop.command(Adjust(enabled={"COR00[89]X": False}))
    s.loop.command(SetBump(name="b", offsets_m={"BPM020X": 1e-4}, confirm=True))
    s.loop.command(CLOSE)
    s.run(60)
    assert s.ring.response @ s.machine.setpoints == pytest.approx(s.loop.overrides.target, abs=1e-6)
    s.loop.command(SetValues(values={"plane.y": "off"}))
    with pytest.raises(RefusedError, match="no corrector is in use in y"):
        s.loop.command(SetBump(name="c", offsets_m={"BPM020Y": 1e-4}, confirm=True))
