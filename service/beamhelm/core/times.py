"""Times as people type and read them. Without a zone they are this host's local time."""

import re
import time
from datetime import datetime, timedelta
from datetime import time as time_of_day

from beamhelm.core.errors import BeamhelmError

_UNITS_S = {
    spelling: seconds
    for seconds, spellings in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (7 * 86400, "w week weeks"),
    )
    for spelling in spellings.split()
}
_LATEST_S = 1e11
TIME_FORMS = "an age such as 10m, 2h or 7d, a time such as 14:30 or 2027-01-31T14:30, or Unix time"


def parse_time(text: str, now_s: float | None = None) -> float:
    """As Unix time. A time of day is the latest one that has passed."""
    try:
        wall_s = _parse(text.strip(), time.time() if now_s is None else now_s)
    except (KeyError, ValueError, OverflowError) as error:
        raise BeamhelmError(f"{text!r:.60} is not a time; give {TIME_FORMS}") from error
    # Nothing is recorded outside these years, and not every other time can be shown.
    return min(max(wall_s, 0.0), _LATEST_S)


def _parse(text: str, now_s: float) -> float:
    if age := re.fullmatch(r"-?(\d{1,9}(?:\.\d+)?) *([a-z]+)(?: ago)?", text, re.IGNORECASE):
        if age[2] == "M":
            raise ValueError("it may mean months")
        return now_s - float(age[1]) * _UNITS_S[age[2].lower()]
    if re.fullmatch(r"0|\d{9,11}(\.\d*)?", text):
        return float(text)
    if re.match(r"\d{9}", text):
        raise ValueError("milliseconds since 1970 could pass for a date in the 1700s")
    if not re.match(r"\d\d?:", text):
        return datetime.fromisoformat(text.upper()).timestamp()
    clock = time_of_day.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text.upper()))
    now = datetime.fromtimestamp(now_s, clock.tzinfo)
    moment = datetime.combine(now, clock)
    return (moment - timedelta(days=moment > now)).timestamp()


def show_time(wall_s: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(wall_s).isoformat(" ", precision)
