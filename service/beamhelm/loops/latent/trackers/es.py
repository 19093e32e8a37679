"""The `es` tracker: the paper's bounded extremum seeking on the latent vector."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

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
from beamhelm.loops.latent.trackers.tracker import Posterior
from beamhelm.solvers.extremum_seeking import Seeker

_OFFSETS = ("x_offset", "y_offset")
_STEEPEST = 10.0
_AXES_OF_A_WIDE_MODEL = 16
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
    guess, axes = np.zeros(model.size), _axes(model, config)
    if config.start == "nearest":
        guess[:axes] = cost.nearest()[0, :axes]
    return guess


def _axes(model: LatentModel, config: SeekingConfig) -> int:
    """How many are tuned. Each one that (z,E) hardly shows slows the rest, and wanders itself."""
    slopes = np.sqrt(np.diag(model.visibility))
    visible = 1 + int(np.flatnonzero(slopes >= config.least_visibility * slopes.max())[-1])
    wide = any(one.slow for one in model.inputs.inputs)
    return min(visible, _AXES_OF_A_WIDE_MODEL) if wide else visible


def make_seeker(model: LatentModel, config: SeekingConfig) -> Seeker:
    """Steep axes get a smaller dither (eq. 2.5's alpha), or they alone would set the pace."""
    axes = _axes(model, config)
    slopes = np.sqrt(np.diag(model.visibility))[:axes]
    if config.least_visibility or axes < model.size:
        amplitude = config.amplitude * (slopes.min() / slopes) ** config.balance
    else:
        gentle = slopes.max() / _STEEPEST
        amplitude = config.amplitude * gentle / np.maximum(slopes, gentle)
    return Seeker(axes, config.gain, amplitude, config.dither, config.decay)


def seek(cost: Cost, start: Floats, seeker: Seeker) -> Iterator[tuple[float, Floats]]:
    """Each step's cost and latent, without end. The latent is `start` plus the feedback vector."""
    half_range, tuned = cost.model.half_range, slice(seeker.largest_step.size)
    position = start / half_range
    while True:
        latent = position * half_range
        measured = cost(latent)
        yield measured, latent
        position[tuned] = seeker.step(position[tuned], measured)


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
        steps = list(islice(seek(cost, start, self._seeker), config.steps + 1))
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
