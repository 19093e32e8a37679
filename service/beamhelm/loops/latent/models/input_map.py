"""The linear relation between a model's latent vector and its named inputs."""

from collections.abc import Callable, Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beamline
from beamhelm.core.errors import BeamhelmError

_PROBES = 512
# The most that the map may miss of any input, over its rms, and still count as exact.
_EXACT = 1e-3


class InputMap:
    """Found by regression on the encoder, so that every model and every stored bundle has one.

    Inputs are standardised: `(setting - mean) / rms`, over the training beams.
    """

    def __init__(
        self,
        beamline: Beamline,
        varied: Sequence[str],
        encode: Callable[[Floats], Floats],
        examples: Floats,
    ) -> None:
        chosen = np.isin(beamline.input_names, varied)
        self.inputs = [one for one in beamline.inputs if one.name in varied]
        self.names = [one.name for one in self.inputs]
        drawn = np.random.default_rng(0).uniform(
            beamline.low, beamline.high, (_PROBES, len(chosen))
        )
        latents = encode(np.where(chosen, drawn, beamline.nominal))
        self.mean: Floats = ((beamline.low + beamline.high) / 2)[chosen]
        self.rms: Floats = (beamline.high - beamline.low)[chosen] / 12**0.5
        standard = (drawn[:, chosen] - self.mean) / self.rms
        forward, _ = _regress(standard, latents)
        self.to_latent, self.origin = forward[:-1].T, forward[-1]
        """`latent = origin + to_latent @ standardised`"""
        self.fast_directions = self.to_latent[:, [not one.slow for one in self.inputs]]
        """The columns of the inputs that may change from pulse to pulse."""
        self._backward, self.missed = _regress(latents, standard)
        """The rms that the latent does not hold of each standardised input."""
        self.exact = len(self.names) == examples.shape[1] and bool(self.missed.max() < _EXACT)
        """Whether the latent is the inputs in other axes, as it is by default."""

    @property
    def from_latent(self) -> Floats:
        """The derivative of the standardised inputs, [input, latent]."""
        return self._backward[:-1].T

    def standardised(self, latent: Floats) -> Floats:
        """[..., input]"""
        standard: Floats = latent @ self._backward[:-1] + self._backward[-1]
        return standard

    def settings(self, latent: Floats) -> Floats:
        """In each input's own unit, [..., input]."""
        return self.mean + self.rms * self.standardised(latent)

    def index(self, name: str) -> int:
        if name not in self.names:
            raise BeamhelmError(
                f"the model has no input {name!r} that varies; it has {', '.join(self.names)}"
            )
        return self.names.index(name)

    def directions(self, names: Sequence[str]) -> Floats:
        """How far the latent moves for one of each input's unit, [latent, input]."""
        indices = [self.index(name) for name in names]
        return self.to_latent[:, indices] / self.rms[indices]


def _regress(causes: Floats, effects: Floats) -> tuple[Floats, Floats]:
    """Slopes with the intercept as their last row, and the rms that they leave."""
    design = np.column_stack([causes, np.ones(len(causes))])
    slopes = np.linalg.lstsq(design, effects)[0]
    return slopes, (design @ slopes - effects).std(axis=0)
