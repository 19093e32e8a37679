"""Works out and describes a move before it is made, so that an operator can judge it."""

from collections.abc import Iterable
from dataclasses import replace
from time import thread_time

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.commands import Move
from beamhelm.core.errors import UnconfirmedError
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import Forecaster, Parts, Policy
from beamhelm.core.snapshot import Readings
from beamhelm.core.text import some
from beamhelm.engine.guard.guard import Guard
from beamhelm.engine.well_formed import PolicyError, well_formed

REHEARSED_STEPS = 150
REHEARSAL_S = 0.4
"""Of CPU time. The loop neither ticks nor takes a stop meanwhile."""
AT_REST = 1e-4
"""A rehearsal ends when a step is smaller than this fraction of `max_step`."""


def is_foreseeable(parts: Parts) -> bool:
    return parts.response is not None or isinstance(parts.policy, Forecaster)


def whole_move(parts: Parts, readings: Readings) -> Proposal:
    """Where the controller itself would come to rest, and the sensors that it would leave out."""
    if isinstance(parts.policy, Forecaster):
        proposal = well_formed(parts.policy.whole_move, readings)
    else:
        assert parts.response is not None
        state = parts.policy.save()
        try:
            proposal = _rehearse(parts.policy, parts.response, readings)
        finally:
            parts.policy.load(state)
    if proposal.setpoints is not None and not np.isfinite(proposal.setpoints).all():
        raise PolicyError("the controller proposes a value that is not finite")
    return proposal


def _rehearse(policy: Policy, response: Floats, readings: Readings) -> Proposal:
    """Simulates the closed loop on the matrix, until the steps die away."""
    first = proposal = well_formed(policy.propose, readings)
    sizes, step = [np.inf], np.zeros(len(readings.setpoints))
    until_s = thread_time() + REHEARSAL_S
    for _ in range(REHEARSED_STEPS):
        if proposal.setpoints is not None:
            if not np.isfinite(proposal.setpoints).all():
                return proposal
            step = proposal.setpoints.clip(readings.low, readings.high) - readings.setpoints
            sizes.append(float(np.abs(step / readings.max_step).max()))
            readings = replace(
                readings,
                setpoints=readings.setpoints + step,
                sensors=readings.sensors + response @ step,
                resumed=False,
            )
            if sizes[-1] < AT_REST:
                return replace(first, setpoints=readings.setpoints)
            if len(sizes) > 3 and thread_time() > until_s:
                break
        proposal = well_formed(policy.propose, readings)
    # The controller is still on its way: add the rest of its geometric series.
    ratio = min(sizes[-1] / sizes[-2], 1 - 1e-6) if len(sizes) > 1 else 0.0
    goal = readings.setpoints + step * ratio / (1 - ratio)
    return replace(first, setpoints=goal.clip(readings.low, readings.high))


def size_of(proposal: Proposal, readings: Readings) -> Floats:
    """Each actuator's move."""
    goal = readings.setpoints if proposal.setpoints is None else proposal.setpoints
    return goal - readings.setpoints


def rms_by_plane(guard: Guard, values: Floats, left_out: Iterable[str] = ()) -> dict[str, float]:
    """The distance from the target over the sensors in use, if they are all alike."""
    if not guard.wiring.terms.rms_unit:
        return {}
    error = _error_in_use(guard, values, left_out)
    used = np.isfinite(error)
    return {
        plane: rms(error[used & members])
        for plane, members in guard.sensors.planes.items()
        if (used & members).any()
    }


def _error_in_use(guard: Guard, values: Floats, left_out: Iterable[str]) -> Floats:
    used = guard.overrides.sensors_on & ~guard.overrides.sensors_named(left_out)
    return np.where(used, values - guard.overrides.target, np.nan)


def largest(guard: Guard, move: Floats) -> str:
    at = int(np.argmax(np.abs(move) / guard.limits.span))
    actuator = guard.wiring.actuators[at]
    rounded = float(f"{move[at] / actuator.scale:.3g}") * actuator.scale
    return f"the largest move is {actuator.show(rounded)} on {actuator.name}"


def describe(guard: Guard, move: Floats, left_out: Iterable[str] = ()) -> str:
    """The largest move, and what the matrix expects of it."""
    text = largest(guard, move)
    if guard.response is None:
        return text
    now, change = guard.sensors.values, guard.change_by(move)
    error = _error_in_use(guard, now, left_out)
    blind = not np.isfinite(error).any() or guard.conditions.permit_stop()
    if not guard.wiring.terms.rms_unit:
        sensors = guard.wiring.sensors
        order = np.argsort(-np.abs(change * guard.sensors.scales))
        ways = (
            f"{sensors[i].name} from {sensors[i].show(now[i])} "
            f"to {sensors[i].show(now[i] + change[i])}"
            for i in order[np.isfinite(error[order])]
        )
        return text if blind else f"{text}; it should take {some(ways)}"
    terms = guard.wiring.terms
    subject, unit, scale = terms.readings, terms.rms_unit, terms.rms_scale
    if blind:
        return f"{text}; with beam {subject} would change by {rms(change) / scale:.1f} {unit} rms"
    before, after = (rms_by_plane(guard, values, left_out) for values in (now, now + change))
    planes = (f"{p} from {before[p] / scale:.1f} to {after[p] / scale:.1f} {unit}" for p in before)
    return f"{text}; {subject} rms should go in {', '.join(planes)}"


def is_large(guard: Guard, move: Floats) -> bool:
    return bool((np.abs(move) > guard.config.large_move * guard.limits.span).any())


def confirm(command: Move, text: str, large: bool = False, doubt: str = "") -> None:
    """Raises unless the move may go ahead. `text` describes it, and `doubt` says why to ask."""
    if command.confirm and not command.ask:
        return
    text = f"{doubt}; {text}" if doubt else text
    if large:
        raise UnconfirmedError(f"this is a large move and needs confirming: {text}")
    if doubt or command.ask:
        raise UnconfirmedError(text)
