from types import SimpleNamespace

import numpy as np
import pytest

from beamhelm.core.config.file import load_config
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble
from beamhelm.loops.orbit.config import RingConfig, SolverConfig
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.studies.site import simulated_site, write_site
from rig.small_ring import DECK


@pytest.fixture(scope="session")
def small_site(tmp_path_factory):
    """What `init` writes for a ring with a source point between two BPMs in each cell."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "ring.lte").write_text(DECK)
    write_site(folder, simulated_site(RingConfig(lattice=folder / "ring.lte")))
    return folder


@pytest.fixture
def on_pyat(small_site):
    """That site's loop in shadow, on pyAT's own closed orbit. Correctors are up to 3% off."""
    config = load_config(small_site / "beamhelm.toml").loop("orbit")
    config = config.model_copy(update={"solver": SolverConfig(gain=0.5)})
    ring, rng = load_ring(small_site / "ring.lte"), np.random.default_rng(0)
    lattice, bpms, kickers = ring.lattice.deepcopy(), ring.bpms.places, ring.correctors.places
    gains = rng.uniform(0.97, 1.03, len(kickers.indices))
    site = SimpleNamespace(lattice=lattice, gains=gains, points=None, orbits_m=[])

    def sense(setpoints, time_s):
        for index, plane, kick in zip(*kickers, gains * setpoints[:-1], strict=True):
            lattice[index].KickAngle[plane] = kick
        site.points = lattice.find_sync_orbit(0.0, range(len(lattice)))[1]
        site.orbits_m.append(bpms.positions(site.points))
        return rng.normal(site.orbits_m[-1], 0.1e-6), {}

    def run(ticks):
        for _ in range(ticks):
            site.loop.tick()

    parts = assemble(config)
    site.machine, site.run, site.sense = MemoryMachine(parts.wiring, sense), run, sense
    site.machine.conditions[:] = [100.0, 0.0]
    site.loop = Loop(parts, config, site.machine)
    run(15)
    return site
