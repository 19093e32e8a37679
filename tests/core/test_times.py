from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.times import parse_time, show_time

NOW_S = datetime(2027, 1, 10, 12).timestamp()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("90s", "2027-01-10 11:58:30"),
        ("10m", "2027-01-10 11:50:00"),
        (" 1.5 H ago", "2027-01-10 10:30:00"),
        ("7d", "2027-01-03 12:00:00"),
        ("9:05", "2027-01-10 09:05:00"),
        ("23:00:10", "2027-01-09 23:00:10"),
        ("2027-01-02", "2027-01-02 00:00:00"),
        ("2027-01-02 03:04", "2027-01-02 03:04:00"),
        (f"{NOW_S:.2f}", "2027-01-10 12:00:00"),
    ],
)
def test_times_as_people_type_them(text, meant):
    assert show_time(parse_time(text, NOW_S)) == meant


def test_a_zone_is_honoured():
    assert parse_time("1970-01-02T01:00+01:00") == parse_time("1970-01-02t00:00z") == 86400


@given(st.text("0123456789:-.+ TZdhms\0", max_size=20))
def test_anything_else_is_refused_with_the_forms(text):
    try:
        parse_time(text)
    except BeamhelmError as error:
        message = str(error)
    else:
        message = "such as 10m"
    assert "such as 10m" in message
