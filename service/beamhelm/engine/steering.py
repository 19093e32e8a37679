"""The commands that change a loop's mode or move its actuators."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np

from beamhelm.core import commands
from beamhelm.core.arrays import Floats
from beamhelm.core.commands import Reply
from beamhelm.core.errors import NotYetError, RefusedError
from beamhelm.core.protocols import Handler
from beamhelm.core.status import Outcome
from beamhelm.core.text import some
from beamhelm.engine import moves
from beamhelm.engine.measurement import ResponseMeasurement
from beamhelm.engine.modes import TASKS
from beamhelm.engine.names import by_name
from beamhelm.engine.procedures import RestoreRamp, ReturnRamp, SingleStep
from beamhelm.engine.well_formed import PolicyError

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop


def _mode(loop: "Loop", command: commands.SetMode, origin: str) -> str:
    if command.mode != "closed":
        message = _open(loop)
    elif loop.mode == "closed":
        asked = loop.guard.hand_over.question
        return _go_on(loop, command) if asked else "the loop is already closed"
    else:
        message = _close(loop, command)
    if loop.mode == "closed":
        # That step has been made, so it must not be offered as the next.
        loop.last_step = None
    loop.mode = command.mode
    loop.reason = f"set to {command.mode} by {command.sender(origin)}"
    if command.why:
        loop.reason += f": {command.why}"
    return f"now {command.mode}; {message}" if message else f"now {command.mode}"


def _go_on(loop: "Loop", command: commands.SetMode) -> str:
    """After a hand-over. Unlike arming, this renews no travel and replaces no saved setpoints."""
    guard = loop.guard
    loop.check_arming(TASKS["closed"], during_hold=True)
    readings, message = guard.readings(loop.require_snapshot()), "the loop will go on from there"
    if moves.is_foreseeable(loop.parts):
        whole = moves.whole_move(loop.parts, readings)
        message = moves.describe(guard, moves.size_of(whole, readings), whole.rejected)
    moves.confirm(command, message, doubt=f"others moved {guard.hand_over.difference}")
    guard.hand_over.accept(guard.supplies.expected)
    return f"going on from the present setpoints; {message}"


def _close(loop: "Loop", command: commands.SetMode) -> str:
    guard, message = loop.guard, ""
    loop.check_arming(TASKS["closed"], during_hold=True)
    if moves.is_foreseeable(loop.parts):
        readings = guard.readings(loop.require_snapshot())
        try:
            whole = moves.whole_move(loop.parts, readings)
        except PolicyError as error:
            message = f"the move cannot be foreseen: {error}"
            moves.confirm(command, "it may trip at once", doubt=message)
        else:
            move = moves.size_of(whole, readings)
            message = moves.describe(guard, move, whole.rejected)
            large = moves.is_large(guard, move)
            doubt = _doubt_of_the_target(loop) if large else ""
            # The knobs of a loop through a model have narrow ranges, which are meant to be used.
            moves.confirm(command, message, large and not guard.upstream, doubt)
        if unvouched := guard.sensors.unvouched():
            # A soft start finds out whether they answer while the move is still tiny.
            moves.confirm(command, message, doubt="" if guard.config.soft_start else unvouched)
            message += f"; {unvouched}"
    else:
        moves.confirm(command, "the loop will start writing")
    loop.save_setpoints()
    guard.arm(TASKS["closed"])
    loop.writes_when_closed, loop.outcome = loop.writes, None
    return message


def _doubt_of_the_target(loop: "Loop") -> str:
    snapshot = loop.require_snapshot()
    started_s = snapshot.wall_s - (snapshot.time_s - loop.guard.conditions.first_s)
    if any(change.wall_s < started_s - 1 for change in loop.overrides.differences()):
        return "changes from before this start are in force"
    if loop.overrides.has_golden:
        return ""
    return f"there is no {loop.parts.wiring.terms.target}"


def _open(loop: "Loop") -> str:
    """Stops writing; but a dither or a measurement's kick is first taken out again."""
    running, noun = loop.procedure, loop.parts.wiring.terms.actuator
    if running and (way_back := running.policy.way_back) is not None:
        outcome = Outcome(ok=False, message=f"{running.name} was aborted; every {noun} is back")
        loop.begin(ReturnRamp(way_back), outcome)
        return f"putting the {noun}s back; stop again to leave them where they are"
    if running:
        loop.end(Outcome(ok=False, message=f"{running.name} was stopped before its end"))
        return loop.restore_points.unreturned()
    # Before its first step, a policy knows only the centre of an earlier run.
    stepped = loop.mode == "closed" and loop.writes > loop.writes_when_closed
    if stepped and loop.parts.rest and (rest := loop.parts.rest()) is not None:
        rest = np.where(loop.guard.actuators_on, rest, np.nan)
        loop.restore_points.keep("way_back", rest, loop.wall_s)
        loop.begin(ReturnRamp(rest), Outcome(ok=True, message="back at the dither's centre"))
        return "returning to the dither's centre; stop again to stay here"
    return ""


