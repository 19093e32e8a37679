"""Finds what is new in a tick's readings, and refuses what cannot be placed in time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from beamhelm.core.camera import BadFrame
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings, Waveform
from beamhelm.loops.latent.clocks import Clocks
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.instruments import Instrument, Reading, Values
from beamhelm.loops.latent.observations import IncomingImage
from beamhelm.loops.latent.pulses import Arrival

_SWITCHED_OFF = {"screen_in": "screen out", "tcav_on": "TCAV off"}


@dataclass(slots=True)
class News:
    readings: dict[str, tuple[Reading, float]] = field(default_factory=dict)
    """The new readings, each with its timestamp."""
    arrivals: list[Arrival] = field(default_factory=list)
    """The readings that can be matched to a pulse."""
    not_in_use: dict[str, str] = field(default_factory=dict)
    """The diagnostics whose screen is out or whose TCAV is off, and which it is."""
    refused: int = 0
    unmatched: int = 0


class _Due(NamedTuple):
    """New data that is to be read, with its instrument's PVs and their timestamps."""

    instrument: Instrument
    waveform: Waveform
    read: Values
    stamps_s: Values

    @property
    def values(self) -> Values:
        calibrated_s = self.stamps_s.get("streak", self.stamps_s.get("um_per_deg", math.nan))
        return {**self.instrument.constants, **self.read, "streak_stamp_s": calibrated_s}


def sensor_values(
    instruments: Sequence[Instrument], readings: Readings
) -> list[tuple[Values, Values]]:
    """Each instrument's PVs and their timestamps, by key. The wiring lists them in this order."""
    values = iter(np.where(readings.weights > 0, readings.sensors, np.nan).tolist())
    stamps = iter(readings.stamps_s.tolist())
    # Each `zip` ends with the keys, and leaves the rest for the next instrument.
    return [
        (dict(zip(one.sensors, values, strict=False)), dict(zip(one.sensors, stamps, strict=False)))
        for one in instruments
    ]


