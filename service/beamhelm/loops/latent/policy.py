"""The latent loop's policy: readings in, an estimate of the beam out. It moves nothing.

Each new reading is measured directly. If there is a model, the readings are then sorted into
pulses, and the model is fitted to each.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from beamhelm.core.beam import Shapes
from beamhelm.core.checkpointed import decode, encode
from beamhelm.core.proposal import Estimate, InstrumentState, Picture, Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.imager import FrameSource
from beamhelm.loops.latent.instruments import Instrument
from beamhelm.loops.latent.intake import Intake, News
from beamhelm.loops.latent.measured import DirectMeasurements
from beamhelm.loops.latent.observations import IncomingImage
from beamhelm.loops.latent.pulses import PulseMatcher
from beamhelm.loops.latent.tracking import ModelTracking

_PULSE_ID_HORIZON = 1e4


class LatentPolicy:
    def __init__(
        self, config: LatentLoop, instruments: Sequence[Instrument], tracking: ModelTracking | None
    ) -> None:
        self._config, self.instruments, self.tracking = config, instruments, tracking
        self._intake = Intake(instruments, config)
        self._direct = DirectMeasurements(instruments, config.stale_after_s)
        self.specs = (tracking.specs if tracking else {}) | self._direct.specs
        by_id = "pulse_id" in instruments[0].sensors
        keys = (0.0, _PULSE_ID_HORIZON) if by_id else (config.pulse_tolerance_s, math.inf)
        self._matcher = PulseMatcher(*keys, config.pulse_wait_s, config.stale_after_s)
        self._all_refused = False
        """Every reading of the latest pulse was refused."""
        self._cameras = {one.name for one in instruments if isinstance(one, FrameSource)}
        self._pulsed = {one.name for one in instruments if one.pulsed}
        self._incoming: tuple[float, Shapes] | None = None
        """The latest image of the incoming beam, and when it arrived."""
        self._started_s: float | None = None

    def propose(self, readings: Readings) -> Proposal:
        time_s, intake = readings.time_s, self._intake
        if readings.resumed:
            intake.restart()
            self._matcher.restart()
        if self._started_s is None:
            self._started_s = time_s
        news = intake.take(readings)
        summaries = dict.fromkeys(readings.waveforms.keys() & self._cameras, b"")
        counts = {"pulses": 0, "refused": news.refused, "unmatched": news.unmatched, "measured": 0}
        for name, (reading, stamp_s) in news.readings.items():
            self._direct.add(name, reading, stamp_s, time_s)
            counts["measured"] += bool(reading.measured) + sum(bool(m) for _, m in reading.earlier)
            if isinstance(reading.observation, IncomingImage):
                self._incoming = time_s, reading.observation.image
            if reading.summary:
                summaries[name] = reading.summary
        if self.tracking:
            counts["pulses"], unmatched = self._fit(self.tracking, news, time_s)
            counts["unmatched"] += unmatched
        estimate, why = self._present(news.not_in_use, time_s)
        return Proposal(
            estimate=estimate,
            actor=self._config.tracker,
            why=why,
            rejected=intake.unmatched | intake.faults,
            counts=counts,
            summaries=summaries,
        )

    def pictures(self, place: str) -> Sequence[Picture]:
        return self.tracking.pictures(place) if self.tracking else self._direct.pictures()

    def _fit(self, tracking: ModelTracking, news: News, time_s: float) -> tuple[int, int]:
        """Returns how many pulses were fitted, and how many readings went unmatched."""
        in_use = self._pulsed - news.not_in_use.keys()
        release = self._matcher.match(news.arrivals, in_use, time_s)
        for name in release.late:
            self._intake.unmatched[name] = "its reading is older than a pulse already fitted"
        if self._incoming and not 0 <= time_s - self._incoming[0] <= self._config.stale_after_s:
            self._incoming = None
        for pulse in release.pulses:
            pulse.incoming = self._incoming[1] if self._incoming else None
            self._all_refused = not pulse.observations
            if pulse.observations:
                tracking.follow(pulse)
        return sum(bool(pulse.observations) for pulse in release.pulses), release.unmatched

    def _present(self, not_in_use: Mapping[str, str], time_s: float) -> tuple[Estimate | None, str]:
        """The latest estimate, marked if it no longer stands for the beam, and the reason."""
        states = self._direct.states({**self._intake.faults, **not_in_use}, time_s)
        limit_s = self._config.stale_after_s + self._config.pulse_wait_s
        estimate, why = self._fitted(time_s, limit_s) if self.tracking else _unmodelled(states)
        if estimate is None:
            why = self._why_idle(not_in_use)
            # A loop that never gets a reading must say so, but not in its first moments.
            if 0 <= time_s - (self._started_s or 0.0) <= limit_s:
                return None, why
            estimate = Estimate({}, 0.0, stale=True)
        if estimate.stale:
            why = f"stale: {self._why_idle(not_in_use)}"
        quantities = {**estimate.quantities, **self._direct.quantities()}
        return replace(estimate, quantities=quantities, instruments=states), why

    def _fitted(self, time_s: float, limit_s: float) -> tuple[Estimate | None, str]:
        tracking = self.tracking
        if not (tracking and (pulse := tracking.pulse) and (estimate := tracking.estimate())):
            return None, ""
        stale = self._all_refused or not 0 <= time_s - pulse.time_s <= limit_s
        names = ", ".join(seen.name for seen in pulse.observations)
        why = "; ".join(filter(None, [f"fitted to {names}", tracking.remark(time_s)]))
        return replace(estimate, stale=True) if stale else estimate, why

    def _why_idle(self, not_in_use: Mapping[str, str]) -> str:
        problems = {**not_in_use, **self._intake.unmatched, **self._intake.faults}
        listed = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
        if self._pulsed <= not_in_use.keys():
            return f"no diagnostic is in use ({listed})"
        return listed if problems.keys() - not_in_use.keys() else "waiting for a pulse"

    def save(self) -> State:
        return (self.tracking.save() if self.tracking else {}) | {
            "intake": self._intake.save(),
            "matcher": self._matcher.save(),
            "spoilt": self._all_refused,
            "started_s": self._started_s,
            "incoming": self._incoming and [self._incoming[0], encode(self._incoming[1])],
            "direct": self._direct.save(),
            "instruments": {one.name: one.save() for one in self.instruments},
        }

    def load(self, state: State) -> None:
        """Recordings of version 1 lack the last four keys."""
        if self.tracking:
            self.tracking.load(state)
        self._intake.load(state["intake"])
        self._matcher.load(state["matcher"])
        self._all_refused, self._started_s = state["spoilt"], state.get("started_s")
        kept = state.get("incoming")
        self._incoming = kept and (kept[0], decode(kept[1]))
        self._direct.load(state.get("direct", {}))
        for one in self.instruments:
            if kept := state.get("instruments", {}).get(one.name):
                one.load(kept)


def _unmodelled(states: Mapping[str, InstrumentState]) -> tuple[Estimate | None, str]:
    """With no model, the estimate is current while any instrument's measurement is."""
    stamps_s = [state.stamp_s for state in states.values() if state.stamp_s is not None]
    current = ", ".join(name for name, state in states.items() if not state.problem)
    estimate = Estimate({}, max(stamps_s), stale=not current) if stamps_s else None
    return estimate, f"measured by {current}"
