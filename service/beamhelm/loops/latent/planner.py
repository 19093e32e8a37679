"""Finds the move of some knobs that takes an estimated beam to its targets, on a latent model.

The model gives only the change. Where the beam is now comes from the estimate, so most of the
model's own error drops out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares

from beamhelm.core.arrays import Floats, Mask
from beamhelm.loops.latent.models.model import LatentModel

TOLERANCE = 0.02
"""A target counts as reached within this share of its quantity's scale."""
REACH = 1.25
"""How far an input may go from the middle of its training range, in half ranges."""
STRONGER = 2.5
"""A loop learns a knob's strength only from its first large step, which must be safe too."""
_BOUND_WEIGHT, _MOST_ROUNDS = 30.0, 8
# What is kept clear of full compression: a share of the spacing's scale, or of the least length.
_SPACING_MARGIN, _LENGTH_MARGIN = 0.15, 0.1
_PATH = np.linspace(0, 1, 41)[:, None]

Ends = tuple[Floats, Floats]
"""The lower and the upper bounds."""
Prediction = Callable[[Floats], tuple[Floats, Floats]]
"""From a move to the quantities after it, and their slopes."""


@dataclass(frozen=True)
class Aim:
    """The first four are by quantity, in SI, and the next three by knob, as moves from here."""

    targets: Floats
    weights: Floats
    """Zero where there is no target."""
    low: Floats
    high: Floats
    least: Floats
    most: Floats
    home: Floats
    """Of the moves that do equally well, the nearest to this is chosen."""
    pull: float
    """The error, in scales, that is as bad as a knob one half range from `home`."""


@dataclass(frozen=True)
class Solution:
    move: Floats
    expected: Floats
    missed: Floats
    """How far each quantity stays from its target, or outside its bounds."""
    obstacle: str
    """What keeps it from going further."""
    most_gain: float
    """The largest multiple of the move, up to the `gain` that was asked for, that stays clear of
    full compression even if the knobs are `STRONGER` times as strong as is believed."""


