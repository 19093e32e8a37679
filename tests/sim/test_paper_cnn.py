"""The convolutional model at both ends: as the simulator's plant, and in the running service."""

import pytest

from beamhelm_sim import example
from rig.service import Service

INCOMING = """
[loops.latent.incoming]
prefix = "SIM:VCC:image1:"
pixel_m = 8e-6
axis_px = [130, 120]
flip = [1, 0]
"""


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    usual = example.latent_loop(tmp_path_factory.mktemp("unused"))
    return usual.replace('tracker = "auto"', 'model = "paper-cnn"') + INCOMING


@pytest.fixture(scope="module")
def simulator(simulate, loops, tmp_path_factory):
    config = tmp_path_factory.mktemp("linac") / "beamhelm.toml"
    config.write_text(loops)
    with simulate(config) as started:
        yield started


def test_the_service_follows_a_step_that_only_the_incoming_camera_shows(sim, loops, tmp_path):
    def follows(status):
        if not status.estimate or status.estimate.alarm or status.estimate.stale:
            return False
        found = status.estimate.quantities
        length_m = pytest.approx(sim.get("SIM:LI:TRUE:IP:bunch_length"), rel=0.05)
        return found["input:x_offset"].value > 70e-6 and found["IP:bunch_length"].value == length_m

    sim.search_port = sim.port
    with Service(tmp_path, loops, [sim]) as service:
        assert sim.put("SIM:LI:x_offset:SP", 110e-6)
        service.wait(follows, "latent", 300)
        assert "Traceback" not in service.log
