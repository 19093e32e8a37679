"""The commands that change masks, weights and settings, and the checks on every such change."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.commands import Adjust, Move, Revert, SetValues
from beamhelm.core.errors import RefusedError
from beamhelm.core.protocols import Handler, Parts
from beamhelm.core.text import some
from beamhelm.engine import moves
from beamhelm.engine.names import by_name, setting_keys
from beamhelm.engine.overrides import Overrides
from beamhelm.engine.well_formed import PolicyError

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop

LISTED = 20


def _adjust(loop: "Loop", command: Adjust, origin: str) -> str:
    wiring = loop.parts.wiring
    devices = (*wiring.sensors, *wiring.actuators)
    enabled = by_name(command.enabled, devices, "device", command.plane)
    left_out = _kept_out(loop, command, enabled)
    enabled = {name: on for name, on in enabled.items() if name not in left_out}
    weights = by_name(command.weights, wiring.sensors, wiring.terms.sensor, command.plane)
    values: dict[str, object] = {f"enabled {name}": on for name, on in enabled.items()}
    values |= {f"weight {name}": weight for name, weight in weights.items()}
    said = [f"{name} is {'in use' if on else 'masked'}" for name, on in enabled.items()]
    said += [f"{name} has weight {weight:g}" for name, weight in weights.items()]
    done = with_effect(
        some(said, LISTED) or "nothing changes", loop.change(values, command, origin)
    )
    if left_out:
        done += f"; disabled in the table, and unmasked only by name: {some(left_out)}"
    return done


def _kept_out(loop: "Loop", command: Adjust, enabled: Mapping[str, bool]) -> list[str]:
    """A pattern must not bring in a broken BPM, or an RF row whose limits no one has set."""
    overrides, named = loop.overrides, {typed.casefold() for typed in command.enabled}
    return [
        name
        for name, on in enabled.items()
        if on
        and name.casefold() not in named
        and overrides.excluded.get(name) == "operator"
        and not overrides.configured(f"enabled {name}")
    ]


def _set(loop: "Loop", command: SetValues, origin: str) -> str:
    specs = loop.overrides.specs
    values: dict[str, object] = {}
    for typed, value in command.values.items():
        if not (keys := setting_keys(typed, specs)):
            known = f"there are {some(specs, LISTED)}" if specs else "this loop has none"
            raise RefusedError(f"there is no setting {typed!r:.80}; {known}")
        if idle := [key for key in keys if key not in loop.parts.settings]:
            raise RefusedError(f"the controller that is loaded does not use {some(idle)}")
        values |= {key: specs[key].checked(key, value) for key in keys}
    said = some((f"{key} = {value}" for key, value in values.items()), LISTED)
    return with_effect(said, loop.change(values, command, origin))


def _revert(loop: "Loop", command: Revert, origin: str) -> str:
    keys = reverted_keys(loop, command)
    effect = loop.change(dict.fromkeys(keys), command, origin)
    undone = f"undone: {some(keys, LISTED)}" if command.keys else "the loop is as configured"
    return with_effect(undone, effect)


def reverted_keys(loop: "Loop", command: Revert) -> list[str]:
    changed = list(loop.overrides.save())
    if not command.keys:
        if loop.task.writes:
            raise RefusedError("this undoes every change; name some, or open the loop first")
        return changed
    keys = []
    for typed in command.keys:
        if not (found := setting_keys(typed, changed)):
            known = f"these have: {some(changed, LISTED)}" if changed else "nothing has"
            raise RefusedError(f"{typed!r:.80} has not been changed; {known}")
        keys += found
    return keys


def with_effect(done: str, effect: str) -> str:
    return f"{done}; {effect}" if effect else done


def vet(loop: "Loop", trial: Overrides, parts: Parts, command: Move) -> str:
    """Refuses a change that leaves nothing in use, or that leads to a large move unconfirmed."""
    now, wiring = loop.overrides, parts.wiring
    if wiring.actuators and wiring.sensors and not (trial.weights * trial.sensors_on).any():
        raise RefusedError(f"that would leave no {wiring.terms.sensor} in use")
    if now.actuators_on.any() and not trial.actuators_on.any():
        noun = wiring.terms.actuator
        raise RefusedError(f"that would leave no {noun} in use; stop the loop instead")
    # An open loop shows its move when it is armed. But a mistyped target is best caught at once.
    matters = loop.task.writes or (trial.target != now.target).any()
    if not (matters and moves.is_foreseeable(parts) and moves.is_foreseeable(loop.parts)):
        moves.confirm(command, "nothing moves until the loop steps")
        return ""
    try:
        move = _move_caused(loop, trial, parts)
    except PolicyError as error:
        moves.confirm(command, "it may trip", doubt=f"the move cannot be foreseen: {error}")
        return ""
    except RefusedError:
        # There is no matrix yet, so an open loop cannot be armed either.
        if loop.task.writes:
            raise
        moves.confirm(command, "nothing moves until the loop steps")
        return ""
    effect = moves.largest(loop.guard, move)
    moves.confirm(command, effect, moves.is_large(loop.guard, move), _fought(loop, trial))
    return effect if loop.task.writes else f"once the loop is closed, {effect}"


def _fought(loop: "Loop", trial: Overrides) -> str:
    """A running fast feedback holds the readings where they are, whatever our target."""
    guard = loop.guard
    if not (guard.fast and guard.fast.running):
        return ""
    now, then = (np.abs(one.target - guard.sensors.values) for one in (loop.overrides, trial))
    if not (then - now > guard.sensors.resolutions).any():
        return ""
    return "the fast feedback will fight this target unless it is given the same one"


def _move_caused(loop: "Loop", trial: Overrides, parts: Parts) -> Floats:
    guard, snapshot = loop.guard, loop.require_snapshot()
    blind = guard.conditions.permit_stop() or guard.sensors.shortage(loop.overrides.sensors_on)
    sizes = []
    for overrides, controller in ((loop.overrides, loop.parts), (trial, parts)):
        readings = guard.readings(snapshot, overrides)
        if blind:
            # Without beam, take the machine to be on its present target.
            weights = overrides.weights * overrides.sensors_on * guard.sensors.scales
            readings = replace(readings, sensors=loop.overrides.target, weights=weights)
        sizes.append(moves.size_of(moves.whole_move(controller, readings), readings))
    before, after = sizes
    # Setting the target to the present readings, as a capture does, moves nothing.
    return np.where(np.abs(after) < np.abs(after - before), after, after - before)


def join(loop: "Loop", trial: Overrides, joining: Mask) -> None:
    """Actuators that join a closed loop pass the arming checks, and count travel from here."""
    # The arming checks leave readbacks alone while a step of the others is under way.
    if strays := loop.guard.supplies.readbacks.straying(
        loop.require_snapshot(), joining & ~loop.guard.roster.out
    ):
        actuators = loop.parts.wiring.actuators
        raise RefusedError(some(f"{actuators[i].name} {how}" for i, how in strays.items()))
    kept = loop.overrides.save()
    loop.overrides.load(trial.save())
    try:
        loop.check_arming(loop.task, during_hold=True)
        loop.claim(trial.actuators_on)
    finally:
        loop.overrides.load(kept)
    loop.guard.renew(joining)


HANDLERS: Mapping[str, Handler] = {"adjust": _adjust, "set": _set, "revert": _revert}
