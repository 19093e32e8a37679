"""An orbit or feedback loop on a linear machine in memory, through the service's own tick."""

from dataclasses import replace

import numpy as np

from beamhelm.core.commands import SetMode
from beamhelm.core.config.guard import Condition
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.engine.loop import Loop
from beamhelm.loops.orbit.assembly import orbit_parts
from beamhelm.loops.orbit.config import OrbitLoop
from rig.machine import RealisticMachine


def wiring_for(response):
    """The first half of the BPMs and of the correctors is horizontal."""
    bpms, correctors = (
        [(f"{kind}{i:03}", "xy"[2 * i >= count]) for i in range(count)]
        for kind, count in zip(("BPM", "COR"), response.shape, strict=True)
    )
    limits = {"low": -1e-3, "high": 1e-3, "max_step": 5e-5}
    return Wiring(
        tuple(Sensor(name, name, "mm", 1e-3, plane) for name, plane in bpms),
        tuple(Actuator(name, name, "mrad", 1e-3, plane, **limits) for name, plane in correctors),
    )


class LinearLoop:
    """`orbit` is the real one with the correctors off, and `fault` what the BPMs add to it."""

    def __init__(
        self,
        response,
        orbit=0.0,
        true=None,
        noise_m=1e-6,
        controller="least-squares",
        wiring=None,
        machine=(),
        **solver,
    ):
        self.true = response if true is None else true
        self.orbit, self.fault = np.zeros(len(response)) + orbit, np.zeros(len(response))
        self.noise_m, self.rng = noise_m, np.random.default_rng(0)
        wiring = replace(wiring or wiring_for(response), permits=(Condition(pv="BEAM", min=0.5),))
        self.machine = RealisticMachine(wiring, self._sense, self.rng, **dict(machine))
        config = OrbitLoop(devices="", controller=controller, solver=solver)
        self.loop = Loop(orbit_parts(config, wiring, response), config, self.machine)
        self.names = [sensor.name for sensor in wiring.sensors]
        self.run(3)

    def _sense(self, kicks, time_s):
        self.real = self.orbit + self.true @ kicks
        return self.real + self.fault + self.rng.normal(0, self.noise_m, len(self.real))

    def close(self, ticks=0):
        self.announced = self.loop.command(SetMode(mode="closed", confirm=True)).message
        self.run(ticks)
        return self

    def run(self, ticks, orbit_step=0.0, fault_step=0.0):
        """The real orbit at each tick."""
        orbits = []
        for _ in range(ticks):
            self.orbit += orbit_step() if callable(orbit_step) else orbit_step
            self.fault += fault_step
            if proposal := self.loop.tick().proposal:
                self.rejected = [self.names.index(name) for name in proposal.rejected]
            orbits.append(self.real)
        return np.array(orbits)
