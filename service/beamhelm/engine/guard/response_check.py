"""Holds the machine to what the policy predicted of each step.

A wrong sign or unit in the matrix can double the orbit in one full step, so the first steps after
arming are tiny and grow. A step that looks wrong may only have met a disturbance, so the next
tick takes no step and measures how much the orbit moves by itself.
"""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, Mask, rms
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Terms
from beamhelm.engine.guard.stop import Stop

FIRST_FRACTION = 1 / 512
GROWTH = 8
TOO_STRONG, TOO_WEAK = 8.0, 0.1
"""The measured change over the predicted one."""
HARMFUL_STEPS, IDLE_STEPS, FORGET_AFTER = 3, 5, 5
WATCHING = Stop("waiting", "watching how the orbit moves without a step")


class StepResponse(NamedTuple):
    """How some BPMs answered a step; each is an rms."""

    expected_m: float
    along_m: float
    """The part of the change that lies along the prediction."""
    change_m: float
    before_m: float
    after_m: float
    worse_m: float

    @classmethod
    def of(cls, error: Floats, change: Floats, predicted: Floats) -> "StepResponse":
        expected_m, before_m, after_m = rms(predicted), rms(error), rms(error + change)
        along_m = float(change @ predicted) / len(change) / expected_m if expected_m else 0.0
        # A policy may give up orbit on purpose, as when a limit closes in.
        worse_m = after_m - max(before_m, rms(error + predicted))
        return cls(expected_m, along_m, rms(change), before_m, after_m, worse_m)

    def wrong(self, noise_m: float) -> str:
        if self.along_m < -noise_m:
            return "it moves the wrong way; check the matrix's sign and the correctors' polarity"
        if self.along_m > TOO_STRONG * self.expected_m + noise_m:
            times = self.along_m / self.expected_m
            return f"it moves {times:.0f} times too far; check the matrix's unit"
        return ""

    def harm(self, noise_m: float) -> str:
        if self.worse_m > noise_m:
            return self.wrong(0.0) or "check that the matrix fits the present optics"
        return self.wrong(noise_m)


class ResponseCheck(Checkpointed):
    checkpointed = (
        *("before", "predicted", "jitters_m", "drift_m", "fraction", "watch"),
        *("harmful", "idle", "calm", "first_error_m", "unproven", "doubt"),
    )

    def __init__(self, planes: Iterable[Mask], resolution: float, terms: Terms) -> None:
        self._resolution, self._terms = resolution, terms
        self._planes = list(planes)
        self.before: Floats | None = None
        self.predicted: Floats | None = None
        """The change that the step sent since `before` should make."""
        self.jitters_m: list[float] = []
        """Recent rms changes from one reading to the next that no step explains."""
        self.drift_m = 0.0
        self.restart(soft=False)

    def restart(self, soft: bool) -> None:
        self.fraction = FIRST_FRACTION if soft else 1.0
        """How much of a step may be taken."""
        self.unproven = soft
        self.doubt = ""
        """What was amiss with the last step that was judged."""
        self.watch = soft and not self.jitters_m
        self.idle = self.calm = 0
        self.harmful = self.first_error_m = 0.0

    def judge(self, readings: Readings, trusted: Mask) -> Stop | None:
        """Compare these readings with the last; a stop means no step this tick."""
        before, predicted = self.before, self.predicted
        self.before, self.predicted = np.where(trusted, readings.sensors, np.nan), None
        if before is not None and not readings.resumed:
            change = self.before - before
            used = np.isfinite(change if predicted is None else change + predicted)
            if used.any() and predicted is None:
                self._watched(rms(change[used]))
            elif used.any() and predicted is not None:
                vectors = np.array([before - readings.target, change, predicted])
                vectors *= readings.weights / rms(readings.weights[used])
                if stop := self._stepped(vectors, used):
                    return stop
        return WATCHING if self.watch else None

    def _watched(self, moved_m: float) -> None:
        self.jitters_m = [*self.jitters_m[-8:], moved_m]
        if self.watch:
            self.drift_m, self.watch = moved_m, False

    def _stepped(self, vectors: Floats, used: Mask) -> Stop | None:
        """`vectors` are the error before the step, the change, and the predicted change."""
        jitter_m = statistics.median(self.jitters_m or [0.0])
        noise_m = max(2 * jitter_m, 2 * self.drift_m, self._resolution)
        self.drift_m *= 0.95
        self.doubt = ""
        error, change, predicted = vectors[:, used]
        whole, planes = StepResponse.of(error, change, predicted), []
        # One plane's good step can hide the other's wrong sign. At the noise, neither shows.
        if self.unproven or whole.change_m > noise_m / 2:
            planes = [
                StepResponse.of(*vectors[:, rows]) for p in self._planes if (rows := p & used).any()
            ]
        # Sextupoles couple the planes, so one alone counts only if it follows its own step.
        own = [plane for plane in planes if abs(plane.along_m) > 0.7 * plane.change_m]
        for answer, advice in (*((p, p.wrong(noise_m)) for p in own), (whole, whole.harm(noise_m))):
            if advice:
                return self._harm(advice, answer)
        if whole.expected_m > noise_m and whole.along_m < TOO_WEAK * whole.expected_m:
            return self._no_effect()
        if self.unproven and any(answer.wrong(noise_m / 4) for answer in (whole, *planes)):
            # What is only a hint now must not have doubled the orbit by the time it is certain.
            self.harmful = max(self.harmful, min(self.harmful + 0.5, 1.0))
            self._grow(2)
        elif whole.expected_m > noise_m:
            self.harmful = self.idle = 0
            self._grow(math.inf if all(plane.along_m > noise_m for plane in planes) else GROWTH)
        else:
            self.jitters_m = [*self.jitters_m[-8:], rms(change - predicted)]
            self.calm += 1
            if self.calm >= FORGET_AFTER:
                self.harmful = self.idle = 0
            self._grow(GROWTH)
        return None

    def _grow(self, factor: float) -> None:
        self.fraction = min(1.0, self.fraction * factor)
        self.unproven = self.unproven and self.fraction < 1

    def _harm(self, advice: str, answer: StepResponse) -> Stop | None:
        if self.harmful < 1:
            self.first_error_m = answer.before_m
        # A change that does not look like our step was more likely a disturbance.
        self.harmful += 1 if abs(answer.along_m) > answer.change_m / 2 else 0.5
        self.calm, self.watch = 0, True
        self.fraction = min(self.fraction, 0.25)
        self.doubt = f"our steps make {self._terms.readings} worse: {advice}"
        urgent = self.unproven or answer.after_m > 1.3 * self.first_error_m
        trip_at = HARMFUL_STEPS - 1 if urgent else HARMFUL_STEPS
        return Stop("tripped", self.doubt) if self.harmful >= trip_at else None

    def _no_effect(self) -> Stop | None:
        self.idle += 1
        # A steady drift that the loop just cancels looks the same, until a step is left out.
        self.calm, self.watch = 0, self.idle == 2
        self._grow(GROWTH)
        self.doubt = (
            f"our steps have no effect on {self._terms.readings}: "
            "check the matrix's unit and the supplies"
        )
        return Stop("tripped", self.doubt) if self.idle >= IDLE_STEPS else None
