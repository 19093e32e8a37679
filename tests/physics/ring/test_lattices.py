import at
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamhelm.core.arrays import rms
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant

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
    plane, place = divmod(column, len(ring.corrector_indices))
    lattice, index = ring.lattice.copy(), ring.corrector_indices[place]
    lattice[index] = lattice[index].deepcopy()
    start, orbits = getattr(lattice[index], "KickAngle", np.zeros(2)), []
    for kick in (1e-6, -1e-6):
        lattice[index].KickAngle = start + kick * np.eye(2)[plane]
        orbits.append(lattice.find_orbit4(refpts=ring.bpm_indices)[1][:, [0, 2]].T.ravel())
    return (orbits[0] - orbits[1]) / 2e-6


def assert_matrix_is_pyats(ring):
    for column in np.linspace(0, ring.response.shape[1] - 1, 4, dtype=int):
        theirs = finite_difference(ring, column)
        assert rms(ring.response[:, column] - theirs) < 0.05 * rms(theirs)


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
    assert_matrix_is_pyats(ring)
    plant = draw_plant(ring, 0)
    for _ in range(4):
        step = np.linalg.lstsq(ring.response, plant.orbit, rcond=1e-3)[0]
        assert plant.respond(plant.beam.kicks - step) is not None
    assert rms(plant.orbit) < 0.2 * rms(draw_plant(ring, 0).orbit)


def test_a_file_that_pyat_cannot_read_is_named_with_the_cause(shared_data):
    with pytest.raises(BeamhelmError, match=r"esrf-s10e\.seq: pyAT cannot read.*TypeError"):
        load_ring(shared_data / "lattices" / "esrf-s10e.seq")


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
        (CELL.replace("22.5 dtor", "22.5 what"), "S1", "cannot read.*Line"),
        ("", "S1", "no line or sequence"),
    ],
)
def test_faults_are_named(toy, text, correctors, cause):
    toy.write_text(text)
    with pytest.raises(BeamhelmError, match=cause):
        load_ring(toy, correctors=correctors)


@settings(max_examples=25)
@given(st.sampled_from([".mat", ".m", ".json", ".lte", ".seq", ".txt"]), st.binary(max_size=60))
def test_rubbish_is_refused_with_a_message(tmp_path_factory, suffix, content):
    path = tmp_path_factory.mktemp("rubbish") / f"ring{suffix}"
    path.write_bytes(content)
    with pytest.raises(BeamhelmError, match=path.name):
        load_ring(path)
