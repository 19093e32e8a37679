"""Where a study's true beams come from: fresh physics, or a data set that was held back."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr, ndtri

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.model import Card, LatentModel
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.projections import observe
from beamhelm.store.beams import BeamSet
from beamhelm.studies.executor import sample_rng
from beamhelm.studies.latent.rig import Rig, Truth

if TYPE_CHECKING:
    from beamhelm.physics.linac.plant import LinacPlant

# Data sets draw from lower streams, so no seed can give a beam that a model has seen.
_STREAM = 7


@dataclass(frozen=True)
class BeamSource:
    """A model and its test beams. It pickles; each worker loads the rest once."""

    model: Path | None = None
    seed: int = 0
    data: Path | None = None
    """Unset, the model's own linac is simulated."""
    particles: int = 100_000
    exact: bool = True
    """Whether the diagnostics' calibrations are exact."""
    spot_image: Path | None = None
    """A measured incoming spot. It replaces the linac's rings, lobes and hot spots."""

    @property
    def rig(self) -> Rig:
        return _rig(self.model, self.exact)

    def check(self, samples: int) -> None:
        card = self.rig.model.card
        if not card.beamline.tcavs:
            raise BeamhelmError("the model's beamline has no TCAV to track from")
        if self.data is None and card.source is None:
            raise BeamhelmError("this model was trained on imported beams; name others with --data")
        if self.data:
            _check_held_out(self._beams(self.data), self.rig.model, samples)
            return
        line, theirs = card.beamline, load_linac(str(card.source)).beamline
        # A model from an older release lacks the inputs that a linac now gets by default.
        kept = tuple(one for one in theirs.inputs if one.name in line.input_names)
        if theirs.model_copy(update={"inputs": kept}) != line:
            raise BeamhelmError(f"{card.source} is not the model's beamline")

    def _beams(self, path: Path) -> BeamSet:
        return _beam_set(path, self.model)

    def rng(self, index: int, case: int = 0) -> np.random.Generator:
        return sample_rng(self.seed, index, _STREAM, case)

    def truth(self, index: int, **fixed: float) -> Truth:
        """`fixed` gives inputs of the linac other values than the drawn ones."""
        if self.data:
            beams = self._beams(self.data)
            return Truth(beams.settings[index], beams.beam(index))
        rng, card = self.rng(index), self.rig.model.card
        line = card.beamline
        settings = np.where(_varied(card), rng.uniform(line.low, line.high), line.nominal)
        return self.simulate(settings, rng, **fixed)

    def simulate(self, settings: Floats, rng: np.random.Generator, **fixed: float) -> Truth:
        card = self.rig.model.card
        plant = _plant(str(card.source), self.particles, self.spot_image)
        given = dict(zip(card.beamline.input_names, settings, strict=True)) | fixed
        given |= dict.fromkeys(("ring", "lobes", "hot_spot") if self.spot_image else (), 0.0)
        every = np.array([given.get(one.name, one.nominal) for one in plant.beamline.inputs])
        incoming, *clouds = plant.track(every, rng)
        beam = observe(incoming, clouds, card.beamline.image_half_width_m, card.pixels)
        return Truth(settings, beam, clouds)

    def drifted(
        self, settings: Floats, elapsed_s: float, config: LatentLoop, rng: np.random.Generator
    ) -> Floats:
        """The settings after they have drifted and jittered as the configuration says they do."""
        card = self.rig.model.card
        line = card.beamline
        correlation = (1 - config.jitter**2 / 2) * np.exp(-elapsed_s / config.drift_time_s)
        normal = ndtri((settings - line.low) / (line.high - line.low))
        normal = rng.normal(correlation * normal, np.sqrt(1 - correlation**2))
        moves = np.array(_varied(card)) & [not one.slow for one in line.inputs]
        return np.where(moves, line.low + (line.high - line.low) * ndtr(normal), settings)


def _check_held_out(beams: BeamSet, model: LatentModel, samples: int) -> None:
    if beams.pixels != model.card.pixels:
        raise BeamhelmError(
            f"{beams.path} has {beams.pixels} pixels a side, and the model {model.card.pixels}"
        )
    if len(beams) < samples:
        raise BeamhelmError(
            f"{beams.path} has {len(beams)} beams, and {samples} are needed; lower --samples"
        )
    # The bundle keeps its first training beams' latents, by which they are known in any set.
    rows = range(min(samples, 25))
    latents = model.encode(beams.settings[rows], beams.images(rows))
    apart = np.abs(latents[:, None, :3] - model.examples[:, :3]).max(axis=2).min(axis=1)
    if beams.fingerprint == model.card.data or np.median(apart) < 1e-5:
        raise BeamhelmError(f"the model was trained on the beams of {beams.path}; name others")


def _varied(card: Card) -> list[bool]:
    return [name in card.varied for name in card.beamline.input_names]


_model = cache(load_model)


@cache
def _rig(model: Path | None, exact: bool) -> Rig:
    return Rig(_model(model), exact)


@cache
def _beam_set(path: Path, model: Path | None) -> BeamSet:
    card = _model(model).card
    return BeamSet(path, card.beamline, rest_nominal=card.source is not None)


@cache
def _plant(source: str, particles: int, spot_image: Path | None) -> "LinacPlant":
    # Cheetah is an extra, and a data set does without it.
    from beamhelm.physics.linac.plant import LinacPlant

    linac = load_linac(source)
    beam = linac.beam.model_copy(update={"spot_image": spot_image or linac.beam.spot_image})
    return LinacPlant(linac.model_copy(update={"beam": beam}), particles)