def _abort(loop: "Loop", command: commands.Abort, origin: str) -> str:
    if not loop.procedure:
        raise RefusedError("no procedure is running")
    if isinstance(loop.procedure.policy, ReturnRamp):
        return "already on the way back"
    return _open(loop) or "it is stopped"


def _reset(loop: "Loop", command: commands.Reset, origin: str) -> str:
    if loop.mode != "tripped":
        return f"the loop is {loop.mode}, not tripped"
    loop.mode, loop.reason = "shadow", f"reset by {command.sender(origin)}"
    return "the trip is cleared and the loop is in shadow"


def _renew(loop: "Loop", command: commands.Renew, origin: str) -> str:
    moves.confirm(command, "total travel will count afresh from the present setpoints")
    loop.guard.renew()
    return "total travel now counts from the present setpoints"


def _step(loop: "Loop", command: commands.Step, origin: str) -> str:
    _require_matrix(loop, "a step")
    loop.check_arming(SingleStep.task)
    move, rejected = _next_step(loop)
    message = f"making one step: {moves.describe(loop.guard, move, rejected)}"
    # A single step has no soft start to find a wrong unit while the move is still tiny.
    doubt = some(filter(None, [*loop.parts.cautions, loop.guard.sensors.unvouched()]))
    moves.confirm(command, message, moves.is_large(loop.guard, move), doubt)
    if "armed" not in loop.restore_points.points:
        loop.save_setpoints()
    loop.start(SingleStep(), Outcome(ok=True, message="the step is made"))
    return message


def _preview(loop: "Loop", command: commands.Preview, origin: str) -> Reply:
    _require_matrix(loop, "a preview")
    guard = loop.guard
    move, rejected = _next_step(loop)
    readings = guard.readings(loop.require_snapshot())
    whole = moves.size_of(moves.whole_move(loop.parts, readings), readings)
    names = [actuator.name for actuator in loop.parts.wiring.actuators]
    key = loop.parts.wiring.terms.readings_key
    data = {
        "step": dict(zip(names, move.tolist(), strict=True)),
        "whole_move": dict(zip(names, whole.tolist(), strict=True)),
        key: loop.overrides.by_sensor(guard.sensors.values + guard.change_by(move)),
    }
    next_step, in_all = (moves.describe(guard, one, rejected) for one in (move, whole))
    return Reply(message=f"{next_step}. With every later step, {in_all}", data=data)


def _require_matrix(loop: "Loop", purpose: str) -> Floats:
    if loop.parts.response is None:
        raise RefusedError(f"only a loop with a response matrix has {purpose}")
    return loop.parts.response


def _next_step(loop: "Loop") -> tuple[Floats, Mapping[str, str]]:
    """The latest approved step while it is still current, and the sensors that it leaves out."""
    tick, last = loop.last_step, loop.last
    current = last and last.verdict not in ("held", "refused") and loop.task.proposes
    if current and tick and tick.readings and tick.proposal:
        goal = tick.approved.setpoints if tick.approved else None
        move = (tick.readings.setpoints if goal is None else goal) - tick.readings.setpoints
        return move, tick.proposal.rejected
    why = last and (last.reason or (last.proposal and last.proposal.why))
    refuse = NotYetError if current else loop.refusal
    raise refuse(f"no step is on offer: {why or f'the loop is {loop.mode}'}")


