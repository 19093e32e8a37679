from pathlib import Path

import at
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from beamhelm.core.arrays import rms
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.ring.files import read_lattice
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant
from rig.typed_files import rewrite

CASES = Path(__file__).parents[2] / "data" / "lattices"
CELL = """
D: DRIF, L=1
QF: KQUAD, L=0.3, K1="1.2 sqr"
QD: KQUAD, L=0.3, K1=-1.3
B: CSBEND, L=1, ANGLE="22.5 dtor"
SPACE: DRIF, L=0.1
S1: KSEXT, L=0.1, K2=1
M: MONI
CELL: LINE=(QF,M,SPACE,S1,D,B,QD,M,D,B,D)
WHOLE: LINE=(8*CELL)
"""


def finite_difference(ring, column):
    """With pyAT alone, and the kick spread along the magnet."""
    (index, plane), bpms = np.transpose(ring.correctors.places)[column], ring.bpms.places
    lattice = ring.lattice.copy()
    lattice[index] = lattice[index].deepcopy()
    start, orbits = getattr(lattice[index], "KickAngle", np.zeros(2)), []
    for kick in (1e-6, -1e-6):
        lattice[index].KickAngle = start + kick * np.eye(2)[plane]
        orbits.append(lattice.find_sync_orbit(0.0, at.All)[1][bpms.indices, 2 * bpms.planes])
    return (orbits[0] - orbits[1]) / 2e-6


def assert_matrix_is_pyats(ring, tolerance=0.05):
    for column in np.linspace(0, ring.response.shape[1] - 1, 4, dtype=int):
        theirs = finite_difference(ring, column)
        assert rms(ring.response[:, column] - theirs) < tolerance * rms(theirs)


@pytest.mark.parametrize(
    ("file", "bpms", "correctors", "count", "tunes"),
    [
        ("diamond-DIAD.mat", "BPM", "S*,HSTR", 173, (28.189, 13.277)),
        ("bessy2.mat", "bpmz*", "S[1-4]M*", 123, (17.848, 6.727)),
        ("australian.m", None, None, 98, (13.290, 5.216)),
        ("australian.json", None, "SF?, SDA", 98, (13.290, 5.216)),
        ("elettra.lte", "BPM*", "CH*", 168, (32.299, 9.160)),
    ],
)
def test_other_rings(shared_data, file, bpms, correctors, count, tunes):
    ring = load_ring(shared_data / "lattices" / file, bpms, correctors)
    assert len(set(ring.bpm_names)) == 2 * count
    assert ring.tunes == pytest.approx(tunes, abs=1e-3)
    assert_matrix_is_pyats(ring, 0.005)
    plant = draw_plant(ring, 0)
    for _ in range(4):
        step = np.linalg.lstsq(ring.response, plant.orbit, rcond=1e-3)[0]
        assert plant.respond(plant.beam.kicks - step) is not None
    assert rms(plant.orbit) < 0.2 * rms(draw_plant(ring, 0).orbit)


def test_a_file_with_two_rings_asks_which(shared_data):
    path = shared_data / "lattices" / "esrf-s10e.seq"
    with pytest.raises(BeamhelmError, match="one of low_emit_ring_inj, low_emit_ring with --use"):
        load_ring(path)
    assert load_ring(path, use="LOW_EMIT_RING").lattice.circumference == pytest.approx(844.0245)


def test_the_matrix_keeps_the_path_length():
    """At fixed momentum, this ring's horizontal columns are off by several percent."""
    assert_matrix_is_pyats(load_ring(CASES / "fixed-rf.lte"), 1e-4)


@pytest.mark.parametrize(
    ("file", "use", "note"),
    [
        ("one-cell.lte", None, "CELL bends by 22.5°, so it is repeated 16 times"),
        ("use-statement.lte", None, ""),
        ("use-statement.lte", "cell", "repeated 16 times"),
        ("ring.madx", None, ""),
    ],
)
def test_each_way_to_write_one_ring_gives_one_matrix(file, use, note):
    ring = load_ring(CASES / file, use=use)
    assert ring.response == pytest.approx(load_ring(CASES / "fixed-rf.lte").response, abs=1e-4)
    assert [note in one for one in ring.source.notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("file", "use", "cause"),
    [
        ("transfer-line.lte", None, "LTB bends by 0°"),
        ("use-statement.lte", "TWOTURNS", "bends by 720°"),
        ("use-statement.lte", "booster", "the lines are CELL, SR, TWOTURNS"),
    ],
)
def test_what_is_no_ring_is_refused(file, use, cause):
    with pytest.raises(BeamhelmError, match=cause):
        load_ring(CASES / file, use=use)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("fixed-rf.lte", 'OTHER: LINE=(16*CELL,D)\nuse, "other"\n'),
        ("ring.madx", "other.1: line=(16*cell,d);\nUSE, PERIOD=other.1;\ntwiss, file='a';\n"),
    ],
)
def test_use_outranks_the_name_ring(tmp_path, file, text):
    (tmp_path / file).write_text((CASES / file).read_text() + text)
    assert load_ring(tmp_path / file).lattice.circumference == pytest.approx(74.1)