class Planner:
    def __init__(self, model: LatentModel, knobs: Sequence[str], keys: Sequence[str]) -> None:
        """Knobs are inputs of the model, in its units. Keys are such as `IP:bunch_length`."""
        self.model, self.knobs, self.keys = model, list(knobs), list(keys)
        columns, line = model.columns, model.beamline
        places = dict.fromkeys([*(key.partition(":")[0] for key in keys), line.place_names[-1]])
        compression = "bunch_spacing" if line.bunches else "bunch_length"
        # The quantities that show full compression follow those that were asked for.
        rows = columns.rows_of([*keys, *(f"{place}:{compression}" for place in places)])
        self._same_row = rows[len(keys) :, None] == rows[: len(keys)]
        self._asked, self._readout = slice(len(keys)), model.readout(rows)
        self._logged: Mask = columns.logged[rows % columns.width]
        self._directions = model.inputs.directions(knobs)
        self._inputs = [model.inputs.index(name) for name in knobs]
        self._half_range = 3**0.5 * model.inputs.rms[self._inputs]
        trained = self._plain(model.example_numbers[:, rows])
        self._scales = trained.std(axis=0) + 1e-300
        self.scales = self._scales[self._asked]
        """Each quantity's rms over the training beams. Errors are compared in multiples of it."""
        lowest, highest = trained.min(axis=0), trained.max(axis=0)
        ends = np.where(self._logged, lowest / 10, 2 * lowest - highest), 2 * highest - lowest
        self.plausible = ends[0][self._asked], ends[1][self._asked]
        """The training beams' range, and as much again on each side."""

    def settings(self, latent: Floats) -> Floats:
        """The knobs, as the beam shows them."""
        return self.model.inputs.settings(latent)[self._inputs]

    def slopes(self, latent: Floats, move: Floats | float = 0.0) -> Floats:
        """[quantity, knob], after a move."""
        return self._linearise(latent, move * np.ones(len(self.knobs)))[1][self._asked]

    def change(self, latent: Floats, move: Floats) -> Floats:
        """What a move does to each quantity; for one latent or several."""
        return (self._values(latent, move) - self._values(latent, 0 * move))[..., self._asked]

    def solve(
        self,
        latent: Floats,
        now: Floats,
        aim: Aim,
        factors: Floats | float = 1.0,
        gain: float = 0.0,
    ) -> Solution:
        """`now` is each quantity's estimate, or NaN. `factors` multiply the model's slopes."""
        modelled, slopes = self._linearise(latent, np.zeros(len(self.knobs)))
        start, by_row = modelled.copy(), self._factors_by_row(factors)
        start[self._asked] = np.where(np.isnan(now), modelled[self._asked], now)
        distinct, which = np.unique(by_row, axis=0, return_inverse=True)
        own = which.ravel(), np.arange(len(by_row))
        gains = np.divide(start, modelled, out=np.ones(len(start)), where=self._logged)

        def predict(move: Floats) -> tuple[Floats, Floats]:
            # A factor stretches the move that the model sees, so it cannot reverse a slope.
            stretched = [self._linearise(latent, one * move) for one in distinct]
            values, slopes = (np.array(part)[own] for part in zip(*stretched, strict=True))
            return start + gains * (values - modelled), gains[:, None] * slopes * by_row

        def clear_share(move: Floats) -> tuple[float, bool]:
            watched = np.unique(by_row[self._asked.stop :], axis=0)
            found = [self._clear_share(latent, one * move, low, high) for one in watched]
            return min(share for share, _ in found), any(ends for _, ends in found)

        low, high = self._clear_of_full_compression(latent, modelled, slopes)
        least, most = self._within_reach(latent, aim)
        bounds = np.concatenate([aim.low, low]), np.concatenate([aim.high, high])
        move = self._optimise(predict, aim, bounds, (least, most))
        share, compressed = clear_share(move)
        move *= share
        expected = predict(move)[0][self._asked]
        missed = np.maximum(
            np.abs(expected - aim.targets) * (aim.weights > 0),
            np.abs(expected - expected.clip(aim.low, aim.high)),
        )
        obstacle = self._obstacle(move, aim, least, most, compressed)
        most_gain = gain and gain * clear_share(STRONGER * gain * move)[0]
        return Solution(move, expected, missed, obstacle, most_gain)

    def _factors_by_row(self, factors: Floats | float) -> Floats:
        """What shows full compression has its own factors if it was asked for, else their mean."""
        asked = factors * np.ones((len(self.keys), len(self.knobs)))
        watched = [asked[same if same.any() else ~same].mean(axis=0) for same in self._same_row]
        return np.vstack([asked, *watched])

    def beyond_reach(self, latent: Floats, aim: Aim) -> list[str]:
        """The knobs that the aim forces further out than the model is of use."""
        free = np.full(len(self.knobs), np.inf)
        least, most = self._within_reach(latent, replace(aim, least=-free, most=free))
        beyond = np.maximum(aim.least - most, least - aim.most) > TOLERANCE * self._half_range
        return [self.knobs[at] for at in np.flatnonzero(beyond)]

    def _optimise(self, predict: Prediction, aim: Aim, bounds: Ends, limits: Ends) -> Floats:
        """A bound that is broken becomes a heavy target, while the others push against it."""
        spare = (0, len(self._scales) - len(self.keys))
        targets, weights = (
            np.pad(aim.targets.clip(*self.plausible), spare),
            np.pad(aim.weights, spare),
        )
        move, walls = np.zeros(len(self.knobs)).clip(*limits), np.full(len(targets), np.nan)
        for _ in range(_MOST_ROUNDS):
            heavy = _BOUND_WEIGHT**2 * np.isfinite(walls)
            squares = weights**2 + heavy
            goals = (weights**2 * targets + heavy * np.nan_to_num(walls)) / (squares + 1e-300)
            move = self._nearest(predict, goals, np.sqrt(squares) / self._scales, aim, move, limits)
            values, before = predict(move)[0], walls
            inside = values.clip(*bounds)
            walls = np.where(inside != values, inside, np.nan)
            if np.array_equal(walls, before, equal_nan=True):
                break
        return move

    def _nearest(
        self,
        predict: Prediction,
        goals: Floats,
        weights: Floats,
        aim: Aim,
        start: Floats,
        limits: Ends,
    ) -> Floats:
        """Least squares inside the limits, with each knob in half ranges."""
        move, free = start.copy(), limits[0] < limits[1]
        if not free.any():
            return move
        unit = self._half_range[free]

        @lru_cache(maxsize=1)
        def linearise(*point: float) -> tuple[Floats, Floats]:
            move[free] = point * unit
            values, slopes = predict(move)
            residuals = weights * (values - goals), aim.pull * (move - aim.home)[free] / unit
            rows = weights[:, None] * slopes[:, free] * unit, aim.pull * np.eye(len(unit))
            return np.concatenate(residuals), np.vstack(rows)

        best = least_squares(
            lambda point: linearise(*point)[0],
            start[free] / unit,
            lambda point: linearise(*point)[1],
            (limits[0][free] / unit, limits[1][free] / unit),
            method="dogbox",
            xtol=1e-4,
            max_nfev=60,
        )
        move[free] = best.x * unit
        return move.clip(*limits)

    def _within_reach(self, latent: Floats, aim: Aim) -> tuple[Floats, Floats]:
        """The aim's limits, narrowed to where the model is of use."""
        middle = self.model.inputs.mean[self._inputs] - self.settings(latent)
        least = np.minimum(middle - REACH * self._half_range, 0).clip(aim.least, aim.most)
        return least, np.maximum(middle + REACH * self._half_range, 0).clip(aim.least, aim.most)

    def _clear_of_full_compression(
        self, latent: Floats, values: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        """Bounds for the quantities that show it. A beam that is already nearer may stay there."""
        watched = slice(self._asked.stop, None)
        now = values[watched]
        if self.model.beamline.bunches:
            # Two bunches change places there.
            margin = np.minimum(np.abs(now), _SPACING_MARGIN * self._scales[watched])
            return np.where(now >= 0, margin, -np.inf), np.where(now >= 0, np.inf, -margin)
        floors = np.zeros(len(now))
        for at, slope in enumerate(slopes[watched] * self._half_range):
            downhill = -2 * self._half_range * slope / (np.abs(slope).max() + 1e-300)
            lengths = self._values(latent, _PATH * downhill)[:, watched][:, at]
            if (rising := np.flatnonzero(np.diff(lengths) > 0)).size:
                floors[at] = min(now[at], (1 + _LENGTH_MARGIN) * lengths[rising[0]])
        return floors, np.full(len(now), np.inf)

    def _clear_share(
        self, latent: Floats, move: Floats, low: Floats, high: Floats
    ) -> tuple[float, bool]:
        """How much of a straight move keeps those bounds, and whether it ends at one."""
        watched = slice(self._asked.stop, None)
        path = self._values(latent, _PATH * move)[:, watched]
        room = np.minimum(path - low, high - path) / self._scales[watched]
        if (crossed := np.flatnonzero((room < -TOLERANCE).any(axis=1))).size:
            return float(_PATH[crossed[0] - 1, 0]), True
        return 1.0, bool(room[-1].min() < TOLERANCE)

    def _obstacle(
        self, move: Floats, aim: Aim, least: Floats, most: Floats, compressed: bool
    ) -> str:
        near = 1e-3 * self._half_range
        stopped = (np.minimum(move - least, most - move) < near) & (aim.least < aim.most)
        limited = np.minimum(move - aim.least, aim.most - move) < near
        causes = ["it would cross full compression"] if compressed else []
        for which, place in ((limited, "a limit"), (~limited, "the end of the model's range")):
            if names := [self.knobs[at] for at in np.flatnonzero(stopped & which)]:
                causes.append(f"{', '.join(names)} would pass {place}")
        return " and ".join(causes) or "these knobs cannot meet all that is asked"

    def _values(self, latent: Floats, move: Floats) -> Floats:
        return self._plain(self._readout(latent + move @ self._directions.T))

    def _linearise(self, latent: Floats, move: Floats) -> tuple[Floats, Floats]:
        coded, jacobian = self._readout.linearise(latent + self._directions @ move)
        values = self._plain(coded)
        return values, np.where(self._logged, values, 1.0)[:, None] * (jacobian @ self._directions)

    def _plain(self, coded: Floats) -> Floats:
        plain: Floats = np.exp(coded, where=self._logged, out=coded.copy())
        return plain
