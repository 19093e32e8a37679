import os
import subprocess
from contextlib import contextmanager

import pytest
from caproto.sync import client

from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm_sim.fault_client import fault_states, request, switch_fault
from rig.service import BEAMHELM
from rig.waiting import PATIENCE_S, until


class Simulator:
    """`beamhelm sim` in its own process, seen through caproto's client."""

    def __init__(self, config, pulse_pv):
        self.config, self.port = config, free_port()
        self.environment = os.environ | loopback_environment(self.port)
        self.pulse_pv = pulse_pv
        self._log = config.parent / f"sim{self.port}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*BEAMHELM, "sim", "--config", config],
                env=self.environment,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    def read(self, pv, data_type="time"):
        return request(client.read, pv, data_type=data_type, timeout=10)

    def get(self, pv):
        return self.read(pv).data[0]

    def put(self, pv, value):
        return request(client.write, pv, value, notify=True, timeout=10).status.success

    def next(self, pv):
        """A reading that was begun after this call; one may be under way already."""
        for _ in range(2):
            before = self.read(pv).metadata.timestamp
            until(lambda before=before: self.read(pv).metadata.timestamp > before)
        return self.read(pv)


@pytest.fixture(scope="session")
def simulate():
    @contextmanager
    def start(config, pulse_pv="SIM:LI:TRUE:inputs"):
        """`pulse_pv` is one that is posted on every pulse."""
        sim = Simulator(config, pulse_pv)
        try:
            until(lambda: "serving" in sim.log or sim.process.poll() is not None)
            assert sim.process.poll() is None, sim.log
            yield sim
        finally:
            sim.process.terminate()
            sim.process.wait(PATIENCE_S)

    return start


@pytest.fixture
def sim(simulator, monkeypatch):
    """The module's simulator, which afterwards shows no fault."""
    for name, value in loopback_environment(simulator.port).items():
        monkeypatch.setenv(name, value)
    yield simulator
    for fault, state in fault_states().items():
        if state != "off":
            switch_fault(fault, ["off"])
    simulator.next(simulator.pulse_pv)
    assert "Traceback" not in simulator.log
