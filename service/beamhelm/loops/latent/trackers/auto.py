"""The `auto` tracker: a fit with derivatives, which knows what it cannot see."""

import math
from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.protocols import State
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import Observation
from beamhelm.loops.latent.trackers.evidence import Evidence
from beamhelm.loops.latent.trackers.fit import Fit, descend, hold_unseen
from beamhelm.loops.latent.trackers.information import Information
from beamhelm.loops.latent.trackers.tracker import Posterior

ALARM_MISFIT = 6.0
"""A pulse is not explained if a diagnostic's mean square residual is above this."""
# What chance may add to a sum of squares. A single number must then be 5σ out.
_CHANCE = 19.0
ALARM_REACH = 1.25
"""Nor is one whose latent lies this many times further out than any training beam's."""
_GOOD_MISFIT = 2.0
_RESTARTS = 3


class AutoTracker:
    """Fits each pulse afresh, helped by what the diagnostics that it lacks last said.

    Each diagnostic is checkpointed once. Filtering over many pulses would average away errors that
    do not change between them, the model's and the calibration's, and claim too much.
    """

    def __init__(self, model: LatentModel, drift_time_s: float, jitter: float) -> None:
        self._model, self._drift_time_s, self._jitter = model, drift_time_s, jitter
        self._furthest = np.linalg.norm(model.examples, axis=1).max()
        self._latent: Floats | None = None
        self._memory: dict[str, tuple[float, Information]] = {}
        self._alarms: dict[str, tuple[float, str]] = {}

    def follow(self, pulse: Sequence[Observation], time_s: float) -> Posterior:
        names = [observation.name for observation in pulse]
        for name in names:
            self._memory.pop(name, None)
            self._alarms.pop(name, None)
        evidence, known = Evidence(self._model, pulse), self._recall(time_s)
        fit, root = hold_unseen(evidence, known, self._best_fit(evidence, known))
        self._latent = fit.latent
        if alarm := self._judge(fit, evidence, names):
            self._memory.clear()
            self._alarms |= dict.fromkeys(names, (time_s, alarm))
        else:
            for name, span in zip(names, evidence.spans, strict=True):
                self._memory[name] = (time_s, fit.knowledge(span))
        return Posterior(fit.latent, root, fit.doubt, alarm or self._standing_alarm(time_s))

    def _best_fit(self, evidence: Evidence, known: Information) -> Fit:
        fits = []
        if self._latent is not None:
            fits.append(descend(evidence, known, self._latent))
        if not fits or fits[0].misfit > _GOOD_MISFIT:
            for start in self._model.examples[evidence.nearest(_RESTARTS)]:
                fits.append(descend(evidence, known, start))
                # Two starts that end alike have found all that there is to find.
                agreed = any(abs(fit.cost - fits[-1].cost) < fit.doubt for fit in fits[:-1])
                if agreed or fits[-1].misfit <= _GOOD_MISFIT:
                    break
        return min(fits, key=lambda fit: fit.cost)

    def _recall(self, time_s: float) -> Information:
        """All that is checkpointed, each part faded from its own time to this one."""
        known, last_s = Information.none(self._model.size), None
        for then_s, knowledge in sorted(self._memory.values(), key=lambda entry: entry[0]):
            if last_s is not None and then_s > last_s:
                known = known.faded(self._correlation(then_s - last_s))
            known, last_s = known + knowledge, then_s
        return known if last_s is None else known.faded(self._correlation(time_s - last_s))

    def _correlation(self, elapsed_s: float) -> float:
        # The monotonic clock starts anew with the host, and then the age is unknown.
        drift = math.exp(-elapsed_s / self._drift_time_s) if elapsed_s >= 0 else 0.0
        return (1 - self._jitter**2 / 2) * drift

    def _judge(self, fit: Fit, evidence: Evidence, names: list[str]) -> str:
        # Each is judged alone, or three frames that fit would hide a toroid that does not.
        squares = [fit.residual[span] ** 2 for span in evidence.spans]
        excesses = [(one.sum() - _CHANCE) / len(one) for one in squares]
        worst = int(np.argmax(excesses))
        if excesses[worst] > ALARM_MISFIT:
            return (
                f"the model cannot explain this beam: it misses {names[worst]} by "
                f"{math.sqrt(squares[worst].mean()):.1f} times the expected error"
            )
        if np.linalg.norm(fit.latent) > ALARM_REACH * self._furthest:
            return "this beam lies outside the range that the model was trained on"
        return ""

    def _standing_alarm(self, time_s: float) -> str:
        """Spectra that fit do not clear what a frame has shown, until that frame is outdated."""
        recent = (
            why for then_s, why in self._alarms.values() if time_s - then_s < self._drift_time_s
        )
        return next(recent, "")

    def save(self) -> State:
        return {
            "latent": None if self._latent is None else self._latent.tolist(),
            "memory": [
                [name, then_s, known.precision.tolist(), known.pull.tolist()]
                for name, (then_s, known) in self._memory.items()
            ],
            "alarms": [[name, *alarm] for name, alarm in self._alarms.items()],
        }

    def load(self, state: State) -> None:
        self._latent = None if state["latent"] is None else np.array(state["latent"])
        self._memory = {
            name: (then_s, Information(np.array(precision), np.array(pull)))
            for name, then_s, precision, pull in state["memory"]
        }
        self._alarms = {name: (then_s, why) for name, then_s, why in state["alarms"]}
