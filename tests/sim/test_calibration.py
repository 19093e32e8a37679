"""`beamhelm calibrate`, in the service, on the simulated linac."""

import re

import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.loopback import loopback_environment
from rig.service import Service

LOOP = """
[loops.latent]
kind = "latent"
tracker = "none"
permits = [{ pv = "SIM:LI:BEAM_ON", equals = 1 }]

[loops.latent.cameras.xtcav]
place = "IP"
prefix = "SIM:CAM:"
pixel_m = 10e-6
um_per_deg = "SIM:CAL"
frequency_hz = 11.424e9
dipole = false
blur_px = [0.8, 0.8]
phase = { pv = "SIM:PHASE", readback_pv = "SIM:PHASE:RB", min = 80, max = 100, max_step = 2 }
"""


def test_a_scan_finds_the_simulators_streak_and_puts_the_phase_back(
    simulate, tmp_path, monkeypatch
):
    service = Service(tmp_path, LOOP)
    with simulate(service.config) as sim:
        service.environment |= loopback_environment(service.ca_port, sim.port)
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", f"127.0.0.1:{sim.port}")
        with service:
            service.wait(lambda status: status.counts.get("measured"), "latent")
            words = [
                "calibrate",
                "streak",
                "latent",
                "--shots=1",
                "-y",
                f"--config={service.config}",
            ]
            output = CliRunner().invoke(command_tree(), words, catch_exceptions=False).output
        um_per_deg = float(re.search(r"\((\S+) um/deg\)", output)[1])
        assert um_per_deg == pytest.approx(sim.get("SIM:CAL"), rel=0.15)
        assert sim.get("SIM:PHASE") == 90
