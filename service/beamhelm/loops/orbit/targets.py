"""The handlers that move an orbit loop's target: its golden orbit, BPM offsets and bumps."""

from functools import partial

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.commands import Move, Reply
from beamhelm.core.errors import RefusedError, UnconfirmedError
from beamhelm.core.protocols import Deferred
from beamhelm.core.text import some
from beamhelm.engine import moves
from beamhelm.engine.changes import with_effect
from beamhelm.engine.loop import Loop
from beamhelm.engine.names import by_name
from beamhelm.engine.overrides import BUMP, GOLDEN, OFFSETS
from beamhelm.loops.feedback.config import DEFAULT_CUT
from beamhelm.loops.feedback.controller import NO_MATRIX
from beamhelm.loops.feedback.settings import setting_key
from beamhelm.loops.orbit.bumps import local_bump
from beamhelm.loops.orbit.commands import SetBump, SetGolden, SetOffsets
from beamhelm.loops.orbit.rf import rf_mask
from beamhelm.loops.orbit.source_bump import SourcePoint
from beamhelm.loops.orbit.twiss import Twiss


def set_golden(loop: Loop, command: SetGolden, origin: str) -> str:
    overrides, missed = loop.overrides, []
    if command.orbit_m is None:
        # Offsets and bumps stay on top of the golden orbit, so they are not part of it.
        given = overrides.by_sensor(trusted_orbit(loop) - (overrides.target - overrides.golden))
        missed = [name for name in overrides.sensor_index if name not in given]
    else:
        given = by_name(command.orbit_m, loop.parts.wiring.sensors, "BPM")
    message = retarget(loop, GOLDEN, overrides.by_sensor(overrides.golden) | given, command, origin)
    return f"{message}; not in use, and left as before: {some(missed)}" if missed else message


def trusted_orbit(loop: Loop) -> Floats:
    """The present orbit, with NaN at each BPM that is masked or rejected."""
    snapshot, guard, overrides = loop.require_snapshot(), loop.guard, loop.overrides
    stop = guard.conditions.permit_stop()
    if problem := stop.reason if stop else guard.sensors.shortage(overrides.sensors_on):
        raise loop.refusal(f"there is no orbit to capture: {problem}")
    loop.require_no_hold("the orbit may be disturbed: ")
    believed = overrides.sensors_on
    if loop.parts.response is not None:
        rejected = moves.whole_move(loop.parts, guard.readings(snapshot)).rejected
        believed = believed & ~overrides.sensors_named(rejected)
    return np.where(believed, guard.sensors.values, np.nan)


def require_matrix(loop: Loop) -> Floats:
    if loop.parts.response is None:
        raise RefusedError(NO_MATRIX)
    return loop.parts.response


def require_twiss(twiss: Twiss | None) -> Twiss:
    if twiss is None:
        raise RefusedError("this needs the loop's `optics`: the optics.csv that `init` writes")
    return twiss


def set_offsets(loop: Loop, command: SetOffsets, origin: str) -> str:
    before = loop.overrides.in_force(OFFSETS)
    offsets = before | by_name(command.offsets_m, loop.parts.wiring.sensors, "BPM")
    return retarget(loop, OFFSETS, {name: y for name, y in offsets.items() if y}, command, origin)


def set_bump(twiss: Twiss | None, loop: Loop, command: SetBump, origin: str) -> Reply | Deferred:
    key, wiring = BUMP + command.name, loop.parts.wiring

    def finish(orbit_m: Floats, made_by: str = "") -> Reply:
        if loop.guard.fast and loop.guard.fast.running:
            raise RefusedError("the fast feedback would undo this; stop it while the bump is made")
        bump = {name: y for name, y in loop.overrides.by_sensor(orbit_m).items() if y}
        return Reply(message=retarget(loop, key, bump, command, origin, made_by))

    if command.at:
        work = partial(_source_bump, require_twiss(twiss), loop, command)
        return Deferred(work, lambda found: finish(*found))
    if command.offsets_m:
        offsets_m = by_name(command.offsets_m, wiring.sensors, "BPM")
        matrix, in_use = require_matrix(loop), loop.guard.actuators_on
        return Deferred(partial(local_bump, matrix, wiring, offsets_m, in_use), finish)
    if key not in loop.overrides.save():
        raise RefusedError(f"there is no bump named {command.name!r}")
    return finish(np.zeros(len(wiring.sensors)))


def _source_bump(twiss: Twiss, loop: Loop, command: SetBump) -> tuple[Floats, str]:
    """The change at every BPM, and how it is made."""
    wiring, overrides, matrix = loop.parts.wiring, loop.overrides, require_matrix(loop)
    in_use = (overrides.sensors_on & (overrides.weights > 0), loop.guard.actuators_on)
    magnets = [one for one, rf in zip(wiring.actuators, rf_mask(wiring), strict=True) if not rf]
    named = by_name(dict.fromkeys(command.correctors), magnets, "corrector")
    orbit_m, texts = np.zeros(len(wiring.sensors)), []
    for plane in sorted({*command.position_m, *command.angle_rad}):
        beam = (command.position_m.get(plane), command.angle_rad.get(plane))
        if not any(beam):
            continue
        point = SourcePoint(twiss, command.at, plane, wiring, matrix, in_use)
        chosen = [one.name for one in magnets if one.name in named and one.plane == plane]
        if masked := [name for name in chosen if name not in point.names]:
            raise RefusedError(f"a masked corrector cannot make a bump: {some(masked)}")
        if named and len(chosen) < 3:
            raise RefusedError(f"a bump in {plane} needs three of that plane's correctors or more")
        cut = float(overrides.settings.get(setting_key("cut", plane), DEFAULT_CUT))
        bump = point.bump(*beam, chosen, cut)
        orbit_m += bump.orbit_m
        if named and (others := [one for one in bump.instead_rad or () if one not in named]):
            raise RefusedError(
                f"the BPMs cannot tell these correctors from {some(others, 8)}, which the loop "
                "would move too; name those as well, mask them, or name none"
            )
        kicks_rad = bump.instead_rad or bump.kicks_rad
        kicks = (f"{name} {1e6 * kick:.3g}" for name, kick in kicks_rad.items())
        texts.append(
            f"in {plane} it takes {some(kicks, 8)} urad, "
            f"and leaves up to {1e6 * bump.leak_m:.1f} um outside them"
        )
    return orbit_m, "; ".join(texts)


def retarget(
    loop: Loop, key: str, value: dict[str, float], command: Move, origin: str, detail: str = ""
) -> str:
    before = loop.overrides.in_force(key)
    shift_m = max((abs(value.get(n, 0) - before.get(n, 0)) for n in value | before), default=0.0)
    message = with_effect(f"the target moves by up to {1e6 * shift_m:.1f} um", detail)
    try:
        return with_effect(message, loop.change({key: value}, command, origin))
    except UnconfirmedError as error:
        raise UnconfirmedError(f"{error}; {message}") from None
