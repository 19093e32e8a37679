import numpy as np
import pytest

from beamhelm.studies.latent.beams import Supply


@pytest.fixture(scope="session")
def supply():
    """The shipped model, and fresh beams from the physics."""
    return Supply(seed=5, particles=32_768)


@pytest.fixture(scope="session")
def rig(supply):
    return supply.rig


@pytest.fixture(scope="session")
def model(rig):
    return rig.model


@pytest.fixture(scope="session")
def truths(supply):
    return [supply.truth(index) for index in range(8)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)
