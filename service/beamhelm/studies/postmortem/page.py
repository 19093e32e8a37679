"""The report as one HTML file. Every recorded text is escaped."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.times import show_time
from beamhelm.core.wiring import Signal
from beamhelm.studies.postmortem.changes import SignalChange
from beamhelm.studies.postmortem.diagnosis import HEADLINES, Diagnosis
from beamhelm.studies.postmortem.incident import Incident
from beamhelm.studies.postmortem.plots import plot

MOST_LINES, MOST_PLOTS, MOST_CHANGES = 4, 6, 60


def render(incident: Incident, diagnosis: Diagnosis, losses: Sequence[str] = ()) -> str:
    state, first, last = incident.stretch.state, diagnosis.first, incident.records[-1]
    title = escape(f"{state['name']}: the trip of {show_time(incident.trip.wall_s)}")
    nothing = "No change stands out in these ticks."
    answers = {
        "Likelier cause": f"<strong>{HEADLINES[diagnosis.cause.culprit]}</strong> "
        + escape(diagnosis.cause.text),
        "What changed first": escape(f"{_when(first)}: {first.text}." if first else nothing),
    }
    if diagnosis.motion:
        kick = "<br>".join(escape(text[0].upper() + text[1:]) for text in diagnosis.kick)
        answers["Where the kick was"] = kick or "No kick from outside the loop shows."
    source = (
        f"From {len(incident.records)} recorded ticks, up to tick {last.number} at "
        f"{show_time(last.wall_s, 'milliseconds')} local time, in {incident.stretch.segment.name}. "
        "The cause is inferred from the readings alone: check it before you act on it."
    )
    return "\n".join(
        [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<style>{files(__package__).joinpath('page.css').read_text('utf-8')}</style>",
            f'<h1>{title}</h1><p class="trip">{escape(incident.trip.message)}</p><dl>',
            *(f"<dt>{question}</dt><dd>{answer}</dd>" for question, answer in answers.items()),
            "</dl><h2>Before the trip</h2>",
            "<p>The dashed line marks the first change. Changes count from just before it.</p>"
            * bool(first),
            '<div class="plots">',
            *_plots(incident, diagnosis),
            "</div><h2>What changed</h2>",
            _table(diagnosis.changes) if diagnosis.changes else f"<p>{nothing}</p>",
            *(f"<footer>{escape(text)}</footer>" for text in (*losses, source)),
            "</html>\n",
        ]
    )


def _when(change: SignalChange) -> str:
    return f"{-change.time_s:.2f} s before" if change.time_s else "In the last tick"


def _table(changes: Sequence[SignalChange]) -> str:
    rows = [
        f"<tr><td>{_when(one)}<td>{one.source}<td>{escape(one.text)}"
        f"<td>{f'ended after {one.lasted_s:.2f} s' if one.lasted_s else ''}"
        for one in changes[-MOST_CHANGES:]
    ]
    if len(changes) > MOST_CHANGES:
        rows.insert(0, f"<tr><td><td><td>{len(changes) - MOST_CHANGES} earlier changes<td>")
    return f"<table>{''.join(rows)}</table>"


def _plots(incident: Incident, diagnosis: Diagnosis) -> Iterator[str]:
    wiring, times_s, terms = incident.wiring, incident.times_s, incident.wiring.terms
    mark_s = diagnosis.first.time_s if diagnosis.first else None
    before = 0 if mark_s is None else max(int(np.searchsorted(times_s, mark_s)) - 2, 0)
    sensors, setpoints = (_changes(incident.part(one), before) for one in ("sensors", "setpoints"))
    gaps = incident.part("readbacks") - incident.part("setpoints")
    for title, devices, values in (
        (f"Change of each {terms.sensor}", wiring.sensors, sensors),
        (f"Change of each {terms.actuator}'s setpoint", wiring.actuators, setpoints),
        ("Readback minus setpoint", wiring.actuators, gaps),
    ):
        for where, rows in _groups(devices, values):
            shown = values[:, rows] / [devices[row].scale for row in rows]
            lines, band = _largest([devices[row].name for row in rows], shown, before)
            yield plot(title + where, times_s, lines, devices[rows[0]].unit, band, mark=mark_s)
    if (motion := diagnosis.motion) and len(motion.times_s):
        finest = min(wiring.sensors, key=lambda sensor: sensor.resolution or np.inf)
        steps = dict(zip(("predicted", "measured along it"), motion.steps, strict=True))
        if steps["predicted"].any():
            lines = {name: sizes / finest.scale for name, sizes in steps.items()}
            yield plot("Each step's rms effect", motion.times_s, lines, finest.unit, mark=mark_s)
        if motion.disturbance is not None:
            yield from _disturbance(wiring.sensors, motion.disturbance, terms.sensor)
    conditions = zip(
        incident.stretch.names["conditions"], incident.part("conditions").T, strict=True
    )
    for pv, values in sorted(conditions, key=lambda pair: -len(np.unique(pair[1])))[:MOST_PLOTS]:
        yield plot("Permit or hold", times_s, {pv: values}, "", mark=mark_s)
    for key, values in _estimates(incident):
        yield plot("Estimate", times_s, {key: values}, incident.parts.quantities[key].unit)


def _changes(values: Floats, tick: int) -> Floats:
    """Each device's change from its first valid value at or after that tick."""
    valid = tick + np.isfinite(values[tick:]).argmax(axis=0)
    return np.asarray(values - values[valid, range(values.shape[1])])


