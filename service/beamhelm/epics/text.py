"""Text from IOCs: units, state names and the values of text PVs."""

import math
from typing import Any

from numpy.typing import NDArray


def decode(data: bytes) -> str:
    """EPICS names no encoding. Sites write the micro sign in UTF-8 or in Latin-1."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def text_value(data: NDArray[Any]) -> tuple[float, str]:
    """A string or an array of characters as a number, or else as NaN and `ChannelInfo.text`."""
    raw = "".join(data.flat[:1]).encode() if data.dtype.kind == "U" else data.tobytes()
    text = decode(raw.partition(b"\0")[0]).strip()
    try:
        return (number, "") if math.isfinite(number := float(text)) else (math.nan, text)
    except ValueError:
        return math.nan, text
