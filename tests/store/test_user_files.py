"""One suite for every reader of a file that users write: it finds the number that they meant."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.loops.orbit.twiss import Twiss
from beamhelm.physics.linac.loading import load_linac, read_names
from beamhelm.store.devices import read_devices, read_fast_correctors, read_signals
from beamhelm.store.positions import read_positions
from beamhelm.store.presets import read_preset
from beamhelm.store.response import read_response
from beamhelm.store.table import MAX_ROWS, read_table
from beamhelm.store.text_image import parse_text_image
from rig.typed_files import damaged, rewrite, spreadsheets

BPMS = (Sensor("B1", "SR:B1", "mm", 1e-3, "x"), Sensor("B2", "SR:B2", "mm", 1e-3, "x"))
WIRING = Wiring(BPMS, (Actuator("C1", "SR:C1", plane="x", low=-1, high=1, max_step=1),))


@dataclass(frozen=True)
class File:
    """`read` gives the number that stands for `VALUE` in `text`."""

    name: str
    text: str
    read: Callable

    def holding(self, value):
        return self.text.replace("VALUE", repr(value))


def total(devices, field):
    return sum(getattr(one, field) or 0.0 for one in devices)


def preset_offset(path):
    rewrite(path.with_name("about.json"), '{"wall_s": 1, "has_matrix": false}')
    values = read_preset(path.parent)[0].values.values()
    return sum(sum(one.values()) for one in values if isinstance(one, dict))


TABLES = [
    File(
        "devices.csv",
        "name,kind,plane,pv,unit,min,max,max_step,golden\n"
        "B1,bpm,x,SR:B1,um,,,,VALUE\nC1,corrector,x,SR:C1,mrad,-1,1,0.05,\n",
        lambda path: 1e6 * total(read_devices(path).sensors, "golden"),
    ),
    File(
        "feedback.csv",
        "name,kind,pv,unit,target,min,max,max_step\n"
        "E,sensor,L:E,MeV,VALUE,,,\nA,actuator,L:A,MV,,100,1400.5,0.5\n",
        lambda path: total(read_signals(path).sensors, "golden"),
    ),
    File(
        "fast.csv",
        "name,plane,pv,unit,min,max,enabled\n"
        "F1,x,SR:F1,urad,-20.5,VALUE,true\nF2,y,SR:F2,urad,-20.5,20.5,false\n",
        lambda path: 1e6 * total(read_fast_correctors(path), "high"),
    ),
    File(
        "response.csv",
        "name,C1,C2\nB1,VALUE,7.5\nB2,0.5,-3\nB3,9,9\n",
        lambda path: read_response(path, WIRING).sum() - 0.5,
    ),
    File(
        "offsets.csv",
        "name,offset (um)\nB1,VALUE\nB2,0.5\n",
        lambda path: 1e6 * sum(read_positions(path, BPMS, "offset").values()) - 0.5,
    ),
    File(
        "optics.csv",
        "element,magnet,s_m,drift_m,beta_x_m,beta_y_m,alpha_x,alpha_y,phase_x_rad,phase_y_rad,"
        "dispersion_m,dispersion_slope,momentum_compaction\n"
        "QF,true,0.15,0,5.5,VALUE,0,0,0.1,0.2,0.3,0,\nD,false,1.3,2,4,0.5,1,-1,0.4,0.5,0.2,0,\n"
        "end of ring,,80,,,,,,20.5,14.5,,,0.01\n",
        lambda path: Twiss.read(path).beta_m[:, 1].sum() - 0.5,
    ),
    File(
        "runs.csv",
        "phase,charge,gun\nVALUE,1.6e-9,run0/gun.h5\n0.5,1.5e-9,run1/gun.h5\n",
        lambda path: (
            sum(row.required_number("phase") for row in read_table(path, ["phase", "gun"]).rows)
            - 0.5
        ),
    ),
]
TEXTS = [
    File("values.json", '{"pvs": {},\n"values": {"offsets": {"B1": VALUE}}}\n', preset_offset),
    File(
        "linac.toml",
        'base = "hires"\n[beam]\nspot_image = "vcc.txt"\nlobes = 0.5\nspot_angle_deg = VALUE\n',
        lambda path: load_linac(str(path)).beam.spot_angle_deg,
    ),
]
values = st.floats(1e-3, 1e5)


def each(files):
    return pytest.mark.parametrize("file", files, ids=lambda file: file.name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@each(TABLES)
@settings(max_examples=25)
@given(spreadsheets, values)
def test_a_table_reads_the_same_however_it_is_saved(folder, file, spreadsheet, value):
    path = spreadsheet.save(folder / file.name, file.holding(value))
    assert file.read(path) == pytest.approx(value, rel=1e-9)


@each(TEXTS)
@settings(max_examples=10)
@given(st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from(["\n", "\r\n"]), values)
def test_a_text_reads_the_same_from_any_editor(folder, file, encoding, line_end, value):
    path = rewrite(folder / file.name, file.holding(value).replace("\n", line_end).encode(encoding))
    assert file.read(path) == value


@settings(max_examples=25)
@given(spreadsheets, values)
def test_an_image_reads_the_same_however_it_is_saved(spreadsheet, value):
    image = [[value, 0.5, 7.0], [-3.0, 9.0, value]]
    separator = ";" if spreadsheet.decimal_mark == "," else spreadsheet.separator
    lines = [separator.join(map(repr, row)).replace(".", spreadsheet.decimal_mark) for row in image]
    assert (
        parse_text_image(spreadsheet.title + spreadsheet.line_end.join(lines), 3).tolist() == image
    )


@each([*TABLES, *TEXTS])
@given(st.data())
def test_any_damage_gives_a_finite_number_or_names_the_file(folder, file, data):
    path = rewrite(folder / file.name, data.draw(damaged(file.holding(2.5))))
    try:
        outcome = math.isfinite(file.read(path))
    except BeamhelmError as error:
        outcome = file.name in str(error) and len(str(error)) < 5000
    assert outcome


@pytest.mark.parametrize(
    "typed", ["1 250", "1\N{NO-BREAK SPACE}250", "1'250", "1.250,0", "1,250.0"]
)
def test_a_mark_between_thousands_is_taken_where_it_is_beyond_doubt(folder, typed):
    (folder / "t.csv").write_text(f"name;value\na;{typed}\n", "utf-8")
    assert read_table(folder / "t.csv", ["name", "value"]).rows[0].number("value") == 1250


@pytest.mark.parametrize("text", ["# a,b\n1,2\n", "# b,a\na,b\n1,2\n"])
def test_a_header_may_follow_a_hash_as_numpy_writes_it(folder, text):
    (folder / "t.csv").write_text(text)
    assert [row.number("a") for row in read_table(folder / "t.csv", ["a", "b"]).rows] == [1]


def test_a_table_of_too_many_rows_is_refused(folder):
    (folder / "t.csv").write_text("a\n" + "1\n" * (MAX_ROWS + 1))
    with pytest.raises(BeamhelmError, match=f"at most {MAX_ROWS} rows"):
        read_table(folder / "t.csv", ["a"])


def test_a_row_of_totals_is_no_element_of_the_ring(folder):
    (optics,) = (file for file in TABLES if file.name == "optics.csv")
    (folder / "t.csv").write_text(optics.holding(2.5) + "Total,,81.45,2,9.5,3,1,-1,21,15,0.5,0,\n")
    with pytest.raises(BeamhelmError, match="row 5: s_m must be from 0 to 80"):
        Twiss.read(folder / "t.csv")


def test_a_lattice_that_unfolds_without_end_is_refused(folder):
    segments = "".join(f'"{at}": ["{at + 1}", "{at + 1}"], ' for at in range(60))
    (folder / "l.json").write_text(f'{{"root": "0", "lattices": {{{segments}"60": []}}}}')
    with pytest.raises(BeamhelmError, match="at most 100000 elements"):
        read_names(folder / "l.json")
