"""Finds a trip, and gathers the ticks before it into arrays."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import Parts, State
from beamhelm.core.snapshot import INVALID, ChannelInfo
from beamhelm.core.status import Event
from beamhelm.core.times import show_time
from beamhelm.core.wiring import Wiring
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble
from beamhelm.loops.sources import recorded_config
from beamhelm.store.flight.layout import load_channels
from beamhelm.store.flight.record import Record
from beamhelm.store.flight.recording import Recording, Stretch
from beamhelm.store.history.events import find_events

BEFORE_S = 30.0
FEWEST_TICKS, MOST_TICKS = 60, 1500
"""The time before the trip is stretched or cut to hold this many."""
NEAR_S = 3600.0
"""How far from the trip a time that names it may be."""


@dataclass(frozen=True)
class Incident:
    """The ticks end with the trip's own, or with the last before a crash."""

    trip: Event
    events: list[Event]
    records: list[Record]
    stretch: Stretch
    """The stretch of the recording that holds the last tick."""
    loop: Loop
    """The loop, rebuilt with the masks of that stretch."""
    first_channels: State
    """The PVs' metadata before the first tick."""

    @property
    def parts(self) -> Parts:
        return self.loop.parts

    @property
    def wiring(self) -> Wiring:
        return self.parts.wiring

    @cached_property
    def times_s(self) -> Floats:
        """Each tick's time from the last one, so negative."""
        return np.array([record.wall_s - self.records[-1].wall_s for record in self.records])

    @cached_property
    def values(self) -> Floats:
        """Ticks by signals; NaN where a value was not valid."""
        values = np.array([record.arrays["values"] for record in self.records])
        return np.where((self.severities < INVALID) & np.isfinite(values), values, np.nan)

    @cached_property
    def severities(self) -> Floats:
        return np.array([record.arrays["severities"] for record in self.records])

    def is_named(self, name: str) -> bool:
        """Whether the trip's message has this name whole: Q1 is not named by Q10."""
        return bool(name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.trip.message))

    def part(self, name: str) -> Floats:
        """Ticks by `sensors`, `setpoints`, `readbacks` or `conditions`."""
        return self.values[:, self.stretch.rows[name]]

    @cached_property
    def settled(self) -> Mask:
        """The ticks whose readings were fresh, and taken with the supplies at rest."""
        return np.array(["proposal" in record.detail for record in self.records])

    @cached_property
    def channels(self) -> list[dict[str, ChannelInfo]]:
        """The PVs' metadata at each tick."""
        found = [load_channels(self.first_channels)]
        for record in self.records:
            changed = record.detail.get("channels")
            found.append(found[-1] if changed is None else load_channels(changed))
        return found[1:]


def find_incident(path: Path, at_s: float | None, on_loss: Callable[[str], None]) -> Incident:
    """The latest trip, or the one that is nearest to a Unix time."""
    trip = _find_trip(Recording(path, on_loss=on_loss), at_s)
    last = Recording(path, until_s=trip.wall_s, on_loss=lambda _: None).newest()
    crashed = "died" in trip.message
    if last is None or (last[1].wall_s < trip.wall_s - NEAR_S and not crashed):
        raise BeamhelmError(
            f"{path}: the ticks before the trip at {show_time(trip.wall_s)} are no longer recorded"
        )
    stretch, end = last
    period_s = stretch.state["config"]["period_s"]
    span_s = min(max(BEFORE_S, FEWEST_TICKS * period_s), MOST_TICKS * period_s)
    window = Recording(path, end.wall_s - span_s, end.wall_s, on_loss=lambda _: None)
    records: list[Record] = []
    stretches: list[Stretch] = []
    for one in window.stretches():
        # Only the last run counts, whose ticks are numbered on.
        if records and one.after < records[-1].number:
            records, stretches = [], []
        if one.names == stretch.names:
            stretches.append(one)
            records += one.records()
    # What led to an earlier trip belongs to that one's report.
    resets = [
        i for i, one in enumerate(records[:-1], 1) if one.mode == "tripped" != records[i].mode
    ]
    records = records[max(resets, default=0) :]
    events = [event for event in window.events() if event.wall_s >= records[0].wall_s - period_s]
    with TemporaryDirectory() as folder:
        config = recorded_config(stretch, Path(folder))
        parts = assemble(config)
    loop = Loop(parts, config, MemoryMachine(parts.wiring, lambda *_: (np.empty(0), {})))
    loop.overrides.load(stretch.state["loop"]["tuning"])
    return Incident(trip, events, records, stretch, loop, _channels_before(records[0], stretches))


def _channels_before(tick: Record, stretches: list[Stretch]) -> State:
    """Those of the checkpoint before it, or of the last change since."""
    stretch = next(one for one in stretches if tick.number <= one.until)
    channels: State = stretch.state["channels"]
    for record in stretch.source.records(stretch.state["loop"]["number"], tick.number - 1):
        channels = record.detail.get("channels", channels)
    return channels


def _find_trip(recording: Recording, at_s: float | None) -> Event:
    """Looks in the recording, and in the history, which also has the crashes."""
    trips = [event for event in recording.events() if event.level == "error"]
    if recording.path.is_dir():
        trips += find_events(recording.segments[0].parent.with_name("history"), kind="trip")
    if not trips:
        raise BeamhelmError(f"{recording.path}: no trip is on record")
    if at_s is None:
        return max(trips, key=lambda trip: trip.wall_s)
    trip = min(trips, key=lambda trip: math.fabs(trip.wall_s - at_s))
    if abs(trip.wall_s - at_s) > NEAR_S:
        raise BeamhelmError(
            f"{recording.path}: no trip is on record near {show_time(at_s)}; "
            f"the nearest was at {show_time(trip.wall_s)}"
        )
    return trip
