"""The commands that change masks, weights, the golden orbit and bumps."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from beamhelm.core.commands import Adjust, Command, Move, Revert, SetBump, SetGolden
from beamhelm.core.errors import RefusedError
from beamhelm.core.status import Event
from beamhelm.engine import moves
from beamhelm.engine.cycle import Cycle
from beamhelm.engine.guard.stop import some
from beamhelm.engine.overrides import Overrides
from beamhelm.loops.orbit.bumps import local_bump


def _adjust(loop: Cycle, command: Adjust, origin: str) -> str:
    if loop.procedure:
        raise RefusedError(f"{loop.procedure.name} is running; abort it first")
    values: dict[str, object] = {f"enabled {name}": on for name, on in command.enabled.items()}
    values |= {f"weight {name}": weight for name, weight in command.weights.items()}
    wiring, was_on = loop.parts.wiring, loop.overrides.actuators_on
    trial = _trial(loop, values, command, origin)
    if loop.task.writes and (trial.actuators_on & ~was_on).any():
        raise RefusedError("an actuator joins only through the arming checks; open the loop first")
    if wiring.actuators and wiring.sensors and not (trial.weights * trial.sensors_on).any():
        raise RefusedError("that would leave no sensor in use")
    if was_on.any() and not trial.actuators_on.any():
        raise RefusedError("that would leave no actuator in use; stop the loop instead")
    loop.overrides.load(trial.save())
    return some((f"{key} = {str(value).lower()}" for key, value in values.items()), most=20)


def _golden(loop: Cycle, command: SetGolden, origin: str) -> str:
    loop.require_response("a golden orbit")
    names = list(loop.overrides.sensor_index)
    if command.orbit_m is None:
        given = _captured(loop)
        missed = [name for name in names if name not in given]
    else:
        loop.overrides.require_sensors(command.orbit_m)
        given, missed = command.orbit_m, []
    orbit = dict(zip(names, loop.overrides.golden.tolist(), strict=True)) | given
    message = _retarget(loop, {"golden orbit": orbit}, command, origin)
    return f"{message}; unreadable and left as before: {some(missed)}" if missed else message


def _captured(loop: Cycle) -> dict[str, float]:
    """The present orbit at the BPMs that can be read."""
    loop.require_snapshot()
    guard, overrides = loop.guard, loop.overrides
    stop = guard.conditions.permit_stop()
    if problem := stop.reason if stop else guard.sensors.shortage(overrides.sensors_on):
        raise loop.refusal(f"there is no orbit to capture: {problem}")
    # Bumps stay on top of the golden orbit, so they are not part of it.
    present = guard.sensors.values - (overrides.target - overrides.golden)
    readings = zip(overrides.sensor_index, present, strict=True)
    return {name: float(y) for name, y in readings if np.isfinite(y)}


def _bump(loop: Cycle, command: SetBump, origin: str) -> str:
    response, key, bump = loop.require_response("a bump"), f"bump {command.name}", {}
    if command.offsets_m:
        loop.overrides.require_sensors(command.offsets_m)
        offsets = local_bump(response, loop.parts.wiring, command.offsets_m).tolist()
        bump = {name: y for name, y in zip(loop.overrides.sensor_index, offsets, strict=True) if y}
    elif key not in loop.overrides.save():
        raise RefusedError(f"there is no bump named {command.name!r}")
    return _retarget(loop, {key: bump}, command, origin)


def _revert(loop: Cycle, command: Revert, origin: str) -> str:
    if loop.task.writes:
        raise RefusedError("this unmasks devices and moves the target; open the loop first")
    loop.overrides.load({})
    return "the loop is as configured"


def _trial(loop: Cycle, values: Mapping[str, object], command: Command, origin: str) -> Overrides:
    """The loop's overrides as it would be with these values."""
    wall_s = loop.last.snapshot.wall_s if loop.last else 0.0
    event = Event(wall_s=wall_s, level="info", message=command.why, origin=origin)
    trial = Overrides(loop.parts.wiring)
    trial.load(loop.overrides.changed(values, event))
    return trial


def _retarget(loop: Cycle, values: Mapping[str, object], command: Move, origin: str) -> str:
    """The loop will follow a new target, so one that is far off needs confirming."""
    response, trial = loop.require_response("a target"), _trial(loop, values, command, origin)
    change, error = trial.target - loop.overrides.target, trial.target - loop.guard.sensors.values
    message = f"the target moves by up to {1e6 * np.abs(change).max():.1f} um"
    if not command.confirm:
        # A target that comes to where the orbit is, as in a capture, moves nothing.
        ways = (change, np.where(np.isfinite(error), error, change))
        sizes = [np.abs(moves.whole_correction(loop.guard, response, way)) for way in ways]
        moves.require_confirmation(loop.guard, np.minimum(*sizes), message)
    loop.overrides.load(trial.save())
    return message


CHANGES: Mapping[str, Callable[[Cycle, Any, str], str]] = {
    Adjust.action: _adjust,
    SetGolden.action: _golden,
    SetBump.action: _bump,
    Revert.action: _revert,
}
"""By action. Each takes the loop, the command and its origin, and returns the reply's message."""
