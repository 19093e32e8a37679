"""Holds the machine to what the policy predicted of each step.

A wrong sign or unit in the matrix can double the orbit in one full step, so the first steps after
arming are tiny and grow. A step that looks wrong may only have met a disturbance, so the next
tick takes no step and measures how much the orbit moves by itself.
"""

import math
import statistics

import numpy as np

from beamhelm.control.guard.stop import Stop
from beamhelm.control.remembering import Remembering
from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.snapshot import Readings

FIRST_FRACTION = 1 / 512
GROWTH = 8
RESOLUTION_M = 0.5e-6
"""No change below this rms is judged, however quiet the BPMs."""
TOO_STRONG, TOO_WEAK = 8.0, 0.1
"""The measured change over the predicted one."""
HARMFUL_STEPS, IDLE_STEPS, FORGET_AFTER = 3, 5, 5
WATCHING = Stop("waiting", "watching how the orbit moves without a step")


def _rms(values: Floats) -> float:
    return math.sqrt(float(values @ values) / len(values))


def _diagnosis(expected_m: float, along_m: float, worse_m: float, noise_m: float) -> str:
    """What a harmful step points to; empty for a harmless one."""
    if along_m < -noise_m or (along_m < 0 and worse_m > noise_m):
        return "it moves the wrong way; check the matrix's sign and the correctors' polarity"
    if along_m > TOO_STRONG * expected_m + noise_m:
        return f"it moves {along_m / expected_m:.0f} times too far; check the matrix's unit"
    return "check that the matrix fits the present optics" if worse_m > noise_m else ""


class Effect(Remembering):
    remembered = (
        *("before", "predicted", "jitters_m", "drift_m", "fraction", "watch"),
        *("harmful", "idle", "calm", "first_error_m", "unproven"),
    )

    def __init__(self) -> None:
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
                self._watched(_rms(change[used]))
            elif used.any() and predicted is not None:
                weights = readings.weights[used] / _rms(readings.weights[used])
                error = (before - readings.target)[used] * weights
                if stop := self._stepped(error, change[used] * weights, predicted[used] * weights):
                    return stop
        return WATCHING if self.watch else None

    def _watched(self, moved_m: float) -> None:
        self.jitters_m = [*self.jitters_m[-8:], moved_m]
        if self.watch:
            self.drift_m, self.watch = moved_m, False

    def _stepped(self, error: Floats, change: Floats, predicted: Floats) -> Stop | None:
        jitter_m = statistics.median(self.jitters_m or [0.0])
        noise_m = max(2 * jitter_m, 2 * self.drift_m, RESOLUTION_M)
        self.drift_m *= 0.95
        expected_m, error_m, after_m = _rms(predicted), _rms(error), _rms(error + change)
        along_m = float(change @ predicted) / len(change) / expected_m if expected_m else 0.0
        # A policy may give up orbit on purpose, as when a limit closes in.
        worse_m = after_m - max(error_m, _rms(error + predicted))
        if advice := _diagnosis(expected_m, along_m, worse_m, noise_m):
            return self._harm(advice, abs(along_m) > _rms(change) / 2, error_m, after_m)
        if expected_m > noise_m and along_m < TOO_WEAK * expected_m:
            return self._no_effect()
        if self.unproven and _diagnosis(expected_m, along_m, 0.0, noise_m / 4):
            # What is only a hint now must not have doubled the orbit by the time it is certain.
            self.harmful = max(self.harmful, min(self.harmful + 0.5, 1.0))
            self._grow(2)
        elif expected_m > noise_m:
            self.harmful = self.idle = 0
            self._grow(math.inf)
        else:
            self.jitters_m = [*self.jitters_m[-8:], _rms(change - predicted)]
            self.calm += 1
            if self.calm >= FORGET_AFTER:
                self.harmful = self.idle = 0
            self._grow(GROWTH)
        return None

    def _grow(self, factor: float) -> None:
        self.fraction = min(1.0, self.fraction * factor)
        self.unproven = self.unproven and self.fraction < 1

    def _harm(self, advice: str, aligned: bool, error_m: float, after_m: float) -> Stop | None:
        if self.harmful < 1:
            self.first_error_m = error_m
        # A change that does not look like our step was more likely a disturbance.
        self.harmful += 1 if aligned else 0.5
        self.calm, self.watch = 0, True
        self.fraction = min(self.fraction, 0.25)
        urgent = self.unproven or after_m > 1.3 * self.first_error_m
        if self.harmful >= HARMFUL_STEPS - urgent:
            return Stop("tripped", f"our steps make the orbit worse: {advice}")
        return None

    def _no_effect(self) -> Stop | None:
        self.idle += 1
        # A steady drift that the loop just cancels looks the same, until a step is left out.
        self.calm, self.watch = 0, self.idle == 2
        self._grow(GROWTH)
        if self.idle >= IDLE_STEPS:
            return Stop(
                "tripped",
                "our steps have no effect on the orbit: check the matrix's unit and the supplies",
            )
        return None
