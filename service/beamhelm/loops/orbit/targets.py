"""The handlers that move an orbit loop's target: its golden orbit, BPM offsets and bumps."""

from collections.abc import Mapping

import numpy as np

from beamhelm.core.commands import Move
from beamhelm.core.errors import RefusedError, UnconfirmedError
from beamhelm.core.protocols import Handler
from beamhelm.core.text import some
from beamhelm.engine import moves
from beamhelm.engine.changes import with_effect
from beamhelm.engine.loop import Loop
from beamhelm.engine.names import by_name
from beamhelm.engine.overrides import BUMP, GOLDEN, OFFSETS
from beamhelm.loops.feedback.controller import NO_MATRIX
from beamhelm.loops.orbit.bumps import local_bump
from beamhelm.loops.orbit.commands import SetBump, SetGolden, SetOffsets


def _golden(loop: Loop, command: SetGolden, origin: str) -> str:
    overrides, missed = loop.overrides, []
    if command.orbit_m is None:
        given = _captured(loop)
        missed = [name for name in overrides.sensor_index if name not in given]
    else:
        given = by_name(command.orbit_m, loop.parts.wiring.sensors, "BPM")
    message = retarget(loop, GOLDEN, overrides.by_sensor(overrides.golden) | given, command, origin)
    return f"{message}; not in use, and left as before: {some(missed)}" if missed else message


def _captured(loop: Loop) -> dict[str, float]:
    """The present orbit, at the BPMs that the loop believes."""
    snapshot, guard, overrides = loop.require_snapshot(), loop.guard, loop.overrides
    stop = guard.conditions.permit_stop()
    if problem := stop.reason if stop else guard.sensors.shortage(overrides.sensors_on):
        raise loop.refusal(f"there is no orbit to capture: {problem}")
    loop.require_no_hold("the orbit may be disturbed: ")
    believed = overrides.sensors_on
    if loop.parts.response is not None:
        rejected = moves.whole_move(loop.parts, guard.readings(snapshot)).rejected
        believed = believed & ~overrides.sensors_named(rejected)
    # Offsets and bumps stay on top of the golden orbit, so they are not part of it.
    present = guard.sensors.values - (overrides.target - overrides.golden)
    return overrides.by_sensor(np.where(believed, present, np.nan))


def _offsets(loop: Loop, command: SetOffsets, origin: str) -> str:
    before = loop.overrides.save().get(OFFSETS, {}).get("value", {})
    offsets = before | by_name(command.offsets_m, loop.parts.wiring.sensors, "BPM")
    return retarget(loop, OFFSETS, {name: y for name, y in offsets.items() if y}, command, origin)


def _bump(loop: Loop, command: SetBump, origin: str) -> str:
    key, wiring, bump = BUMP + command.name, loop.parts.wiring, {}
    if command.offsets_m:
        if loop.parts.response is None:
            raise RefusedError(NO_MATRIX)
        offsets_m = by_name(command.offsets_m, wiring.sensors, "BPM")
        orbit = loop.overrides.by_sensor(local_bump(loop.parts.response, wiring, offsets_m))
        bump = {name: y for name, y in orbit.items() if y}
    elif key not in loop.overrides.save():
        raise RefusedError(f"there is no bump named {command.name!r}")
    return retarget(loop, key, bump, command, origin)


def retarget(loop: Loop, key: str, value: dict[str, float], command: Move, origin: str) -> str:
    overrides = loop.overrides
    before = overrides.save().get(key, {}).get("value", overrides.configured(key))
    shift_m = max((abs(value.get(n, 0) - before.get(n, 0)) for n in value | before), default=0.0)
    message = f"the target moves by up to {1e6 * shift_m:.1f} um"
    try:
        return with_effect(message, loop.change({key: value}, command, origin))
    except UnconfirmedError as error:
        raise UnconfirmedError(f"{error}; {message}") from None


HANDLERS: Mapping[str, Handler] = {"golden": _golden, "offsets": _offsets, "bump": _bump}
