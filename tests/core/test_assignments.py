"""The parsers of `KEY=VALUE` words."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.core.assignments import numbers, pairs, targets_and_bounds
from beamhelm.core.config.toml_file import parse_toml
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.orbit.commands import bump_sizes

finite = st.floats(allow_nan=False, allow_infinity=False)
keys = st.text("aB1:._*[]#", min_size=1, max_size=6)
PIECES = ["x", "X", "y'", "B1", "=", "=", "1", ".", "..", "-", "e", "999", "nan", " ", "\0"]


@given(st.dictionaries(keys, finite), st.sampled_from(["{}={!r}", "{} = {:+.17e}"]))
def test_numbers_come_back_as_they_were_typed(meant, form):
    words = [form.format(*pair) for pair in meant.items()]
    assert pairs(words) == numbers(words) == targets_and_bounds(words)["targets"] == meant


@given(keys, finite, finite)
def test_either_end_of_a_range_may_be_left_out(key, low, high):
    expected = {"targets": {}, "low": {key: low}, "high": {key: high}}
    assert targets_and_bounds([f"{key}={low}..{high}"]) == expected
    assert targets_and_bounds([f"{key}=..{high}", f"{key}={low}.."]) == expected


@given(st.sampled_from("xyXY"), st.sampled_from("pP'"), finite, finite)
def test_a_bump_is_typed_in_mm_and_mrad(plane, prime, mm, mrad):
    assert bump_sizes([f"{plane}{prime}={mrad}", f"{plane}={mm}"], at_source=True) == {
        "position_m": {plane.lower(): 1e-3 * mm},
        "angle_rad": {plane.lower(): 1e-3 * mrad},
    }
    assert bump_sizes([f"B1={mm}"], at_source=False) == {"offsets_m": {"B1": 1e-3 * mm}}


def source_bump(words):
    return bump_sizes(words, at_source=True)


@pytest.mark.parametrize("parse", [targets_and_bounds, source_bump])
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text(), max_size=2))
def test_any_words_give_finite_numbers_or_a_message(parse, words):
    try:
        found = [number for field in parse(words).values() for number in field.values()]
    except BeamhelmError:
        return
    assert len(found) >= len(words), "no word is dropped"
    assert all(map(math.isfinite, found))


@pytest.mark.parametrize(
    ("parse", "words", "cause"),
    [
        (pairs, ["gain=1", "gain=2"], "gain is given twice"),
        (numbers, ["B1=0,5"], "'B1=0,5' is not of the form NAME=NUMBER"),
        (numbers, ["B1=1e999"], "NAME=NUMBER"),
        (targets_and_bounds, ["phase=0...5"], "two dots"),
        (source_bump, ["x'=1", "XP=2"], "xp is given twice"),
        (source_bump, ["B1=1"], "give x, y, xp or yp, not 'b1'"),
    ],
)
def test_a_doubtful_word_is_refused(parse, words, cause):
    with pytest.raises(BeamhelmError, match=cause):
        parse(words)


@pytest.mark.parametrize(
    "value", ["9" * 5000, "[" * 5000, "{" + "a." * 50_000 + "b=1}", "0,5"], ids=len
)
def test_a_toml_value_fails_in_one_way(value):
    with pytest.raises(ValueError, match=r"digits|nested too deeply|more than 16 parts|line 1"):
        parse_toml(f"v={value}")
