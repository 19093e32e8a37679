"""The model's side of a latent loop: observations in, an estimate of the whole beam out."""

from collections.abc import Sequence

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import RefusedError
from beamhelm.core.proposal import Estimate, Picture
from beamhelm.core.protocols import State
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.lesson_file import load_lessons
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import View
from beamhelm.loops.latent.pictures import comparisons, projections
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.quantities import Publisher
from beamhelm.loops.latent.score import SCORE_SPECS, score_quantities
from beamhelm.loops.latent.trackers.auto import AutoTracker
from beamhelm.loops.latent.trackers.es import EsTracker
from beamhelm.loops.latent.trackers.tracker import Posterior, Tracker


def make_tracker(model: LatentModel, config: LatentLoop) -> Tracker:
    if config.tracker == "es":
        return EsTracker(model, config.es, _read(config))
    return AutoTracker(model, config)


def _read(config: LatentLoop) -> list[str]:
    """The inputs that have a readback."""
    return [one.input for one in config.measurements.values() if one.input]


class ModelTracking:
    def __init__(self, model: LatentModel, config: LatentLoop) -> None:
        self._model = model
        self.tracker = make_tracker(model, config)
        auto = self.tracker if isinstance(self.tracker, AutoTracker) else None
        self._publisher = Publisher(model, _read(config) if auto else ())
        self.learner = auto.learner if auto else None
        self._steps = auto.steps if auto else None
        self.specs = self._publisher.specs | (SCORE_SPECS if self.learner else {})
        if self.learner and config.learning.start:
            load_lessons(config.learning.start, self.learner, model.digest)
        self.pulse: Pulse | None = None
        """The latest pulse that was fitted."""
        self.posterior: Posterior | None = None
        self._estimate: Estimate | None = None
        self._frames: dict[str, tuple[View, Floats]] = {}

    def follow(self, pulse: Pulse) -> None:
        """Fit a pulse that has at least one observation."""
        observations = pulse.observations
        posterior = self.tracker.follow(pulse)
        self.pulse, self.posterior, self._estimate = pulse, posterior, None
        views = (seen for seen in observations if isinstance(seen, View))
        self._frames |= {view.name: (view, posterior.latent) for view in views}

    def estimate(self) -> Estimate | None:
        """The latest pulse's estimate. It is worked out once, and only if it is asked for."""
        if self._estimate is None and self.pulse and self.posterior:
            quantities = self._publisher.quantities(self.posterior, self.pulse.observations)
            quantities |= score_quantities(self.learner) if self.learner else {}
            self._estimate = Estimate(quantities, self.pulse.stamp_s, alarm=self.posterior.alarm)
        return self._estimate

    def remark(self, time_s: float) -> str:
        """What moved in the latest step of the machine, if that was recent."""
        return self._steps.remark(time_s) if self._steps else ""

    def forget(self, *_: object) -> str:
        """Handles the `forget` command."""
        if self.learner is None:
            raise RefusedError("this loop does not learn")
        shots = self.learner.lessons.shots
        self.learner.forget()
        self._estimate = None
        return f"forgot what {shots} shots had taught"

    def pictures(self, place: str) -> Sequence[Picture]:
        """A place's projections; for "", each camera's measured and predicted (z,E)."""
        if self.posterior is None:
            return []
        if not place:
            return comparisons(self._model, self._frames.values())
        index = self._model.beamline.place_names.index(place)
        return projections(self._model, self.posterior.latent, index)

    def save(self) -> State:
        fitted = None
        if self.pulse and self.posterior:
            fitted = {"pulse": self.pulse.save(), "belief": self.posterior.save()}
        return {"tracker": self.tracker.save(), "fitted": fitted}

    def load(self, state: State) -> None:
        self.tracker.load(state["tracker"])
        fitted = state["fitted"]
        self.pulse = fitted and Pulse.load(fitted["pulse"])
        self.posterior = fitted and Posterior.load(fitted["belief"])
        self._estimate, self._frames = None, {}
