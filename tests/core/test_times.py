from datetime import datetime, timedelta, timezone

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
        ("2 hours ago", "2027-01-10 10:00:00"),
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


@pytest.mark.parametrize("text", ["1M", "1701011200000", "3 fortnights", "01/02/2027"])
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(BeamhelmError, match="such as 10m"):
        parse_time(text)


@given(st.integers(10**8, 10**10), st.integers(-12 * 4, 14 * 4), st.sampled_from("T "))
def test_a_time_is_the_same_in_any_zone_and_form(wall_s, quarter_hours, separator):
    moment = datetime.fromtimestamp(wall_s, timezone(timedelta(minutes=15 * quarter_hours)))
    for text in (moment.isoformat(separator), moment.timetz().isoformat(), str(wall_s), "1.5h"):
        assert parse_time(text, now_s=wall_s + 5400) == wall_s


@given(
    st.text("0123456789:-.+ TZdhms\0", max_size=20)
    | st.from_regex(r"[0-9]{1,9}[dw]|(0001-01-01|9999-12-31)T23:00[+-]23:00", fullmatch=True)
)
def test_any_text_is_a_time_that_can_be_shown_or_is_refused_with_the_forms(text):
    try:
        outcome = 1969 <= int(show_time(parse_time(text, NOW_S))[:4]) < 6000
    except BeamhelmError as error:
        outcome = "such as 10m" in str(error)
    assert outcome
