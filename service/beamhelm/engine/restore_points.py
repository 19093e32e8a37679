"""The setpoints that a loop can go back to."""

import math

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.protocols import State
from beamhelm.core.text import some
from beamhelm.core.tick import Tick
from beamhelm.engine.guard.guard import Guard

PROBATION_S = 60.0
"""Setpoints count as good once the loop has run on from them for this long with no suspect step."""


class RestorePoints:
    """`points` holds them by name, each with its time and its IOCs' hosts, and is replaced whole.

    `armed` is from the last arming, and `recent` from the last minutes of healthy running.
    `way_back` is where a measurement or a dither should have left the actuators.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.points: dict[str, State] = {}
        self._on_probation: State | None = None
        self._since_s = -math.inf
        self._left_out: set[str] = set()

    def hosts(self) -> list[str]:
        infos = (self._guard.channels.get(a.channel) for a in self._guard.wiring.actuators)
        return sorted({info.server.partition(":")[0] for info in infos if info})

    def _point(self, setpoints: Floats, wall_s: float) -> State:
        pairs = zip(self._guard.wiring.actuators, setpoints.tolist(), strict=True)
        known = {actuator.name: value for actuator, value in pairs if math.isfinite(value)}
        return {"wall_s": wall_s, "hosts": self.hosts(), "setpoints": known}

    def keep(self, name: str, setpoints: Floats, wall_s: float) -> None:
        if len(setpoints):
            self.points = self.points | {name: self._point(setpoints, wall_s)}

    def drop(self, name: str) -> None:
        if name in self.points:
            self.points = {key: point for key, point in self.points.items() if key != name}

    def goal(self, name: str) -> Floats:
        """NaN for an actuator that the point does not have."""
        setpoints = self.points[name]["setpoints"]
        return np.array([setpoints.get(a.name, np.nan) for a in self._guard.wiring.actuators])

    def away_from(self, goal: Floats) -> list[int]:
        """The actuators that are not known to be at these setpoints."""
        supplies = self._guard.supplies
        there = np.abs(goal - supplies.expected) <= supplies.rounding.allowed
        return [int(i) for i in np.flatnonzero(np.isfinite(goal) & ~there)]

    def observe(self, tick: Tick, in_procedure: bool) -> None:
        returning = "way_back" in self.points and not in_procedure
        if returning and not self.away_from(self.goal("way_back")):
            self.drop("way_back")
        if tick.mode != "closed" or self._guard.response_check.doubt:
            self._on_probation, self._since_s = None, -math.inf
        elif tick.readings and tick.proposal:
            # A sensor may have misled the loop for a while before it was rejected.
            if not tick.proposal.rejected.keys() <= self._left_out:
                self._on_probation, self._since_s = None, tick.snapshot.time_s
            self._left_out = set(tick.proposal.rejected)
            if tick.snapshot.time_s >= self._since_s + PROBATION_S:
                if self._on_probation:
                    self.points = self.points | {"recent": self._on_probation}
                self._on_probation = self._point(tick.readings.setpoints, tick.snapshot.wall_s)
                self._since_s = tick.snapshot.time_s

    def unreturned(self) -> str:
        """A warning that a kick or dither was left in. Returning, or arming again, ends it."""
        if "way_back" not in self.points:
            return ""
        goal, now = self.goal("way_back"), self._guard.supplies.expected
        actuators = self._guard.wiring.actuators
        strays = [
            f"{actuators[i].name} is at {actuators[i].show(now[i])}, "
            f"not {actuators[i].show(goal[i])}"
            for i in self.away_from(goal)
            if math.isfinite(now[i])
        ]
        if not strays:
            return ""
        return f"a kick or dither was left in, and `restore` takes it out: {some(strays)}"
