"""Learns the machine from shots with the TCAV on, predicts those without, and keeps score."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.protocols import State
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import Number, View
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.trackers.alarms import judge
from beamhelm.loops.latent.trackers.algebra import inverse
from beamhelm.loops.latent.trackers.evidence import Evidence
from beamhelm.loops.latent.trackers.fit import GOOD_MISFIT, Fit, Problem
from beamhelm.loops.latent.trackers.information import Information, Memory
from beamhelm.loops.latent.trackers.lessons import Lessons
from beamhelm.loops.latent.trackers.prior import InputReadbacks, Prior
from beamhelm.loops.latent.trackers.tracker import NINETY, Posterior

SCORED_FRAMES = 100
# A frame is an outlier (a `surprise`) if its length is this many half widths from the prediction.
_SURPRISE = 3.0
_SURPRISES_TO_RELEARN = 3
# Chi-squared: how much a pulse may disagree with what was learned, beyond its own count of numbers.
_MOST_TENSION = 25.0

Seen = Sequence[View | Number]


class Learner(Checkpointed):
    checkpointed = ("record", "scored", "_read", "_surprises")

    def __init__(self, model: LatentModel, config: LatentLoop, readbacks: InputReadbacks) -> None:
        self._model, self._config, self._readbacks = model, config, readbacks
        self.lessons = Lessons(model, readbacks, config.learning.drift_time_s)
        self._memory = Memory(model.size, config.drift_time_s, config.jitter)
        self._surprises: tuple[float, int] | None = None
        """The timestamp of the first of the present run of outliers, and their count."""
        self.forget()

    def forget(self) -> None:
        self._start_anew()
        self.record: Floats = np.zeros((0, 2))
        """For the latest frames: the predicted length's relative error, and 1 if it was covered."""
        self.scored = 0
        self._read = (self._readbacks.read * self._readbacks.offset_rms).tolist()

    def can_learn_from(self, seen: Seen) -> bool:
        return _furthest_frame(seen) >= max(self.lessons.place, 0)

    def predict(self, pulse: Pulse, seen: Seen, prior: Prior) -> Posterior | None:
        """None if the pulse contradicts what was learned."""
        model, lessons, readbacks = self._model, self.lessons, self._readbacks
        bias = None
        if lessons.count:
            bias = lessons.regression.missed(prior.standardised).clip(-model.spread, model.spread)
        walked = readbacks.slow * lessons.age(pulse.stamp_s) + readbacks.noise**2
        known = lessons.information.diffused(walked + self._config.jitter**2)
        known += self._memory.recall(pulse.time_s, without=[one.name for one in seen])
        problem = Problem(model, Evidence(model, seen, bias=bias), prior, known)
        expected = known.covariance @ known.pull
        fit = problem.descend(expected)
        tension = fit.cost - expected @ expected - known.cost(expected)
        if tension > GOOD_MISFIT * len(fit.residual) + _MOST_TENSION or judge(fit):
            self._memory.entries = {}
            return None
        for name, span in problem.evidence.spans.items():
            self._memory.entries[name] = pulse.time_s, fit.information(span)
        posterior = fit.posterior()
        if not lessons.count:
            return posterior
        return replace(posterior, half_widths=self._half_widths(fit, posterior, walked))

    def learn(self, pulse: Pulse, seen: Seen, fit: Fit, posterior: Posterior) -> None:
        """Score the frame against what would have been predicted, and then learn from it."""
        place, prior = _furthest_frame(seen), fit.problem.prior
        if place > self.lessons.place:
            self._start_anew()
        others = [one for one in seen if not _is_frame(one)]
        predicted = self.predict(pulse, others, prior)
        miss = self._score(predicted, posterior, place) if predicted else np.inf
        if self.lessons.count >= _SURPRISES_TO_RELEARN and miss > _SURPRISE:
            # One surprise may be a readback that lags. If they last, the machine has changed.
            first_s, count = self._surprises or (pulse.stamp_s, 0)
            self._surprises = first_s, count + 1
            lasting = abs(pulse.stamp_s - first_s) > self._config.stale_after_s
            if not (lasting and count + 1 >= _SURPRISES_TO_RELEARN):
                return
            self._start_anew()
        self._surprises, self.lessons.place = None, place
        self.lessons.add(fit, posterior, pulse.stamp_s)
        # The corrected model gives this frame at the learned slow inputs, so remember it there.
        point = np.where(self._readbacks.slow, self.lessons.regression.slow_point, fit.point)
        for name in (one.name for one in seen if _is_frame(one)):
            precision = fit.information(fit.problem.evidence.spans[name]).precision
            self._memory.entries[name] = pulse.time_s, Information(precision, precision @ point)

    def _half_widths(self, fit: Fit, posterior: Posterior, walked: Floats) -> Floats:
        """The prediction's half widths. Near the training shots they are nearly those of a
        frame."""
        regression, rows = self.lessons.regression, self._model.columns.published_rows
        assert posterior.half_widths is not None
        # What can have changed since: the slow inputs' walk, and all that no readback shows.
        pinned = np.where(self._readbacks.slow, 1 / (walked + 1e-9), 0.0)
        changed = inverse(inverse(fit.covariance) + np.diag(pinned))
        variance = ((fit.slopes @ changed) * fit.slopes).sum(axis=1) + regression.scatter[rows] ** 2
        novelty = regression.novelty(fit.problem.prior.standardised)
        taught = (1 - novelty) * regression.half_widths**2 + NINETY**2 * variance
        half_widths: Floats = np.sqrt(taught + novelty * posterior.half_widths**2)
        return half_widths

    def _score(self, predicted: Posterior, measured: Posterior, place: int) -> float:
        """Returns the error of the predicted length, over its half width."""
        key = f"{self._model.beamline.place_names[place]}:bunch_length"
        at = list(self._model.columns.published).index(key)
        assert predicted.values is not None
        assert predicted.half_widths is not None
        assert measured.values is not None
        error = predicted.values[at] - measured.values[at]
        miss = float(abs(error) / predicted.half_widths[at])
        self.record = np.vstack([self.record, [np.expm1(error), miss <= 1]])[-SCORED_FRAMES:]
        self.scored += 1
        return miss

    def _start_anew(self) -> None:
        self.lessons.forget()
        self._memory.entries = {}
        self._surprises = None

    def save(self) -> State:
        return super().save() | {"lessons": self.lessons.save(), "said": self._memory.save()}

    def load(self, state: State) -> None:
        """Raises `ValueError` if it is damaged, or was learned with another model or readbacks."""
        read = self._read
        try:
            self.load_alike(state)
            if self._read != read:
                raise ValueError("it was learned with other readbacks")
            self.lessons.load(state["lessons"])
            self._memory.load(state["said"])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            self.forget()
            raise ValueError(str(error)) from error


def _is_frame(seen: View | Number) -> bool:
    return isinstance(seen, View) and seen.z is not None


def _furthest_frame(seen: Seen) -> int:
    """The place of the frame that is furthest downstream, or -1 if there is none."""
    return max((one.place for one in seen if _is_frame(one)), default=-1)
