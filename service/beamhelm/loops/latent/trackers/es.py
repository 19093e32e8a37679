"""The `es` tracker: the paper's bounded extremum seeking on the latent vector."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Shapes
from beamhelm.core.checkpointed import Checkpointed, decode, encode
from beamhelm.core.protocols import State
from beamhelm.loops.latent.config import SeekingConfig
from beamhelm.loops.latent.models.encoder import image_moments
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import Readback
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.dithers import (
    MOST_DITHERS,
    along_latent_axes,
    along_principal_axes,
)
from beamhelm.loops.latent.trackers.tracker import Posterior
from beamhelm.solvers.extremum_seeking import PERIOD_STEPS, Seeker

_OFFSETS = ("x_offset", "y_offset")
_ROUND_STEPS = 160
ALARM_OVERLAP = 0.5
"""A pulse is not explained if the prediction misses more than this share of what is measured."""


def encoder_output(
    model: LatentModel, readbacks: Mapping[str, float], image: Shapes | None = None
) -> Floats:
    """Whatever was not measured is taken to be nominal. An image also gives the beam's offsets."""
    line, known = model.beamline, dict(readbacks)
    if image is not None:
        centroid = image_moments(image[None])[0][0] * (1 - 1 / len(image))
        known = dict(zip(_OFFSETS, centroid * line.image_half_width_m, strict=True)) | known
    settings = np.array([[known.get(one.name, one.nominal) for one in line.inputs]])
    settings = np.where(np.isin(line.input_names, model.card.varied), settings, line.nominal)
    latent: Floats = model.encode(settings, None if image is None else image[None])[0]
    return latent


def first_guess(cost: Cost, config: SeekingConfig, encoded: Floats | None = None) -> Floats:
    model = cost.model
    if config.start == "encoder":
        return encoder_output(model, {}) if encoded is None else encoded
    if config.start == "mean":
        return np.zeros(model.size)
    # What the diagnostics do not show of that beam is no guess at all, and stays at the mean.
    nearest = cost.nearest()[0]
    axes = _dithers(cost, config, nearest)
    guess: Floats = axes @ np.linalg.lstsq(axes, nearest)[0]
    return guess


def _dithers(cost: Cost, config: SeekingConfig, latent: Floats) -> Floats:
    if config.axes == "latent":
        return along_latent_axes(cost.model, config)
    return along_principal_axes(cost, latent)


def make_seeker(model: LatentModel, config: SeekingConfig) -> Seeker:
    size = min(model.size, MOST_DITHERS)
    if config.axes == "latent":
        size = along_latent_axes(model, config).shape[1]
    return Seeker(size, config.gain, config.amplitude, config.dither, config.decay)


def seek(
    cost: Cost, start: Floats, config: SeekingConfig, seeker: Seeker | None = None
) -> Iterator[tuple[float, Floats]]:
    """Each step's cost and latent, without end. The latent is `start` plus the feedback vector.

    Principal axes turn as the latent moves, so they are found anew for each round of steps.
    """
    seeker, reach = seeker or make_seeker(cost.model, config), cost.model.half_range
    best = cost(start), start
    while True:
        measured, latent = best
        axes, recent = _dithers(cost, config, latent), deque[Floats](maxlen=PERIOD_STEPS)
        for step in count() if config.axes == "latent" else range(_ROUND_STEPS):
            yield measured, latent
            recent.append(latent)
            move = axes @ seeker.step(np.zeros(axes.shape[1]), measured)
            # The search circles its optimum, so a round's last try is the circle's centre.
            last = config.axes == "principal" and step == _ROUND_STEPS - 1
            latent = np.mean(recent, axis=0) if last else (latent + move).clip(-reach, reach)
            if (measured := cost(latent)) < best[0]:
                best = measured, latent


class EsTracker(Checkpointed):
    """Adds a feedback vector to the encoder's output, and takes a fixed number of steps a pulse.

    Each pulse starts from the best vector of the one before. The method needs only the cost, so it
    has no intervals, and wanders where the cost is flat.
    """

    checkpointed = ("_encoded", "_readbacks", "_alarm")

    def __init__(self, model: LatentModel, config: SeekingConfig, read: Sequence[str] = ()) -> None:
        """`read` names the inputs that have a readback."""
        model.inputs.directions(read)  # Refuses an input that the model lacks.
        self._model, self._config = model, config
        self._latent: Floats | None = None
        self._encoded = encoder_output(model, {})
        self._readbacks: dict[str, float] = {}
        self._alarm = "no measurement of the beam has been fitted yet"
        self._seeker = make_seeker(model, config)
        self.costs: list[float] = []
        """The cost at each step of the latest pulse."""

    def follow(self, pulse: Pulse) -> Posterior:
        model, config = self._model, self._config
        seen = [one for one in pulse.observations if not isinstance(one, Readback)]
        read = {o.input: o.value for o in pulse.observations if isinstance(o, Readback)}
        self._readbacks = self._readbacks | read
        before, encoded = self._encoded, encoder_output(model, self._readbacks, pulse.incoming)
        self._encoded = encoded
        if self._latent is not None:
            self._latent = self._latent + (encoded - before)
        if not seen:
            return Posterior(encoded if self._latent is None else self._latent, alarm=self._alarm)
        cost = Cost(model, seen, config.cost)
        start = first_guess(cost, config, encoded) if self._latent is None else self._latent
        self._seeker.restart()
        steps = list(islice(seek(cost, start, config, self._seeker), config.steps + 1))
        self.costs = [reached for reached, _ in steps]
        _, self._latent = min(steps, key=lambda step: step[0])
        missed = Cost(model, seen, "overlap")(self._latent)
        alarm = f"the prediction misses {missed:.0%} of the measured beam"
        self._alarm = alarm if missed > ALARM_OVERLAP else ""
        return Posterior(self._latent, alarm=self._alarm)

    def save(self) -> State:
        return super().save() | {"latent": encode(self._latent), "seeker": self._seeker.save()}

    def load(self, state: State) -> None:
        super().load(state)
        self._latent = decode(state["latent"])
        self._seeker.load(state["seeker"])
