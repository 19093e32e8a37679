"""The `auto` tracker: a Bayesian fit with derivatives, which knows what it cannot see."""

import math
from collections.abc import Sequence
from dataclasses import replace

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.protocols import State, Stateful
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import Number, Readback, View
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.trackers.alarms import judge
from beamhelm.loops.latent.trackers.evidence import Evidence
from beamhelm.loops.latent.trackers.fit import GOOD_MISFIT, Fit, Problem, unlikely
from beamhelm.loops.latent.trackers.information import Information, Memory
from beamhelm.loops.latent.trackers.learner import Learner
from beamhelm.loops.latent.trackers.prior import InputReadbacks, Prior
from beamhelm.loops.latent.trackers.steps import StepFinder
from beamhelm.loops.latent.trackers.tracker import Posterior

_MOST_TILT_SIGMAS = 3.5
_SMOOTH_MISFIT = 0.5
_SMALL_SCALE_ERROR = 0.007
_CHARGE_ERROR = 0.02


class AutoTracker(Checkpointed):
    """Fits each pulse afresh, helped by what the diagnostics that it lacks last said.

    What was learned is used only for pulses without a frame, so it cannot bias a measurement.
    """

    checkpointed = ("_point", "_alarms", "_read")

    def __init__(self, model: LatentModel, config: LatentLoop) -> None:
        self._model, self._drift_time_s = model, config.drift_time_s
        self._readbacks = InputReadbacks(model, config)
        self._memory = Memory(model.size, config.drift_time_s, config.jitter)
        self.steps = StepFinder(model, self._memory.correlation)
        # With cameras alone there are no pulses to predict.
        learns = config.learning.enabled and bool(config.spectra or config.measurements)
        self.learner = Learner(model, config, self._readbacks) if learns else None
        self._wide = any(one.slow for one in model.inputs.inputs)
        """Only a model that was trained over slow inputs has errors that a good fit can narrow."""
        self._has_toroid = any(one.quantity == "charge" for one in config.measurements.values())
        self._point: Floats | None = None
        self._alarms: dict[str, tuple[float, str]] = {}
        """By diagnostic: when it raised an alarm, and why."""
        self._read: list[str] = []

    def follow(self, pulse: Pulse) -> Posterior:
        time_s, observations = pulse.time_s, pulse.observations
        prior = self._readbacks.prior(observations, time_s)
        seen = [one for one in observations if not isinstance(one, Readback)]
        if sorted(prior.readbacks) != self._read:
            # The point's elements now mean something else.
            self._read, self._point, self._memory.entries = sorted(prior.readbacks), None, {}
        for name in ["", *(one.name for one in seen)]:
            self._alarms.pop(name, None)
        learner = self.learner if prior.complete and not self._standing_alarm(time_s) else None
        if learner and learner.lessons.count and not learner.can_learn_from(seen):
            predicted = learner.predict(pulse, seen, prior)
            if predicted:
                return predicted
        fit, alarm = self._fit(seen, prior, time_s)
        posterior = fit.posterior(alarm or self._standing_alarm(time_s))
        if not posterior.alarm:
            self.steps.watch(fit, time_s)
            if learner and learner.can_learn_from(seen):
                learner.learn(pulse, seen, fit, posterior)
        if posterior.half_widths is None or not (self._wide and _well_calibrated(seen)):
            return posterior
        return replace(posterior, half_widths=posterior.half_widths * fit.narrowing)

    def _fit(self, seen: Sequence[View | Number], prior: Prior, time_s: float) -> tuple[Fit, str]:
        names = [one.name for one in seen]
        seen = [*seen, *self._charges(seen)]
        known = self._memory.recall(time_s, without=[one.name for one in seen])
        fit, alarm = self._explain(seen, prior, known)
        self._point = fit.point if seen else self._point
        if alarm:
            self._point, self._memory.entries = None, {}
            self._alarms |= dict.fromkeys(names or [""], (time_s, alarm))
        else:
            spans = fit.problem.evidence.spans.items()
            self._memory.entries |= {name: (time_s, fit.information(at)) for name, at in spans}
        return fit, alarm

    def _charges(self, seen: Sequence[View | Number]) -> list[Number]:
        """A camera's `charge_c` stands in for a toroid, in a loop that has none."""
        told = [one for one in seen if isinstance(one, View) and one.charge_c]
        if self._has_toroid or not told:
            return []
        view, (column, _) = told[-1], self._model.columns.quantities["charge"]
        name = f"{view.name}'s charge_c"
        return [Number(name, view.place, column, math.log(view.charge_c), _CHARGE_ERROR, 1.0)]

    def _explain(
        self, seen: Sequence[View | Number], prior: Prior, known: Information
    ) -> tuple[Fit, str]:
        """The fit and its alarm. A beam is taken to be upright and smooth until the frames say
        otherwise."""
        model, tilted = self._model, False
        fit = first = Problem(model, Evidence(model, seen), prior, known).solve(self._point)
        alarm = judge(fit)
        if fit.problem.evidence.tilts_left_out and (fit.misfit > GOOD_MISFIT or alarm):
            evidence = Evidence(model, seen, fit_tilts=True)
            refit = Problem(model, evidence, prior, known).descend(fit.point)
            # More than this is a wrong streak, which must not pass for a tilt.
            if evidence.largest_tilt(refit.residual) < _MOST_TILT_SIGMAS:
                fit, tilted = refit, True
        if fit.misfit > _SMOOTH_MISFIT and any(isinstance(one, View) for one in seen):
            evidence = Evidence(model, seen, fit_tilts=tilted, structured=True)
            refit = Problem(model, evidence, prior, known).descend(fit.point)
            # Fine structure only drags the inputs aside. A wrong calibration holds them there.
            if not unlikely(refit.point):
                fit = refit
        return fit, alarm if fit is first else judge(fit)

    def _standing_alarm(self, time_s: float) -> str:
        """An earlier frame's alarm. Spectra that fit do not clear it until that frame is
        outdated."""
        recent = (
            why for then_s, why in self._alarms.values() if time_s - then_s < self._drift_time_s
        )
        return next(recent, "")

    def save(self) -> State:
        return super().save() | {name: part.save() for name, part in self._parts.items()}

    def load(self, state: State) -> None:
        super().load(state)
        # A recording of version 1 has none of these parts, and starts afresh.
        for name in state.keys() & self._parts.keys():
            self._parts[name].load(state[name])

    @property
    def _parts(self) -> dict[str, Stateful]:
        parts: dict[str, Stateful] = {"readbacks": self._readbacks, "steps": self.steps}
        return parts | {"said": self._memory} | ({"learner": self.learner} if self.learner else {})


def _well_calibrated(seen: Sequence[View | Number]) -> bool:
    """Whether there are frames, and none has a large error of scale. No good fit excludes one."""
    frames = [one for one in seen if isinstance(one, View) and one.z and one.energy]
    return bool(frames) and all(
        math.hypot(one.size_error, one.tilt_error) < _SMALL_SCALE_ERROR
        and not any(width.most_blur for width in one.widths)
        for one in frames
    )
