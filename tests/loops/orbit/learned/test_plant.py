import numpy as np
import pytest
import torch

from beamhelm.loops.orbit.learned.plant import LearnedRing
from beamhelm.studies.orbit.paper_networks import SystemModel


def test_the_learned_ring_is_the_system_model(orbit_model, rng):
    system = SystemModel(orbit_model.response).eval()
    system.load_state_dict({k: torch.tensor(v) for k, v in orbit_model.weights("system").items()})
    kicks = rng.normal(0, 30e-6, 48)
    inputs = (torch.tensor(np.float32([one])) for one in (orbit_model.machines[3], kicks))
    theirs = system(*inputs)[0].detach().numpy()
    assert LearnedRing(orbit_model, 3).respond(kicks) == pytest.approx(theirs, abs=1e-8)
