"""Measures an x-z tilt by comparing the streaks at the TCAV's two zero crossings.

A beam that enters with a tilt μ (metres on the screen per metre of z) shows a streak of S + μ.
The other crossing gives -S + μ, so one looks longer than the beam, and the other shorter.
"""

import math
from typing import NamedTuple

import numpy as np

from beamhelm.core.protocols import State

SHOTS = 30
"""The most shots that are averaged at each crossing."""
WITHIN_S = 120.0
"""Shots further apart than this may be of different beams."""
LASTS_S = 8 * 3600.0
"""The time in which a measured tilt becomes as uncertain as one that was never measured."""
_ASSUMED_JITTER = 0.01
"""The relative jitter of the length from shot to shot, until enough shots have measured it."""
_MOST_TILT = 0.6
_SAME_ACROSS = 0.1


class Tilt(NamedTuple):
    slope: float
    error: float
    """The tilt and its error are in metres on the screen per metre of z."""
    spot_m: float
    """What the tilt adds, in quadrature, to the spot with the TCAV off."""
    stamp_s: float


class TiltMeter:
    def __init__(self, prior_error: float) -> None:
        """`prior_error` is the rms of an unknown tilt, over the streak."""
        self._prior_error = prior_error
        self.tilt: Tilt | None = None
        self.shots: list[list[float]] = []
        """The timestamp, the streak, and the rms sizes on the screen along and across it."""
        self._since_flip = SHOTS

    def add(
        self, stamp_s: float, streak: float, along_m: float, across_m: float, spot_m: float
    ) -> None:
        """One shot. `spot_m` is the rms along the streak with the TCAV off."""
        flipped = bool(self.shots) and self.shots[-1][1] * streak < 0
        self._since_flip = 0 if flipped else self._since_flip + 1
        same: list[list[float]] = []
        other: list[list[float]] = []
        for shot in self.shots:
            if 0 <= stamp_s - shot[0] <= WITHIN_S:
                (same if shot[1] * streak > 0 else other).append(shot)
        same = [*same[1 - SHOTS :], [stamp_s, streak, along_m, across_m]]
        self.shots = other + same
        if not (other and self._since_flip < SHOTS and self._prior_error):
            return
        tilt = self._solve(*((same, other) if streak > 0 else (other, same)), spot_m, stamp_s)
        # A first noisy shot must not replace a good measurement.
        known = self.error(streak, stamp_s) * abs(streak)
        if tilt and (tilt.error < 2 * known or len(same) >= SHOTS // 3):
            self.tilt = tilt

    def error(self, streak: float, stamp_s: float) -> float:
        """The rms of the tilt that is left after the correction, over the streak."""
        if self.tilt is None:
            return self._prior_error
        # Saved frames may have no time, and a tilt from them then has no age.
        aged = min(abs(stamp_s - self.tilt.stamp_s) / LASTS_S, 1.0) if self.tilt.stamp_s else 0.0
        return math.hypot(self.tilt.error / streak, self._prior_error * aged)

    def _solve(
        self,
        positive: list[list[float]],
        negative: list[list[float]],
        spot_m: float,
        stamp_s: float,
    ) -> Tilt | None:
        groups = [np.array(shots) for shots in (positive, negative)]
        (_, up, _, up_across), (_, down, _, down_across) = (group.mean(axis=0) for group in groups)
        if abs(math.log(up_across / down_across)) > _SAME_ACROSS:
            return None  # The crossing does not change the size across the streak: the beam did.
        streak = (up - down) / 2
        up_m2, down_m2 = (float(np.mean(group[:, 2] ** 2)) for group in groups)
        slope = length_m = 0.0
        for _ in range(8):
            blur_m2 = max(spot_m**2 - (slope * length_m) ** 2, 0.0)
            up_m, down_m = (math.sqrt(max(m2 - blur_m2, 0.0)) for m2 in (up_m2, down_m2))
            length_m = (up_m + down_m) / (2 * streak)
            slope = up_m / length_m - up
        if abs(slope) > _MOST_TILT * streak:
            return None
        scatter = np.concatenate([g[:, 2] / g[:, 2].mean() - 1 for g in groups])
        jitter = math.sqrt((scatter @ scatter + _ASSUMED_JITTER**2) / (len(scatter) - 1))
        error = jitter / 2 * math.sqrt(1 / len(positive) + 1 / len(negative))
        # A few jittery shots say less than the prior does.
        trust = 1 / (1 + (error / self._prior_error) ** 2)
        slope, error = float(trust * slope), float(math.sqrt(trust) * error * streak)
        return Tilt(slope, error, float(abs(slope) * length_m), stamp_s)

    def save(self) -> State:
        return {"shots": list(self.shots), "since_flip": self._since_flip}

    def load(self, state: State) -> None:
        self.shots, self._since_flip = list(state["shots"]), state["since_flip"]
