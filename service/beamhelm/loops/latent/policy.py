"""The latent loop's policy: readings in, an estimate of the beam out. It moves nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Estimate, Picture, Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.instruments import Instrument
from beamhelm.loops.latent.intake import Intake
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import View
from beamhelm.loops.latent.pictures import comparisons, projections
from beamhelm.loops.latent.pulses import Pulse, PulseMatcher
from beamhelm.loops.latent.quantities import Publisher
from beamhelm.loops.latent.trackers.auto import AutoTracker
from beamhelm.loops.latent.trackers.es import EsTracker
from beamhelm.loops.latent.trackers.tracker import Posterior, Tracker

_PULSE_ID_HORIZON = 1e4


def make_tracker(model: LatentModel, config: LatentLoop) -> Tracker:
    if config.tracker == "es":
        return EsTracker(model, config.es)
    return AutoTracker(model, config.drift_time_s, config.jitter)


class LatentPolicy:
    def __init__(
        self, model: LatentModel, config: LatentLoop, instruments: Sequence[Instrument]
    ) -> None:
        self._model, self._config = model, config
        self.tracker = make_tracker(model, config)
        self.publisher = Publisher(model)
        self._intake = Intake(instruments, config)
        by_id = instruments[0].config.pulse_id_pv is not None
        keys = (0.0, _PULSE_ID_HORIZON) if by_id else (config.pulse_tolerance_s, math.inf)
        self._matcher = PulseMatcher(*keys, config.pulse_wait_s, config.stale_after_s)
        self._fitted: tuple[Pulse, Posterior] | None = None
        self._estimate: Estimate | None = None
        self._spoilt = False
        self._frames: dict[str, tuple[View, Floats]] = {}

    def propose(self, readings: Readings) -> Proposal:
        time_s = readings.time_s
        if readings.resumed:
            self._intake.restart()
            self._matcher.restart()
        news = self._intake.take(readings)
        release = self._matcher.match(news.arrivals, news.in_use, time_s)
        late = dict.fromkeys(release.late, "its reading is older than a pulse already fitted")
        self._intake.faults |= late
        before = self._fitted
        for pulse in release.pulses:
            self._follow(pulse)
        if self._fitted is not before:
            self._publish()
        counts = {
            "pulses": sum(bool(pulse.observations) for pulse in release.pulses),
            "refused": news.refused,
            "unmatched": news.unmatched + release.unmatched,
        }
        estimate, why = self._present(time_s, bool(news.in_use))
        faults = dict(self._intake.faults)
        return Proposal(
            estimate=estimate, actor=self._config.tracker, why=why, rejected=faults, counts=counts
        )

    def pictures(self, place: str) -> Sequence[Picture]:
        if self._fitted is None:
            return []
        if not place:
            return comparisons(self._model, self._frames.values())
        index = self._model.beamline.place_names.index(place)
        return projections(self._model, self._fitted[1].latent, index)

    def _follow(self, pulse: Pulse) -> None:
        observations = pulse.observations
        self._spoilt = not observations
        if observations:
            belief = self.tracker.follow(observations, pulse.time_s)
            self._fitted = pulse, belief
            views = (seen for seen in observations if isinstance(seen, View))
            self._frames |= {view.name: (view, belief.latent) for view in views}

    def _publish(self) -> None:
        self._estimate = None
        if self._fitted:
            pulse, belief = self._fitted
            quantities = self.publisher.quantities(belief, pulse.observations)
            self._estimate = Estimate(quantities, pulse.stamp_s, alarm=belief.alarm)

    def _present(self, time_s: float, any_in_use: bool) -> tuple[Estimate | None, str]:
        """The latest estimate, marked if it no longer stands for the beam, and the reason."""
        faults = "; ".join(f"{name}: {fault}" for name, fault in self._intake.faults.items())
        idle = faults or ("waiting for a pulse" if any_in_use else "no diagnostic is in use")
        if self._fitted is None or self._estimate is None:
            return None, idle
        pulse, _ = self._fitted
        limit_s = self._config.stale_after_s + self._config.pulse_wait_s
        if self._spoilt or not 0 <= time_s - pulse.time_s <= limit_s:
            return replace(self._estimate, stale=True), f"stale: {idle}"
        return self._estimate, f"fitted to {', '.join(seen.name for seen in pulse.observations)}"

    def save(self) -> State:
        state = {"tracker": self.tracker.save(), "spoilt": self._spoilt, "fitted": None}
        if self._fitted:
            pulse, belief = self._fitted
            state["fitted"] = {"pulse": pulse.save(), "belief": belief.save()}
        return state | {"intake": self._intake.save(), "matcher": self._matcher.save()}

    def load(self, state: State) -> None:
        self.tracker.load(state["tracker"])
        self._intake.load(state["intake"])
        self._matcher.load(state["matcher"])
        self._spoilt, fitted = state["spoilt"], state["fitted"]
        self._fitted = fitted and (Pulse.load(fitted["pulse"]), Posterior.load(fitted["belief"]))
        self._frames = {}
        self._publish()
