"""Times as people type and read them. Without a zone they are this host's local time."""

import re
import time
from datetime import datetime, timedelta
from datetime import time as time_of_day

from beamhelm.core.errors import BeamhelmError

_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
TIME_FORMS = "an age such as 10m, 2h or 7d, a time such as 14:30 or 2027-01-31T14:30, or Unix time"


def parse_time(text: str, now_s: float | None = None) -> float:
    """As Unix time. A time of day is the latest one that has passed."""
    now_s = time.time() if now_s is None else now_s
    text = text.strip()
    if age := re.fullmatch(r"-?(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|d|w)(?: ago)?", text.lower()):
        return now_s - float(age[1]) * _UNITS_S[age[2]]
    if re.fullmatch(r"0|\d{9,11}(\.\d*)?", text):
        return float(text)
    try:
        if not re.match(r"\d\d?:", text):
            return datetime.fromisoformat(text.upper()).timestamp()
        clock = time_of_day.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text.upper()))
        now = datetime.fromtimestamp(now_s, clock.tzinfo)
        moment = datetime.combine(now, clock)
        return (moment - timedelta(days=moment > now)).timestamp()
    except (ValueError, OverflowError) as error:
        raise BeamhelmError(f"{text!r:.60} is not a time; give {TIME_FORMS}") from error


def show_time(wall_s: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(wall_s).isoformat(" ", precision)
