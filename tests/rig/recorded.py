"""A loop on the toy ring in memory, recorded as the service records it."""

from dataclasses import replace

import numpy as np

from beamhelm.core.commands import SetMode
from beamhelm.core.config.file import load_config
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.sources import Sources
from beamhelm.store.flight.recorder import Recorder
from rig.toy_ring import ToyRing

START_S = 1.79e9
ORBIT = """[loops.orbit]
kind = "orbit"
devices = "devices.csv"
response = "response.csv"
permits = [{ pv = "SR:CURRENT", min = 0.5 }]
"""


class Machine(MemoryMachine):
    """Its wall clock starts at `START_S`. `meddle` may change each snapshot in place."""

    clock_s = START_S

    def meddle(self, snapshot):
        pass

    def read(self):
        snapshot = super().read()
        self.meddle(snapshot)
        stamps_s = snapshot.stamps_s + self.clock_s
        return replace(snapshot, wall_s=snapshot.wall_s + self.clock_s, stamps_s=stamps_s)


class RecordedLoop:
    """Without `sense`, the orbit is `plant @ (setpoints + kicks) + errors_m`, with noise."""

    def __init__(self, folder, sense=None, toml=ORBIT, ring=None, budget=1e9, **options):
        self.ring, self.rng = ring or ToyRing(), np.random.default_rng(0)
        self.plant, self.errors_m = self.ring.response.copy(), 1e-3 * self.ring.error_mm
        self.kicks = np.zeros(len(self.ring.correctors))
        if not (folder / "devices.csv").exists():
            self.ring.write_tables(folder)
        (folder / "beamhelm.toml").write_text(toml)
        ((name, config),) = load_config(folder / "beamhelm.toml").loops.items()
        sources = Sources(name, config)
        self.machine = Machine(sources.parts.wiring, sense or self.orbit)
        self.folder = options.pop("into", folder / "state" / name / "recording")
        self.recorder = Recorder(
            self.folder, budget, lambda: sources.checkpoint(self.loop), **options
        )
        self.loop = Loop(sources.parts, config, self.machine, self.recorder)
        self.recorder.maintain(0.0)

    def orbit(self, setpoints, time_s):
        noise_m = self.rng.normal(0, 5e-7, len(self.errors_m))
        return self.errors_m + self.plant @ (setpoints + self.kicks) + noise_m, {}

    def ticks(self, count):
        for _ in range(count):
            self.loop.tick()
            self.recorder.note(self.loop.events)
            self.loop.events.clear()
            self.recorder.maintain(self.machine.time_s)
        return self

    def until(self, condition, most=600):
        for _ in range(most):
            if condition(self.ticks(1).loop):
                return self
        raise AssertionError(f"{self.loop.mode}: {self.loop.reason}; {self.loop.last.reason}")

    def command(self, command):
        reply = self.loop.command(command, "a test")
        self.loop.note("info", f"{command}: {reply.message}", "a test", command.by)
        self.recorder.checkpoint()
        return self

    def closed(self):
        return self.ticks(3).command(SetMode(mode="closed", confirm=True, by="operator"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.recorder.close()
