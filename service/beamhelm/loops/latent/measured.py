"""Keeps what each instrument last measured directly, and says whether it still holds."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from beamhelm.core.beam import E, Z
from beamhelm.core.checkpointed import decode, encode
from beamhelm.core.proposal import InstrumentState, Picture, Quantity, QuantitySpec
from beamhelm.core.protocols import State
from beamhelm.loops.latent import direct
from beamhelm.loops.latent.instruments import Instrument, Reading
from beamhelm.loops.latent.observations import View
from beamhelm.loops.latent.pictures import picture
from beamhelm.loops.latent.tcav import TcavCamera

RECENT_SHOTS = 256
_EVERY_SHOT = (
    *("bunch_length", "peak_current", "bunch_spacing"),
    *("energy", "energy_spread", "chirp"),
)


class _Latest(NamedTuple):
    stamp_s: float
    time_s: float
    quantities: direct.Quantities
    """The direct measurements, by their published keys."""


class DirectMeasurements:
    def __init__(self, instruments: Sequence[Instrument], stale_after_s: float) -> None:
        self._names = [one.name for one in instruments if one.specs]
        self._stale_after_s = stale_after_s
        self._latest: dict[str, _Latest] = {}
        self._views: dict[str, View] = {}
        self._shots: dict[str, tuple[list[str], deque[list[float]]]] = {}
        self.specs: dict[str, QuantitySpec] = {}
        for one in instruments:
            specs = dict(one.specs)
            if isinstance(one, TcavCamera) and one.config.every_shot:
                keys = [key for key in _EVERY_SHOT if key in specs]
                self._shots[one.name] = keys, deque(maxlen=RECENT_SHOTS)
                specs["shots:time"] = QuantitySpec("s", RECENT_SHOTS, "Unix time of recent shots")
                for key in keys:
                    words = f"Recent shots' {key.replace('_', ' ')}"
                    specs[f"shots:{key}"] = QuantitySpec(specs[key].unit, RECENT_SHOTS, words)
            self.specs |= {f"{one.name}:measured:{key}": spec for key, spec in specs.items()}

    def add(self, name: str, reading: Reading, stamp_s: float, time_s: float) -> None:
        found = reading.measured
        if name in self._shots:
            keys, recent = self._shots[name]
            for shot_s, shot in (*reading.earlier, (stamp_s, found)):
                if shot:
                    values = (float(shot[key].value) if key in shot else 0.0 for key in keys)
                    recent.append([shot_s, *values])
            if found:
                rows = np.zeros((RECENT_SHOTS, 1 + len(keys)))
                rows[-len(recent) :] = recent
                columns = zip(("time", *keys), rows.T, strict=True)
                found = found | {f"shots:{key}": direct.exact(column) for key, column in columns}
        if found and isinstance(reading.observation, View):
            published = {f"{name}:measured:{key}": one for key, one in found.items()}
            self._latest[name] = _Latest(stamp_s, time_s, published)
            self._views[name] = reading.observation

    def quantities(self) -> direct.Quantities:
        return {k: one for latest in self._latest.values() for k, one in latest.quantities.items()}

    def states(self, problems: Mapping[str, str], time_s: float) -> dict[str, InstrumentState]:
        states = {}
        for name in self._names:
            problem = problems.get(name, "")
            if latest := self._latest.get(name):
                age_s = time_s - latest.time_s
                if not 0 <= age_s <= self._stale_after_s:
                    problem = problem or f"nothing new for {self._stale_after_s:g} s"
                states[name] = InstrumentState(latest.stamp_s, age_s, problem)
            else:
                states[name] = InstrumentState(None, None, problem or "nothing has arrived yet")
        return states

    def pictures(self) -> list[Picture]:
        return [
            picture(
                f"{name} measured",
                view.shape,
                (Z, E),
                np.array([0.0, view.energy_ev]),
                np.array([view.z.rms, view.energy.rms]),
            )
            for name, view in self._views.items()
            if view.z and view.energy
        ]

    def save(self) -> State:
        return {
            name: [stamp_s, time_s, {key: _saved(one) for key, one in found.items()}]
            for name, (stamp_s, time_s, found) in self._latest.items()
        }

    def load(self, state: State) -> None:
        self._views, self._latest = {}, {}
        for name, (stamp_s, time_s, kept) in state.items():
            found = {key: _loaded(parts) for key, parts in kept.items()}
            self._latest[name] = _Latest(stamp_s, time_s, found)


def _saved(quantity: Quantity) -> list[State]:
    return [encode(part) for part in (quantity.value, quantity.low, quantity.high)]


def _loaded(parts: list[State]) -> Quantity:
    value, low, high = map(decode, parts)
    return Quantity(value, low, high, "measured")
