"""Checks that the readings change as the matrix predicts for each step.

A wrong sign or unit in the matrix can double the error in one full step, so the first steps after
arming are tiny and grow (the soft start). A step that looks wrong may only have met a disturbance.
So the loop then watches, taking no step for as long as that one took, and counts a fault only if
the readings stay still. Steps that are lost in the noise are added up, and their sum is checked.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed, State
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Terms
from beamhelm.engine.guard.hidden_dac import HiddenDac
from beamhelm.engine.guard.judged_step import Harm, JudgedStep
from beamhelm.engine.guard.response_states import Phase, Start, from_version_1
from beamhelm.engine.guard.ringing import Ringing
from beamhelm.engine.guard.scans import Scan
from beamhelm.engine.guard.step_response import DRIFT_DECAY, TOO_WEAK, Noise, StepResponse, by_plane
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.guard.suspicion import Suspicion

FIRST_FRACTION, DOUBTFUL_FRACTION = 1 / 512, 1 / 4
GROWTH = 8
LONGEST_SUM = 300
"""The most readings in one sum of small steps. Over more, steps mostly cancel slow drift."""
LONGEST_WATCH = 10
"""The longest watch, in multiples of the time that the suspect step took."""
SHORTEST_WATCH_S = 1.0
"""A watch may end early, once drift explains the step, but not before this. Sooner, a vibration
would pass for drift."""


class ResponseCheck(Checkpointed):
    checkpointed = (
        *("phase", "start", "fraction", "verified_planes", "watch_s", "watched"),
        *("before", "before_s", "stepped", "promised", "on_purpose"),
        *("origin", "origin_s", "summed", "sum_count", "sum_suspect"),
    )

    def __init__(self, planes: Iterable[Mask], terms: Terms, dac: HiddenDac) -> None:
        self._terms, self.dac = terms, dac
        self._planes = list(planes)
        shares = (float(plane.mean()) for plane in self._planes)
        self._plane_share = 0.9 * math.sqrt(min(shares, default=1.0))
        """The least of a change in one plane that shows in the rms over all, with a margin."""
        self._watching = Stop("waiting", f"watching {terms.readings} without a step")
        self.noise = Noise(sum(int(plane.sum()) for plane in self._planes))
        self.ringing = Ringing()
        self.before: Floats | None = None
        """The last readings, NaN where they were not trusted."""
        self.before_s = math.inf
        self.stepped = False
        """A step has been sent since then."""
        self.promised: Floats | None = None
        """The readings that the policy predicted for that step, if it did."""
        self.on_purpose = False
        """That step need not lessen the error: a procedure made it, or part of it was left out."""
        self.origin: Floats | None = None
        """The readings when the present watch, or the present sum of small steps, began."""
        self.origin_s = 0.0
        self.summed: Floats | float = 0.0
        """The change that the steps since `origin` should have made."""
        self.sum_count = 0
        self.restart(soft=False, writes=False)

    def restart(self, soft: bool, writes: bool) -> None:
        """A task that writes first waits until the noise is known."""
        self.start = Start.SOFT if soft else Start.OVER
        self.fraction = FIRST_FRACTION if soft else 1.0
        """How much of a step may be taken."""
        self.verified_planes = [False] * len(self._planes)
        self.suspicion, self.scan = Suspicion(), Scan()
        self.sum_suspect = False
        self.ringing.restart()
        self._watch(0.0)
        if self.noise.is_known or not writes:
            self.phase = Phase.STEPPING

    @property
    def doubt(self) -> str:
        """What was wrong with the last step that was checked; empty if nothing was."""
        return self.suspicion.doubt

    def verified(self, used: Mask) -> bool:
        """Whether every plane in use has answered a step as the matrix predicts."""
        if self.start == Start.SOFT or self.suspicion.stands:
            return False
        pairs = zip(self._planes, self.verified_planes, strict=True)
        return not any(np.count_nonzero(plane & used) for plane, known in pairs if not known)

    def expect(self, promised: Floats | None, on_purpose: bool) -> None:
        """What the policy says of the step that is about to be sent."""
        self.promised, self.on_purpose = promised, on_purpose

    def judge(
        self,
        readings: Readings,
        weights: Floats,
        predicted: Floats | None,
        floor: float,
        rounding: Callable[[], Floats],
    ) -> Stop | None:
        """Compares these readings with the last; a stop means no step this tick.

        `predicted` is the change due to the step between them. `floor` is the smallest change that
        the sensors can be trusted to show.
        """
        before, duration_s = self.before, max(readings.time_s - self.before_s, 0.0)
        self.before = np.where(weights > 0, readings.sensors, np.nan)
        self.before_s, self.stepped = readings.time_s, False
        stop = None
        if self.sum_count >= LONGEST_SUM:
            self.sum_suspect = False
            self._set_origin()
        if before is None or readings.resumed:
            self._set_origin()
        if before is not None and not readings.resumed:
            self.sum_count += self.phase == Phase.STEPPING
            vectors = self._vectors(before, readings.target, predicted, weights)
            if vectors is not None:
                self.noise.restless |= vectors[1] != 0
            if vectors is not None and predicted is not None:
                intent = self.promised, self.on_purpose
                trial = JudgedStep(
                    before, readings, weights, predicted, duration_s, floor, rounding, *intent
                )
                self._judge_step(vectors, trial)
            elif vectors is not None:
                stop = self._judge_rest(StepResponse.of(vectors).change, readings, weights)
        return stop or (self._watching if self.phase == Phase.WATCHING else None)

    def _vectors(
        self, before: Floats | None, target: Floats, predicted: Floats | None, weights: Floats
    ) -> Floats | None:
        """Those of the change from `before` to the latest readings."""
        if before is None or self.before is None:
            return None
        return StepResponse.vectors(before, self.before, target, predicted, weights)

    def _set_origin(self) -> None:
        self.origin, self.origin_s = self.before, self.before_s
        self.summed, self.sum_count = 0.0, 0

    def _watch(self, duration_s: float) -> None:
        self.phase, self.watch_s, self.watched = Phase.WATCHING, duration_s, 0.0
        self._set_origin()

    def _judge_rest(self, change: float, readings: Readings, weights: Floats) -> Stop | None:
        """Takes two readings with no step between them, which measure noise and drift."""
        jitter = self.noise.jitter
        self.noise.add_jitter(change)
        self.ringing.add_rest(change)
        if self.phase == Phase.STEPPING:
            return None
        vectors = self._vectors(self.origin, readings.target, None, weights)
        moved = change if vectors is None else StepResponse.of(vectors).change
        self.watched, watched_s = max(self.watched, moved), readings.time_s - self.origin_s
        # Readings come at a steady pace, but not exactly so.
        over = watched_s >= 0.75 * self.watch_s and self.noise.is_known
        # A change within the jitter is no drift, but the jitter may be larger than it was thought.
        unaided = 2 * self.watched if self.watched > 1.5 * jitter else 1.5 * jitter
        explained = (over or watched_s >= SHORTEST_WATCH_S) and self.suspicion.withdraw(unaided)
        if not (over or explained):
            return None
        self.noise.drift, self.noise.drift_s = self.watched, watched_s or math.inf
        self.phase = Phase.STEPPING
        self._set_origin()
        ringing = self.ringing.end_watch(self.watched, self._terms)
        return self.suspicion.confirm() or ringing

    def _judge_step(self, vectors: Floats, trial: JudgedStep) -> None:
        duration_s, soft = trial.duration_s, self.start == Start.SOFT
        noise = max(self.noise.level(duration_s), trial.floor)
        self.noise.drift *= DRIFT_DECAY
        self.suspicion.doubt = ""
        whole, grain = StepResponse.of(vectors), partial(self.dac.grain, vectors, trial.weights)
        # One plane's good step can hide the other's wrong sign. At the noise, neither shows.
        may_show = max(whole.change / self._plane_share, whole.predicted) > noise
        planes = by_plane(vectors, self._planes) if soft or may_show else {}
        # A scan's own jumps count as drift, and must not hide the next ones.
        quiet = max(self.noise.level_at_rest, trial.floor)
        jumped = not soft and whole.misfit > quiet
        scanned = jumped and self.scan.explains(vectors[1] - vectors[2], vectors[2], quiet)
        if harm := self.dac.sift(trial.harm(whole, planes.values(), noise), whole, grain):
            self._suspect_harm(harm, noise, duration_s, scanned)
            self.fraction = min(self.fraction, DOUBTFUL_FRACTION)
        elif whole.predicted > noise and whole.along < TOO_WEAK * whole.predicted:
            self._set_origin()
            if self.suspicion.add_no_effect(whole, grain(), self._terms):
                self._watch(duration_s)
            self._grow(GROWTH)
        elif soft and any(hints := [one.hint(noise) for one in (whole, *planes.values())]):
            # Grow slowly on weak evidence, so that a real fault is certain before it doubles the
            # error.
            self.suspicion.add_hints(hints, firm=self.noise.averages_out)
            self._set_origin()
            self._grow(2)
        elif whole.predicted > noise:
            # The shortened step after a harmful one can help even though it is far too strong.
            doubtful = self.suspicion.harmful and whole.too_far and whole.misfit > grain()
            self._accept(planes, noise, clears=not doubtful)
            self._grow(math.inf if all(one.along > noise for one in planes.values()) else GROWTH)
        else:
            if whole.predicted <= max(self.noise.negligible(duration_s), trial.floor):
                self.noise.add_jitter(whole.misfit)
            self._grow(GROWTH)
            self._judge_sum(trial)
        rings = self.ringing.needs_watch(whole, self.noise, trial.floor, grain)
        if rings and self.phase == Phase.STEPPING:
            self._watch(self.ringing.watch_s(duration_s))

    def _judge_sum(self, trial: JudgedStep) -> None:
        """Adds a step that was lost in the noise, and judges the sum once that is not."""
        readings, weights = trial.readings, trial.weights
        summed = self.summed = self.summed + trial.predicted
        duration_s = readings.time_s - self.origin_s
        noise = max(self.noise.level(duration_s), trial.floor)
        # A step that coarse readings have yet to answer is no sign of health.
        if not self.sum_suspect and np.count_nonzero(trial.predicted):
            self.suspicion.add_calm()
        weighted = summed * weights
        if weighted @ weighted <= noise**2 * (weights @ weights):
            return
        if (vectors := self._vectors(self.origin, readings.target, summed, weights)) is None:
            self._set_origin()
            return
        whole, planes = StepResponse.of(vectors), by_plane(vectors, self._planes)
        grain = partial(self.dac.grain, vectors, weights)
        harm = self.dac.sift(trial.harm(whole, planes.values(), noise), whole, grain)
        weak = whole.along < TOO_WEAK * whole.predicted
        # Steps that cancel a drift show no effect either, but they leave no error to push against.
        suspect = bool(harm or weak) and abs(whole.error_along) > noise
        # One disturbance can spoil one sum, so only two suspect sums in a row count.
        repeated, self.sum_suspect = suspect and self.sum_suspect, suspect
        self._set_origin()
        if repeated and harm:
            self._suspect_harm(harm, noise, duration_s, scanned=False)
        elif repeated and self.suspicion.add_no_effect(whole, grain(), self._terms):
            self._watch(duration_s)
        elif not (harm or weak):
            self._accept(planes, noise)

    def _suspect_harm(self, harm: Harm, noise: float, duration_s: float, scanned: bool) -> None:
        suspicion = self.suspicion
        suspicion.add_harm(harm.answer, harm.size, noise, self.start == Start.SOFT, self._terms)
        by_dac = harm.by_dac and suspicion.decisive
        self.dac.dac_seen |= by_dac
        if scanned or by_dac:
            suspicion.excuse()
        interval_s, suspicion.harm_s = self.before_s - suspicion.harm_s, self.before_s
        # A scan that moves in steps may have coincided with each of ours and with no watch. So
        # watch for long enough to see its next step.
        if suspicion.decisive:
            duration_s = min(max(duration_s, 2 * interval_s), LONGEST_WATCH * duration_s)
        self._watch(duration_s)

    def _accept(self, planes: dict[int, StepResponse], noise: float, clears: bool = True) -> None:
        if clears:
            self.suspicion = Suspicion()
        self.sum_suspect = False
        self._set_origin()
        self.verified_planes = [
            known or (i in planes and planes[i].agrees(noise))
            for i, known in enumerate(self.verified_planes)
        ]

    def _grow(self, factor: float) -> None:
        self.fraction = min(1.0, self.fraction * factor)
        if self.fraction == 1:
            self.start = Start.OVER

    def save(self) -> State:
        state = super().save()
        for part in self._parts:
            state |= part.save()
        return state

    def load(self, state: State) -> None:
        if "unproven" in state:
            state = from_version_1(state)
        super().load(state)
        for part in self._parts:
            part.load(state)

    @property
    def _parts(self) -> tuple[Checkpointed, ...]:
        return self.noise, self.suspicion, self.scan, self.ringing, self.dac