class Intake:
    def __init__(self, instruments: Sequence[Instrument], config: LatentLoop) -> None:
        self._instruments = instruments
        self._tolerance_s, self._quiet_s = config.pulse_tolerance_s, config.stale_after_s
        self._latest_s = config.stale_after_s + config.period_s
        self._stamps_s: dict[str, float] = {}
        self.restart()

    def restart(self) -> None:
        self.faults: dict[str, str] = {}
        """Why each diagnostic's latest reading was left out."""
        self.unmatched: dict[str, str] = {}
        """Why a good reading was measured, but not given to the model."""
        self._heard_s: dict[str, float] = {}
        self._settings: dict[str, dict[str, float]] = {}
        self._changes: dict[str, list[float]] = {}
        self._clocks = Clocks(self._latest_s)

    def take(self, readings: Readings) -> News:
        """Reads each instrument. The guard has already left out any reading with a stale
        timestamp."""
        news = News()
        # All frames are cleaned before any is measured: their pixels empty the processor's caches.
        begun = [
            (one, one.instrument.begin_reading(one.waveform, one.values))
            for one in self._due(readings, news)
        ]
        for one, finish in begun:
            self._file(one, finish(), news)
        return news

    def _due(self, readings: Readings, news: News) -> list[_Due]:
        due, time_s = [], readings.time_s
        every = sensor_values(self._instruments, readings)
        for instrument, (read, stamps_s) in zip(self._instruments, every, strict=True):
            name = instrument.name
            changed_s = self._last_change_s(instrument, read, stamps_s, time_s) - self._tolerance_s
            waveform = readings.waveforms.get(name) or self._new_number(name, read, stamps_s)
            if off := self._switched_off(instrument, read):
                news.not_in_use[name] = off
                continue
            if waveform is None:
                if time_s - self._heard_s.setdefault(name, time_s) > self._quiet_s:
                    self.faults[name] = f"nothing new for {self._quiet_s:g} s"
                continue
            self._heard_s[name] = time_s
            # Readings that are matched by timestamp share one clock.
            shared = instrument.pulsed and "pulse_id" not in read
            late_s = self._clocks.lateness_s(name, "" if shared else name, waveform.stamp_s, time_s)
            if late_s > self._latest_s:
                self.faults[name] = f"its reading is {late_s:.1f} s old, or its clock was set back"
                news.refused += 1
            elif changed_s > waveform.stamp_s:
                self.faults[name] = "its settings changed after the reading was taken"
                news.refused += 1
            else:
                if any(one.stamp_s < changed_s for one in waveform.earlier):
                    since = tuple(one for one in waveform.earlier if one.stamp_s >= changed_s)
                    waveform = replace(waveform, earlier=since)
                due.append(_Due(instrument, waveform, read, stamps_s))
        return due

    def _file(self, due: _Due, reading: Reading, news: News) -> None:
        instrument, waveform, read, stamps_s = due
        name, stamp_s = instrument.name, waveform.stamp_s
        news.readings[name] = reading, stamp_s
        news.refused += sum(not measured for _, measured in reading.earlier)
        self.faults.pop(name, None)
        self.unmatched.pop(name, None)
        seen = reading.observation
        if isinstance(seen, BadFrame):
            self.faults[name] = str(seen)
            news.refused += 1
        if isinstance(seen, IncomingImage) or not instrument.pulsed:
            return
        key = read.get("pulse_id", stamp_s)
        if (
            math.isfinite(key)
            and abs(stamps_s.get("pulse_id", stamp_s) - stamp_s) <= self._tolerance_s
        ):
            usable = None if isinstance(seen, BadFrame) else seen
            news.arrivals.append(Arrival(name, key, stamp_s, usable))
        else:
            self.unmatched[name] = "its pulse ID was not posted with the reading"
            news.unmatched += 1

    def _new_number(self, name: str, read: Values, stamps_s: Values) -> Waveform | None:
        """A scalar measurement has only a timestamp to give, and only once."""
        if math.isnan(read.get("value", math.nan)) or self._stamps_s.get(name) == stamps_s["value"]:
            return None
        self._stamps_s[name] = stamps_s["value"]
        return Waveform(np.zeros(0), stamps_s["value"])

    def _switched_off(self, instrument: Instrument, read: Values) -> str:
        name, reasons = instrument.name, []
        off = [key for key, switch in instrument.switches.items() if read[key] != switch.equals]
        if off:
            for state in (self._heard_s, self.faults, self.unmatched):
                state.pop(name, None)
        for key in off:
            if math.isnan(read[key]):
                self.faults[name] = f"{instrument.switches[key].pv} has no value"
            reasons.append(self.faults[name] if math.isnan(read[key]) else _SWITCHED_OFF[key])
        return ", ".join(reasons)

    def _last_change_s(
        self, instrument: Instrument, read: Values, stamps_s: Values, time_s: float
    ) -> float:
        """When a switch or a calibration changed, while frames from before may be on their way."""
        name, tolerances = instrument.name, instrument.tolerances
        now = {k: v for k, v in read.items() if math.isfinite(v) and tolerances.get(k) != math.inf}
        before, self._settings[name] = self._settings.get(name, now), now
        if now != before and (
            changes := [
                stamps_s[key]
                for key, value in now.items()
                if abs(before.get(key, math.inf) - value) > tolerances.get(key, 0.0)
            ]
        ):
            self._changes[name] = [max(changes), time_s]
        changed_s, noticed_s = self._changes.get(name, (-math.inf, time_s))
        return changed_s if time_s - noticed_s <= self._latest_s else -math.inf

    def save(self) -> State:
        return {
            "faults": dict(self.faults),
            "unmatched": dict(self.unmatched),
            "stamps_s": dict(self._stamps_s),
            "heard_s": dict(self._heard_s),
            "settings": dict(self._settings),
            "changes": dict(self._changes),
            **self._clocks.save(),
        }

    def load(self, state: State) -> None:
        self.faults, self.unmatched = dict(state["faults"]), dict(state.get("unmatched", {}))
        self._stamps_s, self._heard_s = dict(state["stamps_s"]), dict(state["heard_s"])
        self._clocks.load(state)
        self._changes = dict(state["changes"])
        self._settings = dict(state["settings"])
