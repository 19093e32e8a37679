"""Lets others move the actuators during a hold that `hands_over`."""

import math
from enum import StrEnum

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.conditions import Conditions


class HandOverState(StrEnum):
    """Who may move the actuators."""

    OURS = "ours"
    THEIRS = "theirs"
    RETURNING = "returning"
    """The last read on which others may still have moved them."""
    UNCONFIRMED = "unconfirmed"
    """Others left them far from our setpoints, and an operator must agree to go on."""


class HandOver(Checkpointed):
    checkpointed = ("custody", "before", "last_s", "difference")

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self._actuators, self._config = wiring.actuators, config
        self._large = config.large_move * np.array([a.high - a.low for a in wiring.actuators])
        self.custody = HandOverState.OURS
        self.before = np.full(len(wiring.actuators), np.nan)
        self.last_s = -math.inf
        """When a hold last handed the actuators over."""
        self.difference = ""
        """The large moves that others made, which need confirming; empty if there were none."""

    def observe(self, now_s: float, conditions: Conditions, setpoints: Floats) -> bool:
        """Whether others may have moved the actuators since the last read."""
        if conditions.handing_over or (
            self.custody == HandOverState.THEIRS and conditions.hand_late
        ):
            if self.custody == HandOverState.OURS:
                self.before = setpoints
            self.custody, self.last_s = HandOverState.THEIRS, now_s
        elif self.custody == HandOverState.THEIRS and (
            conditions.hand_unreadable or now_s - self.last_s >= self._config.resume_delay_s
        ):
            self.custody = HandOverState.RETURNING
            return not conditions.hand_unreadable
        return self.custody == HandOverState.THEIRS

    def take_back(self, setpoints: Floats, enabled: Mask) -> None:
        moves = setpoints - self.before
        self.difference = some(
            f"{self._actuators[i].name} by {self._actuators[i].show(moves[i])}"
            for i in np.flatnonzero(enabled & (np.abs(moves) > self._large))
        )
        self.custody = HandOverState.UNCONFIRMED if self.difference else HandOverState.OURS

    def accept(self, setpoints: Floats) -> None:
        """An operator has agreed to start from here."""
        self.before, self.difference = setpoints, ""
        if self.custody == HandOverState.UNCONFIRMED:
            self.custody = HandOverState.OURS

    @property
    def question(self) -> str:
        if self.custody != HandOverState.UNCONFIRMED:
            return ""
        return (
            f"others moved {self.difference} during the hold; "
            "to go on from there, close the loop again and confirm"
        )
