"""What changed before a trip, in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np

from beamhelm.core.arrays import Mask
from beamhelm.core.snapshot import MAJOR, ChannelInfo, cause
from beamhelm.core.wiring import split_element
from beamhelm.engine.guard.conditions import failure
from beamhelm.studies.postmortem.incident import Incident

NOTICEABLE = 0.02
"""The smallest change that is reported, as a fraction of an actuator's `max_step`."""
TOGETHER = 4
"""This many like changes in one tick are reported as one."""

ChangeSource = Literal["permit", "hold", "supply", "sensor", "loop", "motion", "command"]


@dataclass(frozen=True)
class SignalChange:
    time_s: float
    source: ChangeSource
    text: str
    names: tuple[str, ...] = ()
    lasted_s: float | None = None
    """How long it lasted; None if it was still so at the trip."""


def find_changes(incident: Incident) -> list[SignalChange]:
    found = [
        *_conditions(incident),
        *_alarms(incident),
        *_setpoints(incident),
        *_readbacks(incident),
        *_left_out(incident),
    ]
    end_s = incident.records[-1].wall_s
    for event in incident.events:
        if (event.origin or event.by) and event.wall_s < end_s:
            text = f"{event.by or event.origin}: {event.message}"
            found.append(SignalChange(event.wall_s - end_s, "command", text))
    return _merged(found)


def _periods(
    incident: Incident, states: Mask, source: ChangeSource, name: str, text: Callable[[int], str]
) -> Iterator[SignalChange]:
    """Each period in which a state was true. One that began before the first tick is no change."""
    times_s = incident.times_s
    for start in (np.flatnonzero(states[1:] & ~states[:-1]) + 1).tolist():
        ends = np.flatnonzero(~states[start:])
        lasted_s = times_s[start + ends[0]] - times_s[start] if len(ends) else None
        yield SignalChange(times_s[start], source, text(start), (name,), lasted_s)


def _conditions(incident: Incident) -> Iterator[SignalChange]:
    wiring, first = incident.wiring, incident.stretch.rows["conditions"].start
    for i, condition in enumerate((*wiring.permits, *wiring.holds)):
        channel, row = split_element(condition.pv)[0], first + i
        texts = [
            failure(
                condition,
                float(record.arrays["values"][row]),
                int(record.arrays["severities"][row]),
                channels.get(channel, ChannelInfo()),
            )
            for record, channels in zip(incident.records, incident.channels, strict=True)
        ]
        source: ChangeSource = "permit" if i < len(wiring.permits) else "hold"
        said = [f"the {source} {condition.pv} {text}" for text in texts]
        failing = np.array(list(map(bool, texts)))
        yield from _periods(incident, failing, source, condition.pv, said.__getitem__)


def _alarms(incident: Incident) -> Iterator[SignalChange]:
    parts: dict[str, tuple[ChangeSource, str]] = {
        "sensors": ("sensor", ""),
        "setpoints": ("supply", "'s setpoint"),
        "readbacks": ("supply", "'s readback"),
    }
    for part, (source, what) in parts.items():
        severities = incident.severities[:, incident.stretch.rows[part]]
        bad = (severities >= MAJOR) | np.isnan(incident.part(part))
        for i in np.flatnonzero(bad.any(axis=0)):
            name = incident.stretch.names[part][i]
            said = [f"{name}{what} {cause(severity)}" for severity in severities[:, i]]
            yield from _periods(incident, bad[:, i], source, name, said.__getitem__)


def _setpoints(incident: Incident) -> Iterator[SignalChange]:
    """A setpoint that is neither what it was nor what the loop last asked for."""
    setpoints, actuators = incident.part("setpoints"), incident.wiring.actuators
    least = NOTICEABLE * np.array([actuator.max_step for actuator in actuators])
    asked = setpoints[0]
    for tick, record in enumerate(incident.records[:-1], 1):
        asked = asked if record.written is None else record.written
        now, before = setpoints[tick], setpoints[tick - 1]
        for i in np.flatnonzero((np.abs(now - before) > least) & (np.abs(now - asked) > least)):
            one = actuators[i]
            text = f"{one.name} went to {one.show(now[i])}, which the loop had not asked for"
            # Others may move the setpoints of a loop that is open, or that has handed them over.
            allowed = tick < len(incident.records) - 1 and (
                record.mode != "closed" or incident.records[tick].verdict == "held"
            )
            lasted_s = 0.0 if allowed else None
            yield SignalChange(incident.times_s[tick], "supply", text, (one.name,), lasted_s)
        for pv, why in incident.records[tick].detail["puts_failed"].items():
            names = tuple(one.name for one in actuators if one.channel == pv)
            yield SignalChange(
                incident.times_s[tick], "supply", f"the put to {pv} failed: {why}", names
            )


def _readbacks(incident: Incident) -> Iterator[SignalChange]:
    """The readbacks that strayed, among those that the trip names. Any supply lags for a while."""
    gaps = incident.part("readbacks") - incident.part("setpoints")
    for i, one in enumerate(incident.wiring.actuators):
        if incident.is_named(one.name) and np.isfinite(gaps[-1, i]):
            gap = np.abs(gaps[:, i])
            astray = gap > max(NOTICEABLE * one.max_step, 0.3 * gap[-1])
            text = f"{one.name}'s readback left its setpoint, in the end by {one.show(gaps[-1, i])}"
            said = [text] * len(gap)
            periods = _periods(incident, astray, "supply", one.name, said.__getitem__)
            yield from (period for period in periods if period.lasted_s is None)


def _left_out(incident: Incident) -> Iterator[SignalChange]:
    """Sensors that the guard or the controller stopped using, and the estimate's alarm."""
    reasons: list[dict[str, str]] = []
    proposed: dict[str, str] = {}
    for record in incident.records:
        if proposal := record.detail.get("proposal"):
            alarm = proposal.get("estimate", {}).get("alarm")
            proposed = proposal["rejected"] | ({"": alarm} if alarm else {})
        reasons.append(proposed | record.detail["masked"])
    for name in dict.fromkeys(name for one in reasons for name in one):
        start = f"{name} is left out: " if name else "the estimate's alarm: "
        said = [start + one.get(name, "") for one in reasons]
        states = np.array([name in one for one in reasons])
        yield from _periods(incident, states, "sensor" if name else "loop", name, said.__getitem__)


def _merged(changes: Sequence[SignalChange]) -> list[SignalChange]:
    """Merges like changes: an IOC that goes down changes hundreds of devices at once."""

    def key(change: SignalChange) -> tuple[float, str, float]:
        return change.time_s, change.source, -1 if change.lasted_s is None else change.lasted_s

    merged = []
    for _, group in groupby(sorted(changes, key=key), key):
        # A device in alarm is left out too, which is no second change.
        firsts: dict[object, SignalChange] = {}
        for one in group:
            firsts.setdefault(one.names or one.text, one)
        alike = list(firsts.values())
        if len(alike) < TOGETHER or alike[0].source == "command":
            merged += alike
        else:
            first, names = alike[0], tuple(name for one in alike for name in one.names)
            text = f"{first.text}; and likewise {len(alike) - 1} other devices"
            merged.append(SignalChange(first.time_s, first.source, text, names, first.lasted_s))
    return merged
