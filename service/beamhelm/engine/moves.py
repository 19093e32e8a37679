"""Describes a move before it is made, so that an operator can judge it."""

from collections.abc import Iterable

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.errors import UnconfirmedError
from beamhelm.engine.guard.guard import Guard


def rms_by_plane(guard: Guard, orbit: Floats, left_out: Iterable[str] = ()) -> dict[str, float]:
    """The distance from the target, over the BPMs in use."""
    error = orbit - guard.overrides.target
    used = (
        np.isfinite(error) & guard.overrides.sensors_on & ~guard.overrides.sensors_named(left_out)
    )
    return {
        plane: rms(error[used & members])
        for plane, members in guard.sensors.planes.items()
        if plane in ("x", "y") and (used & members).any()
    }


def whole_correction(guard: Guard, response: Floats, change: Floats) -> Floats:
    """The actuators' move that best makes this change of the orbit."""
    rows = np.isfinite(change) & guard.overrides.sensors_on
    weights = guard.overrides.weights[rows]
    # In units of `max_step`, kicks and the RF frequency are comparable.
    unit = guard.limits.max_step * guard.overrides.actuators_on
    matrix = weights[:, None] * response[rows] * unit
    move: Floats = unit * np.linalg.lstsq(matrix, weights * change[rows], rcond=1e-3)[0]
    return move


def describe(guard: Guard, response: Floats | None, move: Floats) -> str:
    largest = int(np.argmax(np.abs(move) / guard.limits.span))
    actuator = guard.wiring.actuators[largest]
    text = f"the largest move is {actuator.show(float(f'{move[largest]:.3g}'))} on {actuator.name}"
    if response is None:
        return text
    now = rms_by_plane(guard, guard.sensors.values)
    if not now or guard.conditions.permit_stop():
        change_um = 1e6 * rms(response @ move)
        return f"{text}; with beam the orbit would change by {change_um:.1f} um rms"
    then = rms_by_plane(guard, guard.sensors.values + response @ move)
    planes = (f"{plane} from {1e6 * now[plane]:.1f} to {1e6 * then[plane]:.1f} um" for plane in now)
    return f"{text}; the orbit rms should go in {', '.join(planes)}"


def require_confirmation(guard: Guard, move: Floats, text: str) -> None:
    if (np.abs(move) > guard.config.large_move * guard.limits.span).any():
        raise UnconfirmedError(f"this is a large move and needs confirming: {text}")
