"""The checks that `beamhelm check` prints and that arming must pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from beamhelm.core.protocols import Parts
from beamhelm.core.snapshot import DISCONNECTED, INVALID, Snapshot, cause
from beamhelm.core.units import egu_matches
from beamhelm.core.wiring import Signal, split_element
from beamhelm.engine.guard.guard import Guard
from beamhelm.engine.guard.limits import ioc_limits
from beamhelm.engine.guard.on_change import LONGEST_REST_S
from beamhelm.engine.guard.rounding import MAX_ROUNDING, SAME_SETPOINT
from beamhelm.engine.modes import Task

Level = Literal["note", "warning", "failure"]


@dataclass(frozen=True)
class Finding:
    """A failure forbids arming. A warning is a fault that the loop can run with."""

    level: Level
    signal: Signal
    text: str

    def __str__(self) -> str:
        return f"{self.signal.label} {self.text}"


def findings(parts: Parts, guard: Guard, snapshot: Snapshot, task: Task) -> list[Finding]:
    """Everything amiss in a snapshot that the guard has just inspected."""
    return [
        *_conditions(guard, task),
        *(_setpoints(guard, snapshot) if guard.moves(task) else ()),
        *(_readbacks(guard, snapshot) if guard.moves(task) else ()),
        *_helpers(guard),
        *(_sensors(guard, snapshot) if task.sensors else ()),
        *_arrays(parts, guard, snapshot),
        *(Finding("warning", Signal("caution:", "caution:"), text) for text in parts.cautions),
    ]


def _description(guard: Guard, signal: Signal, decisive: bool) -> Iterator[Finding]:
    """What a connected PV's metadata contradicts."""
    if not (info := guard.channels.get(signal.channel)):
        return
    index = split_element(signal.pv)[1]
    if info.unit and signal.unit and not egu_matches(info.unit, signal.unit):
        yield Finding(
            "failure", signal, f"has EGU {info.unit!r}, but the table says {signal.unit!r}"
        )
    if info.count is not None and index is None and info.count > 1:
        yield Finding(
            "failure", signal, f"is an array of {info.count}; name an element, as in {signal.pv}[0]"
        )
    if info.count is not None and index is not None and index >= info.count:
        yield Finding("failure", signal, f"is beyond the end of an array of {info.count}")
    if info.also_served_by:
        servers = f"{info.server} and {info.also_served_by}"
        yield Finding("failure" if decisive else "warning", signal, f"is served by both {servers}")


def _conditions(guard: Guard, task: Task) -> Iterator[Finding]:
    wiring = guard.wiring
    if task.permits and guard.moves(task) and not wiring.permits:
        text = "is empty: a loop that moves hardware needs one, such as the beam current"
        yield Finding("failure", Signal("permits", "permits"), text)
    for i, condition in enumerate(guard.conditions.conditions):
        permit = i < len(wiring.permits)
        if permit and not task.permits:
            continue
        signal = Signal("permit" if permit else "hold", condition.pv)
        yield from _description(guard, signal, decisive=True)
        info = guard.channels.get(signal.channel)
        known = [state.casefold() for state in info.states] if info else []
        unknown = [s for s in condition.allowed if isinstance(s, str) and s.casefold() not in known]
        if info and unknown and info.text is None:
            states = ", ".join(info.states) or "none"
            yield Finding(
                "failure", signal, f"has no state {unknown[0]!r}; its states are {states}"
            )
        elif failed := guard.conditions.failures[i]:
            yield Finding("failure" if permit or not info else "note", signal, failed)


