from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from beamhelm.core.commands import SetMode, Step
from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.engine.loop import Loop
from beamhelm.loops.orbit.assembly import orbit_parts
from beamhelm.loops.orbit.config import OrbitLoop, SolverConfig
from rig.machine import RealisticMachine
from rig.toy_ring import ToyRing


def toy_wiring(ring, holds, devices):
    """`devices` holds more fields, by device name."""
    limits = {"low": -1e-3, "high": 1e-3, "max_step": 5e-5}
    return Wiring(
        tuple(Sensor(n, n, "mm", 1e-3, n[-1].lower(), **devices.get(n, {})) for n in ring.bpms),
        tuple(
            Actuator(
                *(n, n, "mrad", 1e-3, n[-1].lower()),
                **(limits | {"readback_pv": f"{n}:RB"} | devices.get(n, {})),
            )
            for n in ring.correctors
        ),
        (Condition(pv="CURRENT", min=0.5),),
        holds,
    )


@pytest.fixture(scope="session")
def closed_loop():
    """Closes an orbit loop on a toy ring in memory. `disturbance` gives kicks at each time.

    `habits` are those of `RealisticMachine`, and `edit` may change each proposal. The result's
    `polarity` multiplies each corrector's effect, and its `run` gives the next ticks.
    """

    def close(
        disturbance=lambda time_s: 0.0,
        factor=1.0,
        noise_m=1e-6,
        gain=0.5,
        kick_mrad=0.03,
        seed=0,
        y_share=1.0,
        command=None,
        habits=None,
        holds=(),
        devices=None,
        edit=None,
        solver=None,
        ticks_before=2,
        **guard,
    ):
        ring = ToyRing(bpms=40, correctors=8, seed=seed, kick_mrad=kick_mrad)
        rng, wiring = np.random.default_rng(seed), toy_wiring(ring, holds, devices or {})
        ring.error_mm[40:] *= y_share
        site = SimpleNamespace(ring=ring, errors_m=[], y_errors_m=[], polarity=np.ones(16))

        def sense(kicks, time_s):
            kicks = site.polarity * kicks + disturbance(time_s)
            orbit = 1e-3 * ring.error_mm + ring.response @ kicks
            site.errors_m.append(np.sqrt(np.mean(orbit**2)))
            site.y_errors_m.append(np.sqrt(np.mean(orbit[40:] ** 2)))
            return orbit + rng.normal(0, noise_m, len(orbit))

        site.machine = RealisticMachine(wiring, sense, rng, **(habits or {}))
        solver = SolverConfig(gain=gain, **(solver or {}))
        config = OrbitLoop(devices="", solver=solver, guard=GuardConfig(**guard))
        parts = orbit_parts(config, wiring, factor * ring.response)
        if edit:
            policy = parts.policy
            edited = SimpleNamespace(
                propose=lambda readings: edit(policy.propose(readings), readings),
                save=policy.save,
                load=policy.load,
                whole_move=policy.whole_move,
            )
            parts = replace(parts, policy=edited)
        site.loop = Loop(parts, config, site.machine)
        site.run = lambda ticks: [site.loop.tick() for _ in range(ticks)]
        # A step is announced from one that was proposed in shadow.
        site.run(ticks_before + isinstance(command, Step))
        site.loop.command(command or SetMode(mode="closed", confirm=True))
        return site

    return close
