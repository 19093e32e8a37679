"""An orbit loop on the toy ring, in memory."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from beamhelm.api.commands import (
    SetMode,
)
from beamhelm.core.config.guard import Condition
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.orbit.assembly import orbit_parts
from beamhelm.loops.orbit.config import OrbitLoop
from rig.toy_ring import ToyRing

CLOSE, STOP = SetMode(mode="closed", confirm=True), SetMode(mode="shadow")
PERMIT, HOLD = 0, 1


def toy(policy=None, ring=None, true_response=None):
    ring = ring or ToyRing(bpms=40, correctors=8)
    limits = {"low": -1e-3, "high": 1e-3, "max_step": 5e-5}
    wiring = Wiring(
        tuple(Sensor(n, n, "mm", 1e-3, n[-1].lower()) for n in ring.bpms),
        tuple(Actuator(n, n, "mrad", 1e-3, n[-1].lower(), **limits) for n in ring.correctors),
        (Condition(pv="CURRENT", min=0.5),),
        (Condition(pv="IDLE", equals=1),),
    )
    rng, error_m = np.random.default_rng(0), 1e-3 * ring.error_mm
    true = ring.response if true_response is None else true_response

    def sense(kicks, time_s):
        return error_m + true @ kicks + rng.normal(0, 1e-9, len(error_m)), {}

    config, machine = OrbitLoop(devices=""), MemoryMachine(wiring, sense)
    parts = orbit_parts(config, wiring, ring.response)
    loop = Loop(replace(parts, policy=policy(ring)) if policy else parts, config, machine)

    def run(ticks):
        return sum(loop.tick().sent for _ in range(ticks))

    run(4)
    return SimpleNamespace(loop=loop, machine=machine, ring=ring, error_m=error_m, run=run)
