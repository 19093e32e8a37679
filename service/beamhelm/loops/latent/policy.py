"""The latent loop's policy: readings in, an estimate of the beam out. It moves nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace

from beamhelm.core.proposal import Estimate, Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.instruments import Instrument
from beamhelm.loops.latent.intake import Intake
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.pulses import PulseMatcher
from beamhelm.loops.latent.tracking import ModelTracking

_PULSE_ID_HORIZON = 1e4


class LatentPolicy:
    def __init__(
        self, model: LatentModel, config: LatentLoop, instruments: Sequence[Instrument]
    ) -> None:
        self._config = config
        self.tracking = ModelTracking(model, config)
        self._intake = Intake(instruments, config)
        by_id = instruments[0].config.pulse_id_pv is not None
        keys = (0.0, _PULSE_ID_HORIZON) if by_id else (config.pulse_tolerance_s, math.inf)
        self._matcher = PulseMatcher(*keys, config.pulse_wait_s, config.stale_after_s)
        self._spoilt = False

    def propose(self, readings: Readings) -> Proposal:
        time_s = readings.time_s
        if readings.resumed:
            self._intake.restart()
            self._matcher.restart()
        news = self._intake.take(readings)
        release = self._matcher.match(news.arrivals, news.in_use, time_s)
        late = dict.fromkeys(release.late, "its reading is older than a pulse already fitted")
        self._intake.faults |= late
        for pulse in release.pulses:
            self._spoilt = not pulse.observations
            if pulse.observations:
                self.tracking.follow(pulse)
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

    def _present(self, time_s: float, any_in_use: bool) -> tuple[Estimate | None, str]:
        """The latest estimate, marked if it no longer stands for the beam, and the reason."""
        faults = "; ".join(f"{name}: {fault}" for name, fault in self._intake.faults.items())
        idle = faults or ("waiting for a pulse" if any_in_use else "no diagnostic is in use")
        pulse, estimate = self.tracking.pulse, self.tracking.estimate()
        if pulse is None or estimate is None:
            return None, idle
        limit_s = self._config.stale_after_s + self._config.pulse_wait_s
        if self._spoilt or not 0 <= time_s - pulse.time_s <= limit_s:
            return replace(estimate, stale=True), f"stale: {idle}"
        return estimate, f"fitted to {', '.join(seen.name for seen in pulse.observations)}"

    def save(self) -> State:
        own = {"intake": self._intake.save(), "matcher": self._matcher.save()}
        return self.tracking.save() | own | {"spoilt": self._spoilt}

    def load(self, state: State) -> None:
        self.tracking.load(state)
        self._intake.load(state["intake"])
        self._matcher.load(state["matcher"])
        self._spoilt = state["spoilt"]
