"""What an orbit loop's recording shows: its state at one time, and each of its corrections."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import INVALID
from beamhelm.core.times import show_time
from beamhelm.core.wiring import Signal, Wiring
from beamhelm.engine.overrides import Overrides
from beamhelm.store.flight.record import Record
from beamhelm.store.flight.recording import Recording, Stretch
from beamhelm.studies.orbit.ensembles import STEPS

_DISTURBED = 1.5
"""How many times larger the first orbit must be than the last."""
_SETTLED, _SETTLED_STEPS = 0.01, 5
_MAX_MISSING = 0.1


class _State(NamedTuple):
    error: Floats
    kicks: Floats
    rms_m: float


class RecordedState(NamedTuple):
    wall_s: float
    orbit_m: dict[str, float]
    setpoints: dict[str, float]


def recorded_state(path: Path, since_s: float) -> RecordedState:
    """The first settled reading from this time on, without the BPMs that the loop left out."""
    for stretch in Recording(path, since_s).stretches():
        for record in stretch.records():
            if (proposal := record.proposal) or record.verdict == "idle":
                orbit_m, setpoints = (
                    _by_name(stretch, record, p) for p in ("sensors", "setpoints")
                )
                for name in (*record.detail["masked"], *(proposal.rejected if proposal else ())):
                    orbit_m.pop(name, None)
                return RecordedState(record.wall_s, orbit_m, setpoints)
    raise BeamhelmError(f"{path} holds no settled orbit since {show_time(since_s)}")


def _by_name(stretch: Stretch, record: Record, part: str) -> dict[str, float]:
    values = record.arrays["values"][stretch.rows[part]].tolist()
    return {name: x for name, x in zip(stretch.names[part], values, strict=True) if abs(x) < np.inf}


def recorded_corrections(path: Path, wiring: Wiring) -> Iterator[tuple[Floats, Floats]]:
    """Each run of steps from a disturbed orbit until it stops shrinking, as twelve states.

    Orbits are measured from their target, and kicks from the first ones.
    """
    run: list[_State] = []
    for state in _states(path, wiring):
        if run and (state is None or state.rms_m > _DISTURBED * run[-1].rms_m):
            run = []
        if state is None:
            continue
        run.append(state)
        recent = [one.rms_m for one in run[-_SETTLED_STEPS:]]
        if len(run) > STEPS and max(recent) - min(recent) < _SETTLED * state.rms_m:
            if run[0].rms_m > _DISTURBED * state.rms_m:
                chosen = [run[at] for at in np.linspace(0, len(run) - 1, STEPS + 1, dtype=int)]
                kicks = np.array([one.kicks for one in chosen])
                yield np.array([one.error for one in chosen]), kicks - kicks[0]
            run = [state]
        # A long quiet stretch is no correction, and must not fill the memory.
        elif len(run) > STEPS and run[0].rms_m < (1 + _SETTLED) * state.rms_m:
            del run[0]


def _states(path: Path, wiring: Wiring) -> Iterator[_State | None]:
    """The readings that a closed loop stepped on, and None wherever it was interrupted."""
    overrides = Overrides(wiring)
    planes = [np.flatnonzero([one.plane == plane for one in wiring.sensors]) for plane in "xy"]
    for stretch in Recording(path).stretches():
        sensors = _places(stretch, "sensors", wiring.sensors)
        setpoints = _places(stretch, "setpoints", wiring.actuators)
        overrides.load(stretch.state["loop"]["tuning"])
        for record in stretch.records():
            if record.mode != "closed" or record.verdict in ("held", "refused"):
                yield None
            elif record.sent and (proposal := record.proposal):
                values = record.arrays["values"]
                error = values[sensors] - overrides.target
                good = np.isfinite(error) & (record.arrays["severities"][sensors] < INVALID)
                good &= ~overrides.sensors_named([*record.detail["masked"], *proposal.rejected])
                good &= overrides.sensors_on
                if 1 - good.mean() > _MAX_MISSING:
                    yield None
                    continue
                # Every ring has a few dead BPMs, and the networks need a value for each.
                for rows in planes if not good.all() else ():
                    places, known = np.arange(len(rows)), good[rows]
                    error[rows] = np.interp(places, places[known], error[rows][known])
                rms_m = float(np.sqrt(np.mean(error**2)))
                yield _State(error, np.nan_to_num(values[setpoints]), rms_m)


def _places(stretch: Stretch, part: str, devices: Sequence[Signal]) -> list[int]:
    places = {name: at for at, name in enumerate(stretch.names[part], stretch.rows[part].start)}
    if absent := [one.name for one in devices if one.name not in places]:
        raise BeamhelmError(
            f"{stretch.segment} does not record {absent[0]}; give the --config that it ran with"
        )
    return [places[one.name] for one in devices]
