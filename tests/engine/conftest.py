from types import SimpleNamespace

import numpy as np
import pytest

from beamhelm.core.commands import SetMode, Step
from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.orbit.assembly import orbit_parts
from beamhelm.loops.orbit.config import OrbitLoop, SolverConfig
from rig.toy_ring import ToyRing


class LaggingMachine(MemoryMachine):
    """Supplies close a share of their gap on each tick, and readbacks are noisy and coarse."""

    def __init__(self, wiring, sense, share, noise_rad, quantum_rad, rng):
        super().__init__(wiring, lambda _, time_s: sense(self.kicks, time_s))
        self.kicks, self.rows = self.setpoints.copy(), wiring.readback_rows
        self.share, self.noise_rad, self.quantum_rad, self.rng = share, noise_rad, quantum_rad, rng

    def read(self):
        self.kicks += self.share * (self.setpoints - self.kicks)
        snapshot = super().read()
        readbacks = self.kicks + self.rng.normal(0, self.noise_rad, len(self.kicks))
        snapshot.values[self.rows] = np.round(readbacks / self.quantum_rad) * self.quantum_rad
        return snapshot


@pytest.fixture(scope="session")
def closed_loop():
    """Closes least squares on a toy ring in memory. `disturbance` gives kicks at each time."""

    def close(
        disturbance=lambda time_s: 0.0,
        factor=1.0,
        noise_m=1e-6,
        share=1.0,
        noise_rad=0.0,
        quantum_rad=1e-15,
        gain=0.5,
        kick_mrad=0.03,
        seed=0,
        y_share=1.0,
        command=None,
        **guard,
    ):
        ring, rng = (
            ToyRing(bpms=40, correctors=8, seed=seed, kick_mrad=kick_mrad),
            np.random.default_rng(seed),
        )
        wiring = Wiring(
            tuple(Sensor(n, n, "mm", 1e-3, n[-1].lower()) for n in ring.bpms),
            tuple(
                Actuator(
                    n,
                    n,
                    "mrad",
                    1e-3,
                    n[-1].lower(),
                    low=-1e-3,
                    high=1e-3,
                    max_step=5e-5,
                    readback_pv=f"{n}:RB",
                )
                for n in ring.correctors
            ),
            (Condition(pv="CURRENT", min=0.5),),
        )
        ring.error_mm[40:] *= y_share
        errors_m, y_errors_m = [], []

        def sense(kicks, time_s):
            orbit = 1e-3 * ring.error_mm + ring.response @ (kicks + disturbance(time_s))
            errors_m.append(np.sqrt(np.mean(orbit**2)))
            y_errors_m.append(np.sqrt(np.mean(orbit[40:] ** 2)))
            return orbit + rng.normal(0, noise_m, len(orbit)), {}

        machine = LaggingMachine(wiring, sense, share, noise_rad, quantum_rad, rng)
        response = factor * ring.response
        config = OrbitLoop(devices="", solver=SolverConfig(gain=gain), guard=GuardConfig(**guard))
        parts = orbit_parts(config, wiring, response)
        loop = Loop(parts, config, machine)
        loop.tick()
        loop.tick()
        if isinstance(command, Step):
            loop.tick()  # A step is announced from one that was proposed in shadow.
        loop.command(command or SetMode(mode="closed", confirm=True))
        return SimpleNamespace(
            loop=loop, machine=machine, errors_m=errors_m, y_errors_m=y_errors_m, ring=ring
        )

    return close
