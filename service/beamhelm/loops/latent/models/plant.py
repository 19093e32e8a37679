"""A trained model standing in for the linac."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import ZE, Shapes
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.model import LatentModel


@dataclass(frozen=True, slots=True)
class Shot:
    """What a linac's diagnostics can see of a beam. Axes are as in `core.beam.Beam`."""

    centroid: Floats
    size: Floats
    scalars: Floats
    phase_spaces: Shapes
    """(z,E) on the standard window, [place, E, z]."""


class LearnedPlant:
    def __init__(self, model: LatentModel) -> None:
        self._model = model
        self.beamline = model.card.beamline

    def respond(self, settings: Floats) -> Shot:
        latent, model = self._model.encode(settings), self._model
        places = range(len(self.beamline.places))
        images = np.concatenate([model.shape(latent, place, [ZE]) for place in places])
        return Shot(*model.moments(latent), images)


def load_plant(path: Path | None) -> LearnedPlant:
    return LearnedPlant(load_model(path))