def test_one_plane_devices_act_in_one_plane(tmp_path):
    text = (CASES / "one-plane-correctors.lte").read_text().replace("QD,BPM", "QD,BPM,VM")
    (tmp_path / "ring.lte").write_text(f"VM: VMON\n{text.replace('VKICK', 'EVKICK')}")
    ring = load_ring(tmp_path / "ring.lte")
    assert ring.correctors.elements[15:17] == ("CH#16", "CV#1")
    assert ring.correctors.planes == ["x"] * 16 + ["y"] * 16
    assert ring.bpms.planes == ["x"] * 32 + ["y"] * 48
    assert_matrix_is_pyats(ring, 1e-4)
    assert rms(draw_plant(ring, 0).floor().orbit) < 40e-6
    with pytest.raises(BeamhelmError, match="--correctors-x names only kickers of the other"):
        load_ring(tmp_path / "ring.lte", correctors_x="CV")


def test_each_planes_correctors_can_be_named_apart(toy):
    ring = load_ring(toy, correctors="S1", correctors_x="QF")
    assert ring.correctors.elements[:2] == ("QF#1", "S1#1")
    assert ring.correctors.planes == ["x"] * 16 + ["y"] * 8
    assert_matrix_is_pyats(ring)


def test_madx_strengths_are_called_or_named(tmp_path):
    deck = (CASES / "ring.madx").read_text().replace("k1=2.0", "k1:=(kqf + 1)")
    (tmp_path / "bare.madx").write_text(deck)
    (tmp_path / "calling.madx").write_text(f"{deck}call, file='Optics.str';\nmatch; endmatch;\n")
    (tmp_path / "Optics.str").write_text("kqf = 1.0;\n")
    called = load_ring(tmp_path / "calling.madx")
    named = load_ring(tmp_path / "bare.madx", strengths=[tmp_path / "Optics.str"])
    for ring in (called, named):
        assert ring.tunes == pytest.approx(load_ring(CASES / "ring.madx").tunes)
    assert called.source.notes == ["The deck's `match` commands were not run."]
    with pytest.raises(BeamhelmError, match=r"kqf is not defined.*--strengths"):
        load_ring(tmp_path / "bare.madx")


def test_use_picks_a_matlab_variable(tmp_path):
    load_ring(CASES / "fixed-rf.lte").lattice.save(tmp_path / "one.mat", use="SR")
    cells = scipy.io.loadmat(tmp_path / "one.mat")["SR"]
    scipy.io.savemat(tmp_path / "two.mat", {"SR": cells, "PART": cells[:5]})
    assert load_ring(tmp_path / "two.mat", use="SR").response.shape == (64, 32)
    with pytest.raises(BeamhelmError, match=r"--use.*SR"):
        load_ring(tmp_path / "two.mat")


def test_a_wiggler_focuses_vertically(tmp_path):
    plain = load_ring(CASES / "fixed-rf.lte")
    lattice = plain.lattice.deepcopy()
    lattice[3] = at.Wiggler("W", 0.5, 0.1, 1.5)
    lattice.save(tmp_path / "ring.mat")
    ring = load_ring(tmp_path / "ring.mat")
    assert ring.tunes[1] > plain.tunes[1] + 0.005
    assert_matrix_is_pyats(ring, 0.01)


def test_an_elegant_wiggler_is_taken_as_open_and_named(toy):
    toy.write_text(CELL.replace("SPACE: DRIF, L=0.1", "SPACE: WIGGLER, L=0.1, K=2, POLES=3"))
    assert "open gaps: SPACE" in load_ring(toy, correctors="S1").source.notes[0]