def _setpoints(guard: Guard, snapshot: Snapshot) -> Iterator[Finding]:
    rows, on = guard.wiring.setpoint_rows, guard.actuators_on
    values, severities = snapshot.values[rows], snapshot.severities[rows]
    outside = guard.limits.outside(values, on)
    for i in np.flatnonzero(on):
        actuator = guard.wiring.actuators[i]
        yield from _description(guard, actuator, decisive=True)
        if severities[i] >= INVALID or not np.isfinite(values[i]):
            yield Finding("failure", actuator, cause(severities[i]))
        if i in outside:
            yield Finding("failure", actuator, outside[int(i)])
        if guard.supplies.sent_s is None and actuator.channel in snapshot.puts_pending:
            yield Finding("failure", actuator, "has a put that has not completed")
        info = guard.channels.get(actuator.channel)
        if info and not info.writable:
            yield Finding("failure", actuator, "gives no write access")
        if info and info.integer and abs(actuator.scale) > 2 * MAX_ROUNDING * actuator.max_step:
            yield Finding("failure", actuator, "holds whole numbers, too coarse for its max_step")
        low, high = ioc_limits(actuator, guard.channels)
        if max(low - actuator.low, actuator.high - high) > SAME_SETPOINT * actuator.max_step:
            limits = f"{actuator.show(low)} to {actuator.show(high)}"
            yield Finding(
                "note", actuator, f"has tighter limits in DRVL/DRVH, which apply: {limits}"
            )


def _readbacks(guard: Guard, snapshot: Snapshot) -> Iterator[Finding]:
    wiring, on = guard.wiring, guard.actuators_on
    readbacks = wiring.signals[wiring.readback_rows]
    # While our own step is under way, readbacks are expected to lag.
    strays = (
        guard.supplies.readbacks.straying(snapshot, on) if guard.supplies.sent_s is None else {}
    )
    for i in np.flatnonzero(on).tolist():
        if not wiring.actuators[i].readback_pv:
            yield Finding("note", wiring.actuators[i], "has no readback; set guard.settle_s")
            continue
        yield from _description(guard, readbacks[i], decisive=False)
        if i in strays:
            yield Finding("failure", readbacks[i], strays[i])


def _helpers(guard: Guard) -> Iterator[Finding]:
    wiring = guard.wiring
    for signal in wiring.groups["helpers"]:
        yield from _description(guard, signal, decisive=False)
    for i, why in guard.roster.why().items():
        if guard.overrides.actuators_on[i]:
            yield Finding("warning", wiring.actuators[i], why)


def _sensors(guard: Guard, snapshot: Snapshot) -> Iterator[Finding]:
    if guard.upstream and guard.upstream.problem:
        yield Finding("failure", Signal("sensors:", "sensors:"), guard.upstream.problem)
        return
    for sensor, on in zip(guard.wiring.sensors, guard.overrides.sensors_on, strict=True):
        if on:
            yield from _description(guard, sensor, decisive=False)
        if why := guard.sensors.masked.get(sensor.name):
            yield Finding("warning", sensor, why)
    if doubt := guard.sensors.unvouched():
        # A long `max_age_s` shows that the site expects its sensors to update rarely.
        foreseen = (guard.sensors.max_age_s > LONGEST_REST_S).all()
        yield Finding("note" if foreseen else "warning", Signal("sensors:", "sensors:"), doubt)
    steered = guard.wiring.actuators and not guard.wiring.parked
    if steered and (short := guard.sensors.shortage(guard.overrides.sensors_on)):
        yield Finding("failure", Signal("sensors:", "sensors:"), short)


def _arrays(parts: Parts, guard: Guard, snapshot: Snapshot) -> Iterator[Finding]:
    for name, pv in parts.wiring.waveforms.items():
        waveform = snapshot.waveforms.get(name)
        if waveform is None or waveform.severity >= INVALID:
            severity = waveform.severity if waveform else DISCONNECTED
            yield Finding("warning", Signal(name, pv), cause(severity))
    for key, pv in parts.wiring.outputs.items():
        signal, info = Signal(key, pv), guard.channels.get(pv)
        length = parts.quantities[key].length if key in parts.quantities else 1
        if not info:
            yield Finding("failure", signal, cause(DISCONNECTED))
        elif not info.writable:
            yield Finding("failure", signal, "gives no write access")
        elif info.count is not None and info.count < length:
            yield Finding("failure", signal, f"holds {info.count} elements, and needs {length}")
        elif info.integer:
            yield Finding("failure", signal, "holds whole numbers, and would truncate the estimate")
