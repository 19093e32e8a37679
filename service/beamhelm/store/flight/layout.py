"""A recording's files, and a segment's tables.

Version 2 adds the operator's name to events, and the log beside an open segment. Its ticks may
hold a frame's summary in place of the frame, and name their estimate's layout by its hash. Its
checkpoints name each large array by its hash in `files`.
"""

from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

from beamhelm.core.protocols import State
from beamhelm.core.snapshot import ChannelInfo

VERSION = 2
APPLICATION_ID = 0x42484652  # "BHFR"

# A tick without an outcome was cut short between its record and the end of its write.
TABLES = {
    "checkpoints": "id INTEGER PRIMARY KEY, after_tick INTEGER NOT NULL, state TEXT NOT NULL",
    "files": "sha256 TEXT PRIMARY KEY, zlib BLOB NOT NULL",
    "ticks": "number INTEGER PRIMARY KEY, detail TEXT NOT NULL, arrays BLOB NOT NULL",
    "outcomes": "number INTEGER PRIMARY KEY, mode TEXT, verdict TEXT, reason TEXT, sent INTEGER, "
    "timings_s TEXT",
    "events": "id INTEGER PRIMARY KEY, wall_s REAL, level TEXT, message TEXT, origin TEXT, by TEXT",
}
EVENT_FIELDS = ("wall_s", "level", "message", "origin", "by")


def segments(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("[0-9]" * 8 + ".sqlite"))


def beside(segment: Path, suffix: str) -> Path:
    """One of the files that lie beside a segment while it is being written."""
    return segment.with_name(f"{segment.name}-{suffix}")


def logs(segment: Path) -> tuple[Path, Path]:
    """A segment's log, and the one that takes over on a full disk."""
    return beside(segment, "log"), beside(segment, "reserve")


def save_channels(channels: Mapping[str, ChannelInfo]) -> State:
    fields = attrgetter(*ChannelInfo.__slots__)
    return {name: fields(info) for name, info in channels.items()}


def load_channels(state: State) -> dict[str, ChannelInfo]:
    return {name: ChannelInfo(*map(from_json, fields)) for name, fields in state.items()}


def from_json(value: Any) -> Any:
    """A field of a frozen class, whose tuples JSON has turned into lists."""
    return tuple(value) if isinstance(value, list) else value