def _groups(devices: Sequence[Signal], values: Floats) -> list[tuple[str, list[int]]]:
    """The devices that share a plane and a unit, unless none of them moved."""
    groups: dict[tuple[str, str], list[int]] = {}
    for row, device in enumerate(devices):
        groups.setdefault((device.plane, device.unit), []).append(row)
    return [
        (f" in {plane}" if plane else "", rows)
        for (plane, _), rows in groups.items()
        if np.nan_to_num(values[:, rows]).any()
    ][:MOST_PLOTS]


def _largest(
    names: list[str], values: Floats, tick: int
) -> tuple[dict[str, Floats], tuple[Floats, Floats] | None]:
    """The devices that moved most from that tick on, and the range of the others."""
    order = np.argsort(-np.abs(np.nan_to_num(values[tick:])).max(axis=0))
    others = values[:, order[MOST_LINES:]]
    band = (np.fmin.reduce(others, 1), np.fmax.reduce(others, 1)) if others.size else None
    return {names[i]: values[:, i] for i in order[:MOST_LINES]}, band


def _disturbance(sensors: Sequence[Signal], change: Floats, noun: str) -> Iterator[str]:
    for where, rows in _groups(sensors, change[None]):
        if len(rows) > 1:
            line = {"not due to the loop": change[rows] / [sensors[row].scale for row in rows]}
            label = f"{noun}, from {sensors[rows[0]].name} to {sensors[rows[-1]].name}"
            places = np.arange(1.0, len(rows) + 1)
            yield plot(f"The disturbance{where}", places, line, sensors[rows[0]].unit, None, label)


def _estimates(incident: Incident) -> list[tuple[str, Floats]]:
    """The quantities that ended furthest outside their usual scatter."""
    keys = [key for key in incident.stretch.state["scalars"] if key in incident.parts.quantities]
    values = np.full((len(keys), len(incident.records)), np.nan)
    for tick, record in enumerate(incident.records if keys else ()):
        if (proposal := record.proposal) and proposal.estimate and not proposal.estimate.stale:
            found = proposal.estimate.quantities
            values[:, tick] = [found[key].value if key in found else np.nan for key in keys]

    def departure(pair: tuple[str, Floats]) -> float:
        known = pair[1][np.isfinite(pair[1])]
        offsets = np.abs(known - np.median(known))
        return float(offsets[-1] / (np.median(offsets) + 1e-300))

    pairs = [pair for pair in zip(keys, values, strict=True) if np.isfinite(pair[1]).any()]
    return sorted(pairs, key=departure, reverse=True)[:MOST_LINES]
