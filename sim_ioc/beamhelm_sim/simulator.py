"""`beamhelm sim`: builds the machines that a configuration needs, and serves them."""

import asyncio
import logging
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Protocol

import numpy as np

from beamhelm.core.config.file import Config
from beamhelm.core.config.loop import LoopConfig
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.loops.seek.config import SeekLoop
from beamhelm_sim import network
from beamhelm_sim.faults import list_faults
from beamhelm_sim.ioc import Ioc
from beamhelm_sim.options import PlantKind
from beamhelm_sim.plant_process import PlantProcess
from beamhelm_sim.records import Database


class Simulated(Protocol):
    period_s: float

    async def tick(self, time_s: float, elapsed_s: float, stamp_s: float) -> None:
        """Move on to `time_s` since the start, and post the result with this timestamp."""


def simulate(config: Config, plant: PlantKind | None, seed: int, interface: str, port: int) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    network.claim_environment(interface, port)
    # caproto warns of every monitor update that it drops, which is what we ask it to do.
    logging.getLogger("caproto").setLevel(logging.ERROR)
    with ExitStack() as plants, suppress(asyncio.CancelledError, KeyboardInterrupt):
        asyncio.run(_serve(config, plant, seed, plants, interface, port))


async def _serve(
    config: Config, plant: PlantKind | None, seed: int, plants: ExitStack, interface: str, port: int
) -> None:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    database, loops = Database(), config.loops.values()
    builds = []
    if orbit_loops := [loop for loop in loops if isinstance(loop, OrbitLoop)]:
        builds.append(_ring(database, orbit_loops, plant, seed, plants))
    linac_loops = [one for one in loops if isinstance(one, LatentLoop | SeekLoop) or one.upstream]
    if linac_loops:
        builds.append(_linac(database, linac_loops, plant, seed, plants))
    for name, loop in config.loops.items():
        if loop not in (*orbit_loops, *linac_loops):
            print(f"{name}: not simulated, since it is on neither a ring nor a linac", flush=True)
    machines = await asyncio.gather(*builds)
    for machine in machines:
        await machine.tick(0.0, 0.0, time.time())
    # A loop may have another loop's status as a permit, and that is the service's to serve.
    for name in list(database):
        if name.startswith(tuple(f"{config.service.prefix}{loop}:" for loop in config.loops)):
            del database[name]
    list_faults(database)
    network.check_names(database, interface)
    ioc = Ioc(database, config.service.prefix)

    async def announce(_: object) -> None:
        print(network.greeting(len(database), interface, port), flush=True)

    serving = asyncio.create_task(ioc.run(startup_hook=announce))
    try:
        await asyncio.gather(serving, ioc.feed_monitors(), *map(_keep_time, machines))
    finally:
        ioc.drop_clients()


async def _ring(
    database: Database,
    loops: Sequence[OrbitLoop],
    kind: PlantKind | None,
    seed: int,
    plants: ExitStack,
) -> Simulated:
    from beamhelm_sim.ring import SimulatedRing, read_ring
    from beamhelm_sim.ring_plant import TableRing

    wiring, response = read_ring(loops)
    plant = plants.enter_context(
        PlantProcess(partial(TableRing, loops[0], wiring, response, kind, seed))
    )
    ring = SimulatedRing(database, loops, wiring, response, plant, np.random.default_rng([seed, 0]))
    print(f"ring:  {await plant.started()}", flush=True)
    return ring


async def _linac(
    database: Database,
    loops: Sequence[LoopConfig],
    kind: PlantKind | None,
    seed: int,
    plants: ExitStack,
) -> Simulated:
    from beamhelm_sim.linac import LinacProcess, SimulatedLinac
    from beamhelm_sim.linac_plant import InstrumentedLinac

    model = next((loop.model for loop in loops if isinstance(loop, LatentLoop)), None)
    plant: LinacProcess = plants.enter_context(
        PlantProcess(partial(InstrumentedLinac, model, kind, seed))
    )
    info = await plant.started()
    print(f"linac: {info.plant}", flush=True)
    return SimulatedLinac(database, loops, info, plant, np.random.default_rng([seed, 1]))


async def _keep_time(machine: Simulated) -> None:
    """Tick on a fixed grid. Ticks that a slow plant has overrun are skipped, never queued."""
    start_s = last_s = time.monotonic()
    while True:
        await asyncio.sleep(machine.period_s - (time.monotonic() - start_s) % machine.period_s)
        now_s = time.monotonic()
        await machine.tick(now_s - start_s, now_s - last_s, time.time())
        last_s = now_s