def _restore(loop: "Loop", command: commands.Restore, origin: str) -> str:
    guard, points, on = loop.guard, loop.restore_points, loop.guard.actuators_on
    loop.check_arming(RestoreRamp.task)
    if not (point := points.points.get(command.to)):
        lacking = "been armed" if command.to == "armed" else "run closed for long enough"
        raise RefusedError(f"there is nothing to restore: this loop has not {lacking}")
    goal, actuators = points.goal(command.to), loop.parts.wiring.actuators
    if outside := guard.limits.outside(goal, on):
        details = (f"{actuators[i].name} {how}" for i, how in outside.items())
        raise RefusedError(f"the saved setpoints cannot be reached: {some(details)}")
    move = np.nan_to_num(goal - guard.supplies.expected) * on
    age = timedelta(seconds=round(loop.wall_s - point["wall_s"]))
    message = f"the setpoints were saved {age} ago; {moves.describe(guard, move)}"
    outcome = Outcome(ok=True, message="the saved setpoints are restored")
    skipped = [f"{actuators[i].name} is masked" for i in points.away_from(goal) if not on[i]]
    skipped += [f"{actuators[i].name} has none" for i in np.flatnonzero(np.isnan(goal) & on)]
    if skipped:
        message += f"; not all can be restored: {some(skipped, 10)}"
        outcome = Outcome(
            ok=False, message=f"not every saved setpoint is restored: {some(skipped, 10)}"
        )
    elsewhere = not set(points.hosts()) <= set(point["hosts"])
    doubt = f"they were read from other IOCs, on {', '.join(point['hosts'])}" if elsewhere else ""
    moves.confirm(command, message, moves.is_large(guard, move) and not doubt, doubt)
    loop.reason = f"restore asked by {command.sender(origin)}"
    if "way_back" in points.points:
        # Whatever was left in stays on show until this goal is reached.
        points.keep("way_back", goal, loop.wall_s)
    loop.start(RestoreRamp(goal), outcome)
    return message


def _measure(loop: "Loop", command: commands.MeasureResponse, origin: str) -> str:
    guard, wiring = loop.guard, loop.parts.wiring
    loop.check_arming(ResponseMeasurement.task)
    on = loop.guard.actuators_on
    if command.actuators:
        named = by_name(dict.fromkeys(command.actuators), wiring.actuators, wiring.terms.actuator)
        on = on & [actuator.name in named for actuator in wiring.actuators]
    if not on.any():
        raise RefusedError(f"every {wiring.terms.actuator} that is named is masked")
    kicks = command.kick_fraction * guard.limits.max_step
    message = f"measuring {np.count_nonzero(on)} actuators; {moves.largest(guard, kicks * on)}"
    doubt = some(filter(None, [guard.sensors.unvouched(), loop.restore_points.unreturned()]))
    moves.confirm(command, message, doubt=doubt)
    loop.save_setpoints()
    start = np.nan_to_num(guard.supplies.expected)
    done = f"the response is measured; every {wiring.terms.actuator} is back"
    loop.start(
        ResponseMeasurement(start, kicks, on, len(wiring.sensors), command.average),
        Outcome(ok=True, message=done),
    )
    return message


def _pictures(loop: "Loop", command: commands.ShowPictures, origin: str) -> Reply:
    if loop.parts.pictures is None or command.place not in ("", *loop.parts.places):
        raise RefusedError(f"this loop has no pictures of {command.place!r}")
    return Reply(data={"pictures": [asdict(one) for one in loop.parts.pictures(command.place)]})


HANDLERS: Mapping[str, Handler] = {
    "mode": _mode,
    "abort": _abort,
    "reset": _reset,
    "renew": _renew,
    "step": _step,
    "preview": _preview,
    "restore": _restore,
    "measure": _measure,
    "pictures": _pictures,
}
