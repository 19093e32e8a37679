"""Fits a proposed step inside the limits, `max_step` and the travel bounds."""

import math
from collections.abc import Mapping

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import ChannelInfo
from beamhelm.core.text import some
from beamhelm.core.wiring import Actuator, Wiring
from beamhelm.engine.guard.rounding import SAME_SETPOINT, Rounding
from beamhelm.engine.guard.stop import Stop

SLICES = 10
"""The sliding window keeps each actuator's extremes over this many slices, and the present one."""
WARN_AT = 0.8
MARGIN = 1e-9
"""Steps stay this fraction of `max_step` short of a bound, so no unit conversion crosses it."""


def ioc_limits(actuator: Actuator, channels: Mapping[str, ChannelInfo]) -> tuple[float, float]:
    """DRVL and DRVH in SI."""
    limits = channels.get(actuator.channel, ChannelInfo()).limits or (-math.inf, math.inf)
    low, high = sorted(limit * actuator.scale for limit in limits)
    return low, high


class Limits(Checkpointed):
    checkpointed = ("origin", "lowest", "highest", "slice")

    def __init__(self, wiring: Wiring, config: GuardConfig, rounding: Rounding) -> None:
        actuators = self._actuators = wiring.actuators
        self._config, self._rounding = config, rounding
        self.max_step: Floats = np.array([actuator.max_step for actuator in actuators])
        self.span: Floats = np.array([actuator.high - actuator.low for actuator in actuators])
        self._window = self._travel(config.window_travel, 0.25, steps=5)
        self._total = self._travel(config.total_travel, 0.5, steps=10)
        self._slack, self._margin = SAME_SETPOINT * self.max_step, MARGIN * self.max_step
        self.describe({})
        self.origin = np.full(len(actuators), np.nan)
        self.lowest = np.full((SLICES + 1, len(actuators)), np.inf)
        self.highest = -self.lowest
        self.slice = 0

    def _travel(self, fraction: float | None, default: float, steps: int) -> Floats:
        if fraction is None:
            return np.maximum(default * self.span, steps * self.max_step)
        return fraction * self.span

    def describe(self, channels: Mapping[str, ChannelInfo]) -> None:
        """Take the tighter of our limits and the IOC's."""
        bounds = [(a, *ioc_limits(a, channels)) for a in self._actuators]
        self.low = np.array([max(a.low, low) for a, low, _ in bounds])
        self.high = np.array([min(a.high, high) for a, _, high in bounds])

    def outside(self, setpoints: Floats, enabled: Mask) -> dict[int, str]:
        """The actuators whose setpoints are outside their limits, allowing for a record's
        rounding."""
        beyond = np.maximum(self.low - setpoints, setpoints - self.high) > self._rounding.allowed
        found = {}
        for i in (enabled & (beyond | (self.low >= self.high))).nonzero()[0]:
            show = self._actuators[i].show
            limits = f"{show(self.low[i])} to {show(self.high[i])}"
            found[int(i)] = f"is at {show(setpoints[i])}, outside its limits of {limits}"
        return found

    def fit(
        self, now_s: float, setpoints: Floats, step: Floats, enabled: Mask, travel: bool
    ) -> tuple[Floats, float] | Stop:
        """The step without the actuators that cannot take it, and the scale at which it fits."""
        if outside := self.outside(setpoints, enabled):
            details = (f"{self._actuators[i].label} {how}" for i, how in outside.items())
            return Stop("tripped", some(details))
        room = np.where(step > 0, self.high - setpoints, setpoints - self.low) - self._margin
        # One corrector at its limit must not scale every later step to nothing.
        free = enabled & (room > self._margin) & (step != 0)
        free &= (room > self._slack) | (np.abs(step) <= room + 2 * self._margin)
        step = np.where(free, step, 0.0)
        room = np.minimum(room, self.max_step - self._margin)
        if travel:
            room = np.minimum(room, self._window_room(now_s, setpoints, step))
        size = np.abs(step)
        over = free & (size > room)
        scale = float((room[over] / size[over]).min()) if np.count_nonzero(over) else 1.0
        if scale < 1 and (scale * size <= self._margin).all():
            names = some(self._actuators[i].name for i in np.flatnonzero(over))
            return Stop(
                "waiting", f"no travel is left in this {self._config.window_s:g} s window: {names}"
            )
        spent = free & (np.abs(setpoints + scale * step - self.origin) > self._total)
        if travel and np.count_nonzero(spent):
            names = some(self._actuators[i].label for i in np.flatnonzero(spent))
            return Stop("tripped", f"the total travel since arming is used up: {names}")
        return step, scale

    def _window_room(self, now_s: float, setpoints: Floats, step: Floats) -> Floats:
        present = int(now_s * SLICES / self._config.window_s)
        for expired in range(max(self.slice + 1, present - SLICES), present + 1):
            self.lowest[expired % (SLICES + 1)] = np.inf
            self.highest[expired % (SLICES + 1)] = -np.inf
        self.slice = present
        row = present % (SLICES + 1)
        np.minimum(self.lowest[row], setpoints, out=self.lowest[row])
        np.maximum(self.highest[row], setpoints, out=self.highest[row])
        used = np.where(step > 0, setpoints - self.lowest.min(0), self.highest.max(0) - setpoints)
        room: Floats = np.maximum(self._window - used - self._margin, 0.0)
        return room

    def warnings(self, setpoints: Floats, enabled: Mask) -> list[str]:
        """Warnings for the actuators that are near the end of their travel."""
        total = np.abs(setpoints - self.origin) > WARN_AT * self._total
        window = self.highest.max(0) - self.lowest.min(0) > WARN_AT * self._window
        advice = {
            "most of the total travel is used (renew it, or the loop will trip)": total,
            "most of the window's travel is used (steps will be slowed)": window,
        }
        return [
            f"{text}: {some(self._actuators[i].name for i in np.flatnonzero(near & enabled))}"
            for text, near in advice.items()
            if (near & enabled).any()
        ]
