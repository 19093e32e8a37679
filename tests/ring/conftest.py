from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from beamhelm.nn.orbit.model import load_model
from beamhelm.physics.ring.lattice import load_ring


@pytest.fixture(autouse=True, scope="package")
def _one_thread():
    """These matrices are small, and idle BLAS threads spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def ring():
    return load_ring()


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def sdds():
    """ELEGANT's output for the .ele files beside it. `ens.orb` keeps only the monitors' rows."""
    return Path(__file__).parents[1] / "data" / "sdds"
