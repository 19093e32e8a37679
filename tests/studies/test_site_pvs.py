"""`init` with a site's own PVs: from patterns, or from pytac's files."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.orbit.assembly import assemble
from beamhelm.loops.orbit.config import RingConfig
from beamhelm.studies.pv_patterns import fill
from beamhelm.studies.pytac import pytac_site
from beamhelm.studies.site import loop_ring
from rig.pytac_files import HEADERS, write_pytac
from rig.typed_files import damaged, rewrite, spreadsheets

LATTICES = Path(__file__).parents[1] / "data" / "lattices"
LATTICE = LATTICES / "fixed-rf.lte"
PATTERNS = {
    "--bpm-pv": "SR:C{cell:02}-BI{{BPM:{index}}}{PLANE}",
    "--corrector-pv": "SR:{HV}{element}{number:03}:SP",
    "--cells": 16,
}


def init(folder, options):
    words = [word for pair in ({"--lattice": LATTICE} | options).items() for word in pair]
    CliRunner().invoke(
        command_tree(), ["init", *map(str, [folder, *words])], catch_exceptions=False
    )
    return load_config(folder / "beamhelm.toml").loop("orbit")


def test_patterns_name_every_pv(tmp_path):
    more = {"--readback-pv": "SR:KICKS:{plane}[{row}]", "--current-pv": "SR:I", "--rf-pv": "SR:RF"}
    units = {"--bpm-unit": "nm", "--corrector-unit": "A", "--calibration": 2e-4}
    loop = init(tmp_path, PATTERNS | more | units)
    wiring = assemble(loop).wiring
    bpm, corrector = wiring.sensors[35], wiring.actuators[17]
    assert (bpm.pv, bpm.scale) == ("SR:C02-BI{BPM:2}Y", 1e-9)
    assert (corrector.pv, corrector.readback_pv) == ("SR:VCOR002:SP", "SR:KICKS:y[1]")
    assert corrector.show(corrector.high) == "5 A"
    assert (wiring.actuators[-1].pv, loop.permits[0].pv, loop.holds) == ("SR:RF", "SR:I", ())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"--bpm-pv": "BPM{number}"}, "the PV BPM1 is already used"),
        ({"--bpm-pv": "BPM{sector}"}, "{sector} is not known. The fields are element"),
        ({"--bpm-pv": "BPM{number:999999999}"}, "is not known"),
        ({"--corrector-unit": "A"}, "--calibration"),
        ({"--pytac": "."}, "not both"),
    ],
)
def test_a_faulty_pattern_writes_nothing(tmp_path, options, cause):
    with pytest.raises(BeamhelmError, match=cause):
        init(tmp_path, PATTERNS | options)
    assert not any(tmp_path.iterdir())


@given(st.lists(st.sampled_from([*"{{}}:!.[]09d", "number", "plane"])))
def test_any_pattern_is_filled_or_refused(pieces):
    with suppress(BeamhelmError):
        assert len(fill("--bpm-pv", "".join(pieces), {"number": 1, "plane": "x"})) < 1000


@given(st.text(max_size=9), st.text(max_size=9), st.integers(0, 999), st.integers(1, 9))
def test_a_pattern_keeps_its_own_text_and_pads_its_numbers(start, end, number, width):
    before, after = (text.replace("{", "{{").replace("}", "}}") for text in (start, end))
    filled = fill("--bpm-pv", f"{before}{{number:0{width}}}{after}", {"number": number})
    assert filled == start + str(number).zfill(width) + end


@pytest.mark.parametrize("energy", [3000, 3e9])
def test_pytacs_files_give_the_table(tmp_path, energy):
    write_pytac(tmp_path / "mode", LATTICE, energy)
    loop = init(tmp_path / "site", {"--pytac": tmp_path / "mode"})
    shutil.rmtree(tmp_path / "mode")
    parts = assemble(loop)
    bpm, corrector = parts.wiring.sensors[33], parts.wiring.actuators[17]
    assert (bpm.name, bpm.pv, bpm.unit) == ("SR-BPM-02:Y", "SR-BPM-02:SA:Y", "mm")
    assert (corrector.pv, corrector.element) == ("SR-VSTR-02:SETI", "COR#2")
    assert [switch.pv for switch in bpm.switches] == ["SR-BPM-02:ENABLED"]
    assert corrector.scale == pytest.approx(0.002 / 10.0069, rel=1e-5)
    assert corrector.show(corrector.low) == "-5 A"
    assert (parts.wiring.actuators[-1].pv, loop.permits[0].pv) == ("RF:FREQ_SET", "DCCT:SIGNAL")
    assert loop_ring(loop).response == pytest.approx(parts.response[:, :-1], abs=1e-9)


def test_pytacs_files_for_another_lattice_are_refused(tmp_path):
    (tmp_path / "other.lte").write_text(LATTICE.read_text().replace("L=0.5", "L=0.51"))
    write_pytac(tmp_path / "mode", tmp_path / "other.lte")
    with pytest.raises(BeamhelmError, match=r"epics_devices.csv, row \d+: .* no element from"):
        init(tmp_path / "site", {"--pytac": tmp_path / "mode"})


@pytest.fixture(scope="module")
def pytac(tmp_path_factory):
    """A folder to write in, the text of each of its files, and the site that they give."""
    folder = tmp_path_factory.mktemp("pytac") / "mode"
    write_pytac(folder, LATTICE)
    texts = {name: (folder / f"{name}.csv").read_text() for name in HEADERS}
    return folder, texts, pytac_site(folder, RingConfig(lattice=LATTICE))


@settings(max_examples=6)
@given(spreadsheets)
def test_pytacs_files_read_the_same_from_a_spreadsheet(pytac, spreadsheet):
    folder, texts, expected = pytac
    for name, text in texts.items():
        spreadsheet.save(folder / f"{name}.csv", text, shuffle=name != "elements")
    site = pytac_site(folder, RingConfig(lattice=LATTICE))
    assert (site.wiring, site.rf, site.current_pv) == (expected.wiring, expected.rf, "DCCT:SIGNAL")


@settings(max_examples=15)
@given(st.sampled_from(list(HEADERS)), st.data())
def test_any_damage_to_pytacs_files_gives_a_site_or_names_the_folder(pytac, spoilt, data):
    folder, texts, _ = pytac
    for name, text in (texts | {spoilt: data.draw(damaged(texts[spoilt]))}).items():
        rewrite(folder / f"{name}.csv", text)
    try:
        wiring = pytac_site(folder, RingConfig(lattice=LATTICE)).wiring
        outcome = all(0 < one.scale < 1e300 for one in wiring.actuators)
    except BeamhelmError as error:
        outcome = str(folder) in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("file", "right", "typed"),
    [
        ("families", "HSTR", "HSRT"),
        ("families", "VSTR", "VSTRR"),
        ("epics_devices", "y_kick", "y_kik"),
        ("epics_devices", "enabled", "enable"),
    ],
)
def test_a_misspelt_pytac_name_is_refused(pytac, file, right, typed):
    folder, texts, _ = pytac
    for name, text in (texts | {file: texts[file].replace(right, typed, 1)}).items():
        rewrite(folder / f"{name}.csv", text)
    cause = rf"{file}.csv, row \d+: .* {typed} .* {right.lower()}"
    with pytest.raises(BeamhelmError, match=cause):
        pytac_site(folder, RingConfig(lattice=LATTICE))


def test_a_kicker_of_another_pytac_family_is_left_out(pytac):
    folder, texts, whole = pytac
    families = texts["families"].replace("HSTR", "HTRIM", 1)
    for name, text in (texts | {"families": families}).items():
        rewrite(folder / f"{name}.csv", text)
    site = pytac_site(folder, RingConfig(lattice=LATTICE))
    assert site.wiring.actuators == whole.wiring.actuators[1:]


@pytest.mark.parametrize(("row", "cause"), [("", "no row's field is"), ("energy,3", "in MeV")])
def test_pytacs_energy_is_not_guessed(tmp_path, row, cause):
    write_pytac(tmp_path / "mode", LATTICE)
    (tmp_path / "mode" / "simple_devices.csv").write_text(f"field,value\n{row}\n")
    with pytest.raises(BeamhelmError, match=cause):
        pytac_site(tmp_path / "mode", RingConfig(lattice=LATTICE))
