"""The `es` tracker: the paper's bounded extremum seeking on the latent vector."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.protocols import State
from beamhelm.loops.latent.config import SeekingConfig
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.tracker import Posterior
from beamhelm.solvers.extremum_seeking import Seeker

_STEEPEST = 10.0
_AXES_OF_A_WIDE_MODEL = 16
ALARM_OVERLAP = 0.5
"""A pulse is not explained if the prediction misses more than this share of what is measured."""


def first_guess(cost: Cost, config: SeekingConfig) -> Floats:
    guess = np.zeros(cost.model.size)
    if config.start == "nearest":
        guess[: _axes(cost.model)] = cost.nearest()[0, : _axes(cost.model)]
    return guess


def _axes(model: LatentModel) -> int:
    """How many are tuned. Slow inputs add many that (z,E) hardly shows, and each slows the rest."""
    wide = any(one.slow for one in model.inputs.inputs)
    return min(model.size, _AXES_OF_A_WIDE_MODEL) if wide else model.size


def make_seeker(model: LatentModel, config: SeekingConfig) -> Seeker:
    """Steep axes get a smaller dither (eq. 2.5's alpha), or they alone would set the pace."""
    if (axes := _axes(model)) < model.size:
        # Those that are left are all steep.
        return Seeker(axes, config.gain, config.amplitude, config.dither, config.decay)
    slopes = np.sqrt(np.diag(model.visibility))
    gentle = slopes.max() / _STEEPEST
    amplitude = config.amplitude * gentle / np.maximum(slopes, gentle)
    return Seeker(model.size, config.gain, amplitude, config.dither, config.decay)


def seek(cost: Cost, start: Floats, seeker: Seeker) -> Iterator[tuple[float, Floats]]:
    """Each step's cost and latent, without end. The latent is `start` plus the feedback vector."""
    half_range = cost.model.half_range
    position, axes = start / half_range, _axes(cost.model)
    while True:
        latent = position * half_range
        measured = cost(latent)
        yield measured, latent
        position[:axes] = seeker.step(position[:axes].copy(), measured)


class EsTracker:
    """Takes a fixed number of steps for each pulse, from the best latent of the one before.

    It needs only the cost. It therefore has no intervals, and wanders where the cost is flat.
    """

    def __init__(self, model: LatentModel, config: SeekingConfig) -> None:
        self._model, self._config = model, config
        self._latent: Floats | None = None
        self._seeker = make_seeker(model, config)
        self.costs: list[float] = []
        """At each step of the latest pulse."""

    def follow(self, pulse: Pulse) -> Posterior:
        model, config = self._model, self._config
        cost = Cost(model, pulse.observations, config.cost)
        start = first_guess(cost, config) if self._latent is None else self._latent
        self._seeker.restart()
        path = seek(cost, start, self._seeker)
        steps = list(islice(path, config.steps + 1))
        self.costs = [reached for reached, _ in steps]
        _, self._latent = min(steps, key=lambda step: step[0])
        missed = Cost(model, pulse.observations, "overlap")(self._latent)
        alarm = f"the prediction misses {missed:.0%} of the measured beam"
        return Posterior(self._latent, alarm=alarm if missed > ALARM_OVERLAP else "")

    def save(self) -> State:
        latent = None if self._latent is None else self._latent.tolist()
        return {"latent": latent, "seeker": self._seeker.save()}

    def load(self, state: State) -> None:
        self._latent = None if state["latent"] is None else np.array(state["latent"])
        self._seeker.load(state["seeker"])
