import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from threadpoolctl import threadpool_limits

from beamhelm.core.loopback import free_port, loopback_environment

# libca reads the environment once, at its first call, so this must come before any test.
os.environ.update(loopback_environment(free_port()))
# For torch and the tests' child processes, as `_one_thread` is for what is loaded already.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
# A shell's background job ignores Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis mixes in the constants of whichever of our modules are loaded, and has no setting for
# it. A test's examples would then depend on the tests that ran before it.
providers.is_local_module_file = lambda path: False


def pytest_collection_modifyitems(items):
    """The long tests start first, so that none is left to run alone at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("system", "sim"))


@pytest.fixture(scope="session")
def shared_data():
    """Other people's files, which may not be copied into this project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside sample files are not beside this checkout")
    return folder


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """These matrices are small, and idle BLAS threads spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def ring():
    from beamhelm.physics.ring.lattice import load_ring

    return load_ring()


@pytest.fixture(scope="session")
def orbit_model():
    from beamhelm.loops.orbit.learned.model import load_model

    return load_model()


@pytest.fixture(scope="session")
def sdds():
    """ELEGANT's output for the .ele files beside it. `ens.orb` keeps only the monitors' rows."""
    return Path(__file__).parent / "data" / "sdds"


@pytest.fixture(scope="session")
def beam_source():
    """The shipped latent model, and fresh beams from the physics."""
    from beamhelm.studies.latent.beams import BeamSource

    return BeamSource(seed=5, particles=32_768)


@pytest.fixture(scope="session")
def rig(beam_source):
    return beam_source.rig


@pytest.fixture(scope="session")
def latent_model(rig):
    return rig.model


@pytest.fixture(scope="session")
def truths(beam_source):
    return [beam_source.truth(index) for index in range(8)]


@pytest.fixture(scope="session")
def deck_truths():
    """The first four `held-out` beams of benchmarks/facet2_deck.py, with their (z,E) at the IP."""
    from beamhelm.core.beam import Beam, Cloud
    from beamhelm.studies.latent.rig import Truth

    kept, truths = dict(np.load(Path(__file__).parent / "data" / "facet2-deck.npz")), []
    for index, inputs in enumerate(kept["settings"]):
        centroid, covariance, scalars = (
            kept[k][index] for k in ("centroid", "covariance", "scalars")
        )
        beam, coordinates = Beam(centroid, covariance, None, scalars, None), np.zeros((6, 16_384))
        # They are stored in thousandths of the rms size.
        coordinates[4:] = kept["particles"][index] / 1000 * beam.size[-1, 4:, None]
        truths.append(
            Truth(inputs, beam, [Cloud(coordinates, centroid[-1, 5], scalars[-1, 0])] * 5)
        )
    return truths


@pytest.fixture
def own_linac(tmp_path, pytestconfig):
    """The manual's example, beside a lattice that Cheetah itself has saved."""
    import cheetah
    import torch

    t = torch.tensor
    elements = [
        cheetah.Cavity(t(3.0), t(50e6), t(0.0), t(2856e6), "traveling_wave", name="rf"),
        cheetah.Marker(name="exit"),
        cheetah.Quadrupole(t(0.2), t(1.0), name="quad"),
        cheetah.Drift(t(1.0), name="drift"),
        cheetah.Quadrupole(t(0.2), t(-2.0), name="fixed"),
        cheetah.Drift(t(2.0), name="last"),
        cheetah.Marker(name="dump"),
    ]
    cheetah.Segment(elements, name="stand").to_lattice_json(str(tmp_path / "lattice.json"))
    (tmp_path / "linac.toml").write_text(
        re.findall(
            r"(?s)```toml\n(.*?)```", (pytestconfig.rootpath / "docs/linac.md").read_text("utf-8")
        )[0]
    )
    return tmp_path / "linac.toml"


@pytest.fixture(scope="session")
def facet():
    """Give it a generator with each call. Its own would depend on the tests that ran before."""
    from beamhelm.physics.linac.loading import load_linac
    from beamhelm.physics.linac.plant import LinacPlant

    return LinacPlant(load_linac("facet2"), particles=16_384, pixels=128)
