"""What each put asks of a loop."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from beamhelm.core.commands import Adjust, Command, SetValues
from beamhelm.core.errors import RefusedError
from beamhelm.core.setting import Setting
from beamhelm.core.status import Device, Layout, LoopStatus
from beamhelm.epics.catalog import loop_pvs
from beamhelm.epics.records import put_value
from beamhelm.loops.orbit.commands import SetBump

LAYOUT = Layout(
    sensors=[Device(name=name, plane="x", unit="mm", scale=1e-3) for name in ("B1", "B2")],
    actuators=[Device(name="C", plane="x", unit="A", scale=1)],
    settings={"gain.x": Setting(configured=0.5, bounds=(0, 1), words=("auto",))},
    commands={"preset": {}},
)
PVS = {pv.suffix: pv for pv in loop_pvs("orbit", LAYOUT) if pv.command}
STATUS = LoopStatus(name="a", kind="orbit", period_s=1, excluded={"B1": "signal"})


def command(suffix, elements):
    return PVS[suffix].command(put_value(PVS[suffix], elements), STATUS)


@pytest.mark.parametrize(
    ("suffix", "elements", "expected"),
    [
        ("gain:x-SP", [b"0.2"], SetValues(values={"gain.x": 0.2})),
        ("gain:x-SP", [b"AUTO"], SetValues(values={"gain.x": "auto"})),
        ("gain:x-Sel", [1], SetValues(values={"gain.x": "auto"})),
        ("BpmEnableX-SP", [1.0, 0.0], Adjust(enabled={"B2": False})),
        ("BpmEnableX-SP", [1, 1], None),
        ("Unmask-Cmd", list(b"B*\0old"), Adjust(enabled={"B*": True})),
        ("Bump-Cmd", [b"id7"], SetBump(name="id7")),
        (
            "Bump-Cmd",
            [b"id7 at=ID7 x=1 YP=2"],
            SetBump(name="id7", at="ID7", position_m={"x": 1e-3}, angle_rad={"y": 2e-3}),
        ),
    ],
)
def test_a_put_becomes_a_command(suffix, elements, expected):
    assert command(suffix, elements) == expected


@pytest.mark.parametrize(
    ("suffix", "elements"),
    [
        *[("BpmEnableX-SP", put) for put in ([0], [1, 2], [1, float("nan")])],
        *[("Bump-Cmd", [put]) for put in (b"", b"B1=1", b"a B1", b"a B1=1 B1=2", b"a B1=nan")],
        *[("gain:x-SP", put) for put in ([], [1, 1], [float("inf")])],
        ("gain:x-Sel", [0]),
    ],
)
def test_a_malformed_put_is_refused(suffix, elements):
    with pytest.raises((RefusedError, ValidationError)):
        command(suffix, elements)


@pytest.mark.parametrize("suffix", PVS)
@given(st.lists(st.floats()) | st.lists(st.binary()) | st.lists(st.sampled_from(b"aB1= .xt\0")))
def test_any_put_gives_an_unconfirmed_command_or_a_refusal(suffix, elements):
    with suppress(RefusedError, ValidationError):
        asked = command(suffix, elements)
        assert isinstance(asked, Command | None)
        assert not getattr(asked, "confirm", False)


def test_a_feedback_loops_waveforms_are_in_the_tables_units():
    status = STATUS.model_copy(update={"sensors": [1e-3, 2e-3], "setpoints": [4.0]})
    pvs = {pv.suffix: pv for pv in loop_pvs("feedback", LAYOUT)}
    assert pvs["Readings-Mon"].read(status).value == [1, 2]
    assert pvs["Setpoints-Mon"].read(status).value == [4]
    assert pvs["SensorUsed-Mon"].read(status).value == [0, 1]
    assert pvs["Targets-Mon"].read(status) is None
