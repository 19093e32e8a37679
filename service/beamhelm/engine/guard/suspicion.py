"""Counts the steps that looked wrong, and says when they amount to a fault."""

import math

from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.wiring import Terms
from beamhelm.engine.guard.step_response import StepResponse
from beamhelm.engine.guard.stop import Stop

HARMFUL_STEPS, IDLE_STEPS, FORGET_AFTER = 3, 5, 5
URGENT_GROWTH = 1.3
"""Once the error has grown by this factor, one harmful step fewer is enough."""


class Suspicion(Checkpointed):
    """The evidence of a fault. The latest suspect step is `open` during the watch that follows it,
    and is withdrawn if the readings move as much by themselves."""

    checkpointed = (
        *("harmful", "harm_s", "idle", "unseen", "calm", "first_error", "peak_error", "doubt"),
        *("hints", "hinted", "open_size", "open_weight", "decisive"),
    )

    def __init__(self) -> None:
        self.harmful = 0.0
        self.harm_s = math.inf
        """When the last harmful step was judged."""
        self.idle = 0
        """Steps that had no effect."""
        self.unseen = 0.0
        """The effect that they should have had."""
        self.calm = 0
        """Steps since the last that looked wrong."""
        self.first_error = self.peak_error = 0.0
        """The error before the first harmful step, and the largest error after any of them."""
        self.doubt = ""
        self.hints: list[int] = []
        """The last step's `StepResponse.hint`, in all and by plane."""
        self.hinted = 0.0
        """What the hints add to a harmful step that follows them."""
        self.open_size = math.inf
        """The size of the open step's wrong response. A drift as large would explain it."""
        self.open_weight = 0.0
        self.decisive = False
        """The loop trips unless the open step is withdrawn."""

    @property
    def stands(self) -> bool:
        return self.harmful > 0 or self.hinted > 0 or self.idle > 0

    def add_harm(
        self, answer: StepResponse, size: float, noise: float, soft_start: bool, terms: Terms
    ) -> None:
        self.harmful = max(self.harmful, min(self.harmful + self.hinted, 1.0))
        self.hints, self.hinted = [], 0.0
        if self.harmful < 1:
            self.first_error = answer.error_before
        # A change in another direction, or far more than a reversal, is likelier a disturbance.
        weight = 1.0 if abs(answer.along) > answer.change / 2 else 0.5
        oversize = answer.change > 3 * answer.predicted + noise
        # A gain that is far too high takes the error to a new peak each time.
        peak = max(answer.error_before, URGENT_GROWTH * self.peak_error if self.harmful else 0.0)
        overshoot = answer.along > 0 and answer.error_after > peak
        self.peak_error = max(answer.error_after, self.peak_error if self.harmful else 0.0)
        if weight == 1 and oversize and not (soft_start or overshoot):
            weight = 0.25
        self.harmful += weight
        urgent = soft_start or answer.error_after > URGENT_GROWTH * self.first_error
        self.decisive = self.harmful >= HARMFUL_STEPS - urgent
        self.calm, self.open_size, self.open_weight = 0, size, weight
        self.doubt = f"our steps make {terms.readings} worse: {answer.advice(terms.actuator)}"

    def excuse(self) -> None:
        """The open step does not count, though the loop still watches after it."""
        self.harmful -= self.open_weight
        self.open_weight, self.decisive = 0.0, False

    def add_no_effect(self, answer: StepResponse, grain: float, terms: Terms) -> bool:
        """Counts a step that had no effect, and returns whether to watch now.

        Only a watch can tell that from a drift which the steps just cancel.
        """
        self.unseen = answer.predicted + (self.unseen if self.idle else 0.0)
        self.idle += 1
        self.decisive = self.idle >= IDLE_STEPS and self.unseen > grain
        self.calm, self.open_size, self.open_weight = 0, answer.predicted, 0.0
        self.doubt = (
            f"our steps have no effect on {terms.readings}: "
            "check the matrix's unit and the supplies"
        )
        return self.decisive or self.idle == 2

    def add_hints(self, hints: list[int], firm: bool) -> None:
        """Two count as one harmful step. Unless they are `firm`, they may be jitter, and must come
        in a row and agree: a fault shows again at the next, larger step, while one outlier gives
        two opposite hints."""
        again = any(now * before > 0 for now, before in zip(hints, self.hints, strict=False))
        self.hints, self.hinted = hints, 1.0 if again else 0.5
        if firm:
            self.harmful = max(self.harmful, min(self.harmful + self.hinted, 1.0))
            self.hinted = 0.0

    def add_calm(self) -> None:
        self.calm += 1
        self.hints, self.hinted = [], 0.0
        if self.calm >= FORGET_AFTER:
            self.harmful = self.idle = 0

    def withdraw(self, drift: float) -> bool:
        """Withdraws the open step if the readings could have moved that much by themselves."""
        if drift < self.open_size:
            return False
        self.harmful -= self.open_weight
        self.idle, self.doubt, self.decisive = 0, "", False
        return True

    def confirm(self) -> Stop | None:
        """Ends the watch, with a trip if the evidence is decisive."""
        decisive, self.decisive, self.open_size = self.decisive, False, math.inf
        return Stop("tripped", self.doubt) if decisive else None