@pytest.fixture
def toy(tmp_path):
    path = tmp_path / "toy.lte"
    path.write_text(CELL)
    return path


@pytest.mark.parametrize(("correctors", "count"), [("S*", 8), ("q?", 16), ("B, S1", 24)])
def test_coils_sit_on_any_magnet(toy, correctors, count, capsys):
    ring = load_ring(toy, correctors=correctors)
    assert ring.response.shape == (32, 2 * count)
    assert_matrix_is_pyats(ring)
    assert capsys.readouterr().out == ""


def test_a_cell_is_repeated_to_the_whole_ring(toy, tmp_path):
    whole = load_ring(toy, correctors="S1")
    cell = at.Lattice(whole.lattice[:11], energy=1e9, periodicity=8)
    cell.save(tmp_path / "cell.json")
    assert load_ring(tmp_path / "cell.json", None, "S1").response == pytest.approx(whole.response)


def test_a_madx_sequence_loads(toy, tmp_path):
    ring = load_ring(toy, correctors="S1")
    ring.lattice.save(tmp_path / "toy.seq", use="storage")
    assert load_ring(tmp_path / "toy.seq", "M*", "S1*").tunes == pytest.approx(ring.tunes, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "correctors", "cause"),
    [
        (CELL, None, r"marks no corrector; name them with --correctors \(it has QF, S1, B, QD\)"),
        (CELL, "S1,COR*", r"'COR\*' matches no element"),
        (CELL.replace("-1.3", "-9"), "S1", "no stable closed orbit"),
        (CELL.replace("22.5 dtor", "22.5 what"), "S1", "cannot read line 5 of toy.lte"),
        (CELL.replace("S1: KSEXT", "S1: ODD"), "QF", "ODD is not defined"),
        ("", "S1", "no line or sequence"),
    ],
)
def test_faults_are_named(toy, text, correctors, cause):
    toy.write_text(text)
    with pytest.raises(BeamhelmError, match=cause):
        load_ring(toy, correctors=correctors)


@settings(max_examples=25)
@given(
    st.sampled_from([".mat", ".m", ".json", ".lte", ".seq", ".madx", ".txt"]),
    st.binary(max_size=60),
)
def test_rubbish_is_refused_with_a_message(tmp_path_factory, suffix, content):
    path = tmp_path_factory.mktemp("rubbish") / f"ring{suffix}"
    path.write_bytes(content)
    with pytest.raises(BeamhelmError, match=path.name):
        load_ring(path)


@pytest.fixture(scope="module")
def strength_of_qf(tmp_path_factory, pytestconfig):
    """With this strengths file. The deck has a value of its own, which would hide a misread."""
    folder = tmp_path_factory.mktemp("strengths")
    deck = (pytestconfig.rootpath / "tests/data/lattices/ring.madx").read_text()
    (folder / "ring.madx").write_text("kqf = 2.0;\n" + deck.replace("k1=2.0", "k1:=kqf"))

    def read(text):
        rewrite(folder / "may.str", text)
        return read_lattice(folder / "ring.madx", strengths=[folder / "may.str"])[0][0].PolynomB[1]

    return read


@settings(max_examples=15)
@given(
    st.sampled_from(["", "\ufeff", "! May\n", "/* May\n*/", "title, 'May';\n", "other = 1;"]),
    st.sampled_from(["kqf = ", "KQF:=", "kqf =\n", "qf, k1 = ", "qf->k1 = "]),
    st.floats(0.1, 9),
    st.sampled_from([";", "", "\n", ";\r\nreturn;", "; // new"]),
)
def test_a_strength_is_read_however_it_is_typed(strength_of_qf, start, name, value, end):
    assert strength_of_qf(f"{start}{name}{value}{end}") == pytest.approx(value)


@pytest.mark.parametrize(
    "text", ["\nkqf = 2,1;", "kqd = 1\nkqf = 2.1\n", "May\nkqf = 2.1;", "# May\nkqf := 2.1;"]
)
def test_a_strength_that_would_be_passed_over_is_refused(strength_of_qf, text):
    with pytest.raises(BeamhelmError, match=r"line 2 of may\.str: .* as in `name = 1\.5;`"):
        strength_of_qf(text)


def test_an_empty_strengths_file_is_refused(strength_of_qf):
    with pytest.raises(BeamhelmError, match=r"may\.str is empty"):
        strength_of_qf("")
