"""The paper's system model as the simulator's ring."""

import numpy as np
import torch

from beamhelm.core.arrays import Floats
from beamhelm.loops.orbit.learned.model import OrbitModel
from beamhelm.studies.orbit.paper_networks import SystemModel
from beamhelm.studies.training.epochs import load_arrays


class LearnedPlant:
    """One machine, known to the system model by its uncorrected orbit. It never loses the beam."""

    def __init__(self, system: SystemModel, uncorrected: Floats) -> None:
        self._system = system.eval()
        self._uncorrected = torch.tensor(uncorrected[None], dtype=torch.float32)

    def respond(self, settings: Floats) -> Floats:
        with torch.inference_mode():
            kicks = torch.tensor(settings[None], dtype=torch.float32)
            return np.asarray(self._system(self._uncorrected, kicks)[0].numpy(), dtype=float)


def learned_plant(model: OrbitModel, seed: int) -> LearnedPlant:
    system = SystemModel(model.response)
    load_arrays(system, model.weights("system"))
    return LearnedPlant(system, model.machines[seed % len(model.machines)])
