import multiprocessing
import pickle

import cloudpickle
import pytest

from beamhelm.daemon import loader
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.loops.sources import Sources
from rig.toy_ring import ToyRing


@pytest.mark.parametrize("controller", ["least-squares", "svd"])
def test_a_controller_can_be_handed_over_from_the_process_that_read_its_files(tmp_path, controller):
    """Otherwise the worker reads the matrix itself, and a large loop misses deadlines."""
    ToyRing().write_tables(tmp_path)
    files = {"devices": tmp_path / "devices.csv", "response": tmp_path / "response.csv"}
    sources = Sources("orbit", OrbitLoop(controller=controller, **files))
    copy = pickle.loads(cloudpickle.dumps(sources))
    assert copy.parts.wiring == sources.parts.wiring
    assert copy.parts.policy.save() == sources.parts.policy.save()


def test_a_controller_that_cannot_be_pickled_is_left_to_the_worker(tmp_path, monkeypatch):
    ToyRing().write_tables(tmp_path)
    config = OrbitLoop(devices=tmp_path / "devices.csv", response=tmp_path / "response.csv")
    sources = Sources("orbit", config)
    sources.parts.policy.lock = multiprocessing.Lock()
    monkeypatch.setattr(loader, "Sources", lambda *_: sources)
    assert loader._read_files("orbit", config, config, None)[0] is None
