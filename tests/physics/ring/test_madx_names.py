"""Misspelt names in MAD-X files are refused, and spare or unset ones are not."""

import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.ring.files import read_lattice

SAVED = "none = 0;"


@pytest.fixture
def notes(tmp_path, pytestconfig):
    """Of a ring whose QF reads `k.qf1`, with this first line and this strengths file."""
    deck = (pytestconfig.rootpath / "tests/data/lattices/ring.madx").read_text()
    deck = deck.replace("k1=2.0", "k1:=K.QF1")

    def read(start, strengths, end=""):
        (tmp_path / "ring.madx").write_text(f"{start}\n{deck}{end}")
        (tmp_path / "may.str").write_text(f"! May\n{strengths}")
        named = [] if "call" in end else [tmp_path / "may.str"]
        return read_lattice(tmp_path / "ring.madx", strengths=named)[1].notes

    return read


@pytest.mark.parametrize("start", ["k.qf1 = 2;", SAVED, ""])
@pytest.mark.parametrize("typed", ["k_qff1", "kqf1", "k_fq1"])
def test_a_misspelt_strength_is_refused(notes, start, typed):
    with pytest.raises(BeamhelmError, match=rf"line 2 of may\.str sets {typed}, .* not k_qf1,"):
        notes(start, f"{typed.upper()} := 2.1")


def test_a_spare_family_that_differs_by_one_letter_is_only_listed(notes):
    assert any("k_qs1" in note for note in notes("k.qf1 = 2;", "k.qs1 = 0;"))


@pytest.mark.parametrize(
    ("start", "strengths", "end", "cause"),
    [
        ("k.qf1 = 2;", "k.qff1 = 2.1;", "call, file='may.str';", r"2 of may\.str sets k_qff1"),
        (f"{SAVED} k.qff1 = 2;", "", "", r"line 1 of ring\.madx sets k_qff1"),
        (SAVED, "", "call, file='may.str'; kqf1 = 2;", r"of ring\.madx sets kqf1"),
        ("k.qf1 = 2;", "qff->k1 = 2.1;", "", "sets qff, .* not qf,"),
        ("k.qf1 = 2;", "scale = 1.1; k.qf1 = 2 * scael;", "", "sets scale, .* not scael,"),
    ],
)
def test_a_slip_is_found_wherever_it_is(notes, start, strengths, end, cause):
    with pytest.raises(BeamhelmError, match=cause):
        notes(start, strengths, end)


@pytest.mark.parametrize(
    ("start", "strengths", "end", "listed"),
    [
        ("k.qf1 = 2;", "k.qf2 = 2.1;", "", "nothing uses them: k_qf2 (line 2 of may.str)."),
        ("", "k.qf1 = 2; k.qd1 = -2;", "", "nothing uses them: k_qd1 (line 2 of may.str)."),
        (SAVED, "k.qf1 := 2 + dk.qf1;", "", "nothing sets them: dk_qf1."),
        ("k.qf1 = 2;", "k.qf1 = k.qf1 + trim;", "", "nothing sets them: trim."),
        (SAVED, "k.qf1 = 2; acbv1 = 0;", "cor, hkick := acbh1;", "acbv1 (line 2 of may.str)."),
        ("k.qf1 = 2; k.qf1j = 2;", "k.qf1j = 2.1;", "", ""),
        ("l.qf1 = 0.3;", "k.qf1 = 2; qd, k1 = -1.7;", "", ""),
    ],
)
def test_spare_and_unset_names_are_at_most_listed(notes, start, strengths, end, listed):
    assert [one.endswith(listed) for one in notes(start, strengths, end)] == [True] * bool(listed)
