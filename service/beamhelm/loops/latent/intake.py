"""Finds what is new in a tick's readings, and refuses what cannot be placed in time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from beamhelm.core.camera import BadFrame
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.instruments import Instrument
from beamhelm.loops.latent.pulses import Arrival

Values = dict[str, float]
# An IOC's clock may run this much slower than ours without its readings counting as late.
_CLOCK_DRIFT = 1e-3


@dataclass(slots=True)
class News:
    arrivals: list[Arrival] = field(default_factory=list)
    in_use: set[str] = field(default_factory=set)
    """The diagnostics whose screens are in and whose TCAVs are on."""
    refused: int = 0
    unmatched: int = 0


class Intake:
    """Sensors are in the order of the instruments, and of each one's `sensors`."""

    def __init__(self, instruments: Sequence[Instrument], config: LatentLoop) -> None:
        self._instruments = instruments
        self._tolerance_s, self._quiet_s = config.pulse_tolerance_s, config.stale_after_s
        self._latest_s = config.stale_after_s + config.period_s
        self.faults: dict[str, str] = {}
        """Why each diagnostic's latest reading was left out."""
        self._stamps_s: dict[str, float] = {}
        self._heard_s: dict[str, float] = {}
        self._settings: dict[str, dict[str, float]] = {}
        self._changes: dict[str, list[float]] = {}
        self._least_lags_s: dict[str, float] = {}

    def restart(self) -> None:
        self.faults, self._heard_s, self._settings = {}, {}, {}
        self._changes, self._least_lags_s = {}, {}

    def take(self, readings: Readings) -> News:
        """The guard has already left out any reading whose timestamp was not seen to advance."""
        news = News()
        values = iter(np.where(readings.weights > 0, readings.sensors, np.nan).tolist())
        stamps = iter(readings.stamps_s.tolist())
        for instrument in self._instruments:
            name = instrument.name
            read = {key: next(values) for key in instrument.sensors}
            stamps_s = {key: next(stamps) for key in instrument.sensors}
            changed_s = self._last_change_s(name, read, stamps_s, readings.time_s)
            stamp_s = self._new_stamp(name, readings, read, stamps_s)
            if not self._in_use(instrument, read, readings.time_s):
                continue
            news.in_use.add(name)
            if stamp_s is None:
                if readings.time_s - self._heard_s[name] > self._quiet_s:
                    self.faults[name] = f"nothing new for {self._quiet_s:g} s"
                continue
            self._heard_s[name] = readings.time_s
            # Readings that are matched by timestamp share one clock.
            late_s = self._lateness_s(name if "pulse_id" in read else "", stamp_s, readings.time_s)
            if late_s > self._latest_s:
                self.faults[name] = f"its reading is {late_s:.1f} s old, or its clock was set back"
                news.refused += 1
            elif changed_s > stamp_s + self._tolerance_s:
                self.faults[name] = "its settings changed after the reading was taken"
                news.refused += 1
            elif "pulse_id" in read and not self._has_id(read, stamps_s, stamp_s):
                self.faults[name] = "its pulse ID was not posted with the reading"
                news.unmatched += 1
            else:
                self._observe(instrument, readings, read, stamp_s, news)
        return news

    def _observe(
        self, instrument: Instrument, readings: Readings, read: Values, stamp_s: float, news: News
    ) -> None:
        name, key = instrument.name, read.get("pulse_id", stamp_s)
        data = readings.waveforms[name].data if instrument.waveform else np.zeros(0)
        seen = instrument.observe(data, instrument.constants | read)
        if isinstance(seen, BadFrame):
            self.faults[name] = str(seen)
            news.refused += 1
            news.arrivals.append(Arrival(name, key, stamp_s, None))
        else:
            self.faults.pop(name, None)
            news.arrivals.append(Arrival(name, key, stamp_s, seen))

    def _new_stamp(
        self, name: str, readings: Readings, read: Values, stamps_s: Values
    ) -> float | None:
        if name in readings.waveforms:
            return readings.waveforms[name].stamp_s
        if math.isnan(read.get("value", math.nan)) or self._stamps_s.get(name) == stamps_s["value"]:
            return None
        self._stamps_s[name] = stamps_s["value"]
        return stamps_s["value"]

    def _in_use(self, instrument: Instrument, read: Values, time_s: float) -> bool:
        name = instrument.name
        off = [key for key, switch in instrument.switches.items() if read[key] != switch.equals]
        if not off:
            self._heard_s.setdefault(name, time_s)
            return True
        self._heard_s.pop(name, None)
        self.faults.pop(name, None)
        for key in off:
            if math.isnan(read[key]):
                self.faults[name] = f"{instrument.switches[key].pv} has no value"
        return False

    def _last_change_s(self, name: str, read: Values, stamps_s: Values, time_s: float) -> float:
        """When a switch or a calibration changed, while frames from before may be on their way."""
        now = {k: v for k, v in read.items() if k not in ("value", "pulse_id") and math.isfinite(v)}
        before, self._settings[name] = self._settings.get(name, now), now
        if changes := [stamps_s[key] for key, value in now.items() if before.get(key) != value]:
            self._changes[name] = [max(changes), time_s]
        changed_s, noticed_s = self._changes.get(name, (-math.inf, time_s))
        return changed_s if time_s - noticed_s <= self._latest_s else -math.inf

    def _lateness_s(self, clock: str, stamp_s: float, time_s: float) -> float:
        """How much longer this reading took to arrive than the promptest from the same clock."""
        lag_s = time_s * (1 - _CLOCK_DRIFT) - stamp_s
        self._least_lags_s[clock] = min(self._least_lags_s.get(clock, lag_s), lag_s)
        return lag_s - self._least_lags_s[clock]

    def _has_id(self, read: Values, stamps_s: Values, stamp_s: float) -> bool:
        together = abs(stamps_s["pulse_id"] - stamp_s) <= self._tolerance_s
        return together and math.isfinite(read["pulse_id"])

    def save(self) -> State:
        return {
            "faults": dict(self.faults),
            "stamps_s": dict(self._stamps_s),
            "heard_s": dict(self._heard_s),
            "settings": dict(self._settings),
            "changes": dict(self._changes),
            "least_lags_s": dict(self._least_lags_s),
        }

    def load(self, state: State) -> None:
        self.faults, self._settings = dict(state["faults"]), dict(state["settings"])
        self._stamps_s, self._heard_s = dict(state["stamps_s"]), dict(state["heard_s"])
        self._changes, self._least_lags_s = dict(state["changes"]), dict(state["least_lags_s"])
