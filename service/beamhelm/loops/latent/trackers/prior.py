"""What is assumed of the latent vector before any beam is seen, and what readbacks add."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import Observation, Readback
from beamhelm.loops.latent.trackers.algebra import inverse


@dataclass(frozen=True, slots=True)
class Prior:
    """Trackers fit a `point` of zero mean and unit covariance, from which the latent follows.

    Where the latent holds the inputs exactly, each element of the point is one input: its distance
    from the middle of its range, or its offset from its readback.
    """

    centre: Floats
    basis: Floats
    inverse_basis: Floats
    readbacks: dict[str, float]
    """The readbacks by input, each in its own unit."""
    standardised: Floats
    """The readbacks in the point's order, over each range's rms; zero where there is none."""
    complete: bool
    """Whether every configured readback is current."""

    def latent(self, point: Floats) -> Floats:
        return self.centre + point @ self.basis.T

    def point(self, latent: Floats) -> Floats:
        return self.inverse_basis @ (latent - self.centre)


class InputReadbacks(Checkpointed):
    """Keeps each readback until it is stale, since it may not come with every pulse."""

    checkpointed = ("_latest",)

    def __init__(self, model: LatentModel, config: LatentLoop) -> None:
        self._inputs, self._hold_s = model.inputs, config.stale_after_s
        inputs, size = model.inputs, model.size
        self.origin = inputs.origin if inputs.exact else np.zeros(size)
        self.axes = inputs.to_latent if inputs.exact else np.eye(size)
        self._inverse_axes = inverse(self.axes)
        self.offset_rms = np.ones(size)
        """The prior rms of each offset, over the rms of its input's range."""
        self.noise = np.zeros(size)
        """The noise of each readback, in the point's units."""
        self.read: Mask = np.zeros(size, bool)
        for name, one in config.measurements.items():
            if one.input is None:
                continue
            at = inputs.index(one.input)
            if not inputs.exact:
                raise BeamhelmError(
                    f"{name}: a readback needs a model with one latent dimension for each input"
                )
            unit = abs(one.scale) / inputs.rms[at]
            self.offset_rms[at] = one.offset_error * unit if one.offset_error else 1.0
            self.noise[at], self.read[at] = one.noise * unit / self.offset_rms[at], True
        self.slow: Mask = self.read | (inputs.exact and [one.slow for one in inputs.inputs])
        """The elements of the point that keep their value for hours."""
        self._latest: dict[str, list[float]] = {}
        """By input: the time and the value."""

    def prior(self, observations: Iterable[Observation], time_s: float) -> Prior:
        new = {one.input: [time_s, one.value] for one in observations if isinstance(one, Readback)}
        self._latest = {
            name: [then_s, value]
            for name, (then_s, value) in (self._latest | new).items()
            if 0 <= time_s - then_s <= self._hold_s
        }
        inputs, values = self._inputs, {name: value for name, (_, value) in self._latest.items()}
        standardised, rms = np.zeros(len(self.read)), np.ones(len(self.read))
        for name, value in values.items():
            at = inputs.index(name)
            standardised[at] = (value - inputs.mean[at]) / inputs.rms[at]
            rms[at] = self.offset_rms[at]
        centre = self.origin + self.axes @ standardised
        bases = self.axes * rms, self._inverse_axes / rms[:, None]
        return Prior(
            centre, *bases, values, standardised, len(values) == np.count_nonzero(self.read)
        )
