"""Sorts readings into pulses, so that only those of one pulse are ever fitted together."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import Self

from beamhelm.core.beam import Shapes
from beamhelm.core.protocols import State
from beamhelm.loops.latent.observations import Observation, load_observation, save_observation


@dataclass(frozen=True, slots=True)
class Arrival:
    """A reading that has not been seen before."""

    name: str
    key: float
    """Its pulse ID, or its timestamp."""
    stamp_s: float
    observation: Observation | None
    """None if it was refused; its pulse then need not wait for it."""


@dataclass(slots=True)
class Pulse:
    key: float
    stamp_s: float
    time_s: float
    """When its first reading arrived, on the local clock."""
    readings: dict[str, Observation | None] = field(default_factory=dict)
    incoming: Shapes | None = None
    """The latest image of the incoming beam, while the pulse is being fitted."""

    @property
    def observations(self) -> list[Observation]:
        """The pulse's observations in a fixed order, whichever arrived first."""
        return [seen for _, seen in sorted(self.readings.items()) if seen is not None]

    def save(self) -> State:
        readings = {name: seen and save_observation(seen) for name, seen in self.readings.items()}
        return {"when": [self.key, self.stamp_s, self.time_s], "readings": readings}

    @classmethod
    def load(cls, state: State) -> Self:
        key, stamp_s, time_s = state["when"]
        readings = {name: s and load_observation(s) for name, s in state["readings"].items()}
        return cls(key, stamp_s, time_s, readings)


@dataclass(frozen=True, slots=True)
class Release:
    pulses: list[Pulse]
    """The oldest first."""
    late: list[str]
    """Readings of a pulse older than one already fitted. They are dropped."""
    unmatched: int
    """The late readings, plus those of pulses that were fitted with some readings missing."""


class PulseMatcher:
    def __init__(self, tolerance: float, horizon: float, wait_s: float, forget_s: float) -> None:
        """Keys within `tolerance` match. One more than `horizon` behind has wrapped around."""
        self._tolerance, self._horizon = tolerance, horizon
        self._wait_s, self._forget_s = wait_s, forget_s
        self._waiting: list[Pulse] = []
        self._last: tuple[float, float] | None = None

    def restart(self) -> None:
        self._waiting, self._last = [], None

    def match(self, arrivals: Iterable[Arrival], expected: Set[str], time_s: float) -> Release:
        """Release the pulses that are complete or have waited long enough, and all before them."""
        late = [arrival.name for arrival in arrivals if not self._file(arrival, time_s)]
        self._waiting.sort(key=lambda pulse: pulse.key)
        due = [
            index + 1
            for index, pulse in enumerate(self._waiting)
            if expected <= pulse.readings.keys() or time_s - pulse.time_s >= self._wait_s
        ]
        count = max(due, default=0)
        pulses, self._waiting = self._waiting[:count], self._waiting[count:]
        if pulses:
            self._last = (pulses[-1].key, time_s)
        alone = sum(len(p.readings) for p in pulses if not expected <= p.readings.keys())
        return Release(pulses, late, len(late) + alone)

    def _file(self, arrival: Arrival, time_s: float) -> bool:
        # After a silence, an IOC whose clock was set back is believed again.
        if self._last and 0 <= time_s - self._last[1] < self._forget_s:
            behind = self._last[0] - arrival.key
            if -self._tolerance <= behind < self._horizon:
                return False
        same = (pulse for pulse in self._waiting if abs(pulse.key - arrival.key) <= self._tolerance)
        pulse = next(same, None)
        if pulse is None:
            self._waiting.append(pulse := Pulse(arrival.key, arrival.stamp_s, time_s))
        pulse.readings[arrival.name] = arrival.observation
        return True

    def save(self) -> State:
        waiting = [pulse.save() for pulse in self._waiting]
        return {"waiting": waiting, "last": self._last and list(self._last)}

    def load(self, state: State) -> None:
        self._waiting = [Pulse.load(pulse) for pulse in state["waiting"]]
        self._last = state["last"] and tuple(state["last"])
