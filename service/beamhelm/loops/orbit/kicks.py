"""The handlers that reduce the correctors' kicks, and that find a stray kick."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.core.commands import Reply
from beamhelm.core.errors import RefusedError
from beamhelm.core.status import Outcome
from beamhelm.core.wiring import Signal, Wiring
from beamhelm.engine import moves
from beamhelm.engine.loop import Loop
from beamhelm.engine.names import by_name
from beamhelm.loops.orbit.commands import LocateKick, ReduceKicks
from beamhelm.loops.orbit.kick_search import MIN_BPMS, Kick, find_kick
from beamhelm.loops.orbit.reduction import Reduction
from beamhelm.loops.orbit.rf import rf_mask
from beamhelm.loops.orbit.targets import require_matrix, require_twiss, trusted_orbit
from beamhelm.loops.orbit.twiss import PLANES, Twiss


def reduce_kicks(loop: Loop, command: ReduceKicks, origin: str) -> str:
    wiring, guard, matrix = loop.parts.wiring, loop.guard, require_matrix(loop)
    if guard.fast and guard.fast.running:
        # It would hold the old orbit with its own kicks, against the target that follows the new.
        raise RefusedError("the fast feedback would fight this; stop it while kicks are reduced")
    loop.check_arming(Reduction.task)
    free = guard.actuators_on & ~rf_mask(wiring)
    if command.correctors:
        named = by_name(dict.fromkeys(command.correctors), wiring.actuators, "corrector")
        free &= [one.name in named for one in wiring.actuators]
    if not free.any():
        raise RefusedError("every corrector that is named is masked")
    believed = np.isfinite(trusted_orbit(loop)) & (loop.overrides.weights > 0)
    bpm_planes = _planes(wiring.sensors, believed)
    free &= np.isin(_planes(wiring.actuators, free), bpm_planes)
    if not free.any():
        raise RefusedError("no BPM is in use in the plane of these correctors")
    planes = bpm_planes, _planes(wiring.actuators, free)
    start = np.nan_to_num(guard.supplies.expected)
    reduction = Reduction(matrix, planes, start, command)
    move = reduction.plan()
    before, after = (1e6 * reduction.strength(kicks) for kicks in (start, start + move))
    message = f"the kicks should go from {before:.1f} to {after:.1f} urad rms; " + moves.describe(
        guard, move
    )
    moves.confirm(command, message, moves.is_large(guard, move))
    loop.save_setpoints()
    loop.start(reduction, Outcome(ok=True, message="the reduction has ended"))
    return message


def _planes(devices: Sequence[Signal], used: Mask) -> Ints:
    return np.where(used, [PLANES.index(one.plane) for one in devices], -1)


def locate_kick(twiss: Twiss | None, loop: Loop, command: LocateKick, origin: str) -> Reply:
    twiss, wiring = require_twiss(twiss), loop.parts.wiring
    orbit_m = trusted_orbit(loop) - (loop.guard.fast.effect if loop.guard.fast else 0.0)
    if command.orbit_m:
        orbit_m -= _in_order(command.orbit_m, wiring.sensors)
        # What the correctors have done since then hides the kick, so it is taken out again.
        moved = loop.guard.supplies.expected - _in_order(command.setpoints, wiring.actuators)
        orbit_m -= require_matrix(loop) @ np.nan_to_num(moved)
    elif loop.mode == "closed":
        raise RefusedError("a closed loop has corrected the kick; give a time before it, --since")
    else:
        orbit_m -= loop.overrides.target
    if not (kicks := _best_kicks(twiss, wiring, orbit_m)):
        raise RefusedError(f"no plane has {MIN_BPMS} BPMs that can be compared")
    return Reply(message="; ".join(map(str, kicks)), data={one.plane: asdict(one) for one in kicks})


def describe_kicks(twiss: Twiss, wiring: Wiring, orbit_m: Floats) -> list[str]:
    """The likeliest kicks as text, for a trip's report. A plane that hardly moved is left out."""
    kicks = _best_kicks(twiss, wiring, orbit_m)
    return [f"{kick}." for kick in kicks if kick.orbit_m > 0.2 * kicks[0].orbit_m]


def _best_kicks(twiss: Twiss, wiring: Wiring, orbit_m: Floats) -> list[Kick]:
    """The best kick of each plane, the larger orbit first."""
    planes, kicks = _planes(wiring.sensors, np.isfinite(orbit_m)), []
    for axis, plane in enumerate(PLANES):
        if len(rows := np.flatnonzero(planes == axis)) >= MIN_BPMS:
            bpms = twiss.at(twiss.rows_of([wiring.sensors[row] for row in rows]), axis)
            kicks.append(find_kick(twiss, bpms, orbit_m[rows], plane))
    return sorted(kicks, key=lambda kick: -kick.orbit_m)


def _in_order(values: Mapping[str, float], devices: Sequence[Signal]) -> Floats:
    return np.array([values.get(one.name, np.nan) for one in devices])
