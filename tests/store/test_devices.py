from contextlib import suppress
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.core.errors import BeamhelmError
from beamhelm.store.devices import read_devices, read_knobs, write_devices
from beamhelm.store.table import read_table, write_table

TABLE = """\
name,kind,plane,pv,readback_pv,unit,min,max,max_step,golden,enabled,calibration
B1X,bpm,x,SR:X[0],,mm,,,,0.25,,
B2X,bpm,x,SR:X[1],,um,,,,,false,
C1X,corrector,x,SR:C1:SP,SR:C1:RB,mrad,-1,1,0.05,,,
C2X,corrector,x,SR:C2:SP,,A,-10,10,0.5,,,0.0002
RF,rf,,SR:RF,,MHz,499.6535,499.6545,0.00001,,,
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "devices.csv"

    def read(text, reader=read_devices):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return reader(path)

    return read


def test_everything_is_converted_to_si(read):
    wiring = read(TABLE)
    first, second = wiring.sensors
    assert (first.golden, first.enabled, second.golden, second.enabled) == (
        25e-5,
        True,
        None,
        False,
    )
    limits = [(one.low, one.high, one.max_step) for one in wiring.actuators]
    assert limits[0] == pytest.approx((-1e-3, 1e-3, 5e-5))
    assert limits[1] == pytest.approx((-2e-3, 2e-3, 1e-4))
    assert limits[2] == pytest.approx((499_653_500, 499_654_500, 10), abs=1e-3)


def test_a_written_table_reads_back(read, tmp_path):
    wiring = read(TABLE)
    write_devices(tmp_path / "again.csv", wiring)
    for one, other in zip(
        wiring.signals, read_devices(tmp_path / "again.csv").signals, strict=True
    ):
        fields, again = asdict(one), asdict(other)
        assert fields.pop("switches", ()) == again.pop("switches", ())
        assert fields == pytest.approx(again)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        "Devices, by name\n\n" + TABLE.replace("\n", "\n,,,\n") + "# checked\n",
        TABLE.replace("max_step", "Max Step").replace("bpm,x", "BPM,H").replace("false", "NO"),
        TABLE.replace("-1,", "\N{MINUS SIGN}1,").replace("calibration", "calibration,notes"),
    ],
)
def test_a_spreadsheets_way_of_saving_changes_nothing(read, text):
    assert read(text) == read(TABLE)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("B2X", "b1x", "row 3: the name b1x is already used in row 2"),
        ("SR:C2:SP", "SR:C1:RB.VAL", "row 5: the PV SR:C1:RB.VAL is already used in row 4"),
        ("SR:X[1]", "SR:X", "row 3: the PV SR:X is already used"),
        ("SR:RF", "SR RF", "row 6: 'SR RF' is not a PV name"),
        ("-1,1,", ",1,", "row 4: min is missing"),
        ("-1,1,", "1,-1,", "row 4: min .* must be below max"),
        ("-1,1,", "-inf,1,", "row 4: min is '-inf'"),
        ("-10,10", '-10,"1,000"', "row 5: max is '1,000', where ',' may mark"),
        (",0.05,", ",0,05,", "row 4: max_step must be above zero"),
        (",0.0002", ",0,0002", "row 5: there are more cells than headings"),
        (",0.0002", ",", "row 5: calibration is missing"),
        (",0.0002", ",0.2", "row 5: the limits reach 2 rad"),
        ("mrad", "mm", "row 4: calibration is missing, and unit is 'mm'"),
        ("corrector,x,SR:C1", "corrector,y,SR:C1", "plane y has correctors but no BPM"),
        ("rf,", "quad,", "row 6: kind is 'quad'"),
        ("enabled", "enable", "unknown column 'enable'; is it enabled"),
        ("golden", "max", "two columns are headed 'max'"),
        ("plane", "side", "no column headed plane"),
        ("false", "maybe", "row 3: enabled is 'maybe'"),
        ("0.25,,", '0.25,,"', "a quote opened above"),
    ],
)
def test_a_fault_is_named_with_its_file_and_row(read, old, new, cause):
    with pytest.raises(BeamhelmError, match=rf"devices\.csv.*{cause}"):
        read(TABLE.replace(old, new))


@pytest.mark.parametrize("unit", ["Counts", "kGm", "V"])
def test_any_unit_with_a_calibration_is_converted_and_written_back(read, tmp_path, unit):
    text = TABLE.replace(",A,", f",{unit},").replace("um,,,,,false,", f"{unit},,,,2,,1e-5")
    write_devices(tmp_path / "again.csv", read(text))
    wiring = read_devices(tmp_path / "again.csv")
    assert wiring.actuators[1].high == pytest.approx(2e-3)
    assert wiring.sensors[1].golden == pytest.approx(2e-5)


@pytest.mark.parametrize("separator", ";\t")
def test_a_point_that_may_mark_thousands_needs_another_number_to_settle_it(read, separator):
    text = "name;pv;min;max;max_step\nphase;LI:PHASE;-900;1.250;50\n".replace(";", separator)
    with pytest.raises(BeamhelmError, match=r"row 2: max is '1\.250', where '\.' may mark"):
        read(text, read_knobs)
    assert read(text.replace("50\n", "0.5\n"), read_knobs)[0].high == 1.25
    assert read(text.replace(separator, ","), read_knobs)[0].high == 1.25


@pytest.mark.parametrize("high", ["1,234.500", "1.234,500", "1\xa0234,5", "1'234.5"])
def test_thousands_are_read_where_a_decimal_mark_follows(read, high):
    assert read(f"name;pv;min;max;max_step\nk;K;0;{high};1\n", read_knobs)[0].high == 1234.5


def test_knobs_keep_their_own_unit(read):
    (knob,) = read("name;pv;unit;min;max;max_step\nphase;LI:PHASE;deg;-40;-30;0,1\n", read_knobs)
    assert (knob.unit, knob.scale, knob.low, knob.max_step) == ("deg", 1.0, -40.0, 0.1)


def test_text_never_becomes_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", ["name", "value"], [["=1+1", -2.5]])
    assert (tmp_path / "t.csv").read_text() == "name,value\n'=1+1,-2.5\n"
    (row,) = read_table(tmp_path / "t.csv", ["name"]).rows
    assert (row.text("name"), row.number("value")) == ("=1+1", -2.5)


@given(st.integers(0, len(TABLE)), st.integers(0, 20), st.binary(max_size=4) | st.text(',;"\n-e.9'))
def test_any_damage_gives_usable_limits_or_a_message(read, at, cut, insert):
    middle = insert if isinstance(insert, bytes) else insert.encode()
    with suppress(BeamhelmError):
        for one in read(TABLE[:at].encode() + middle + TABLE[at + cut :].encode()).actuators:
            assert -1e300 < one.low < one.high < 1e300
            assert one.max_step > 0


HELPED = """\
name,kind,plane,pv,unit,min,max,max_step,enable_pv,status_pv,status_value,heartbeat_pv,offset_pv,status
B1X,bpm,x,SR:X1,mm,,,,B1:ON,,,BEAT,,new
B2X,bpm,x,SR:X2,mm,,,,,,,BEAT,,old
C1X,corrector,x,SR:C1,mrad,-1,1,0.05,C1:ON,C1:STATE,2 | Ramping,,C1:FF,
"""


def test_a_device_s_own_pvs_are_read_and_written(read, tmp_path):
    wiring = read(HELPED)
    assert [(one.pv, one.allowed) for one in wiring.actuators[0].switches] == [
        ("C1:ON", (1,)),
        ("C1:STATE", (2, "Ramping")),
    ]
    scales = {signal.pv: signal.scale for signal in wiring.groups["helpers"]}
    assert scales == {"C1:ON": 1, "C1:STATE": 1, "B1:ON": 1, "BEAT": 1, "C1:FF": 1e-3}
    write_devices(tmp_path / "again.csv", wiring)
    assert read_devices(tmp_path / "again.csv") == wiring


@given(
    st.lists(st.integers(-9, 999) | st.sampled_from(["On", "No fault", "1st"]), min_size=1),
    st.sampled_from(["|", " | ", "||"]),
)
def test_a_status_may_have_any_list_of_numbers_and_names(read, values, separator):
    wiring = read(HELPED.replace("2 | Ramping", separator.join(map(str, values))))
    assert wiring.actuators[0].switches[1].allowed == tuple(values)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2 | Ramping", "", "status_value is missing"),
        ("C1:FF", "C1 FF", "offset_pv 'C1 FF' is not a PV name"),
        ("heartbeat_pv", "hartbeat_pv", "is it heartbeat_pv"),
        ("enable_pv", "enabled_pv", "is it enable_pv"),
    ],
)
def test_a_slip_in_those_columns_is_named(read, old, new, message):
    with pytest.raises(BeamhelmError, match=message):
        read(HELPED.replace(old, new))
