"""Rings, recordings and camera frames of any size, to time the interfaces on."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np

from beamhelm.core.camera import Calibration
from beamhelm.core.commands import SetMode
from beamhelm.core.config.file import load_config
from beamhelm.engine.loop import Loop
from beamhelm.loops.sources import Sources
from beamhelm.physics.camera import Screen
from beamhelm.store.flight.recorder import Recorder
from benchmarks.bench_frame import two_bunches
from benchmarks.ioc_ring import LOOP, Site
from rig.recorded import START_S, Machine

LATTICE = """
D: DRIF, L=1
QF: KQUAD, L=0.3, K1=1.3
QD: KQUAD, L=0.3, K1=-1.2
B: CSBEND, L=1, ANGLE={angle_rad}
C: KICKER, L=0.1
M: MONI
CELL: LINE=(QF,M,C,D,B,M,QD,M,D,B,M,D)
RING: LINE=({cells}*CELL)
"""


def write_lattice(path, cells):
    """A FODO ring with four BPMs and one corrector in each cell."""
    path.write_text(LATTICE.format(angle_rad=np.pi / cells, cells=cells))
    return path


def write_ring(folder, correctors):
    """The files of `ioc_ring`'s ring, with no IOC started."""
    folder.mkdir()
    Site(folder, correctors, iocs=1, shot_s=1, waveforms=False, pva=False)
    (folder / "beamhelm.toml").write_text(LOOP.format(period_s=0.1))
    return folder / "beamhelm.toml"


def record(config, ticks):
    """Closes the loop on a swaying orbit in memory, and gives the recording's folder."""
    sources = Sources("orbit", load_config(config).loop("orbit"))
    response, rng = sources.parts.response, np.random.default_rng(1)
    sway_rad = rng.normal(0, 5e-6, response.shape[1])

    def sense(kicks_rad, time_s):
        noise_m = rng.normal(0, 1e-6, len(response))
        return response @ (kicks_rad + sway_rad * np.sin(time_s / 10)) + noise_m, {}

    machine = Machine(sources.parts.wiring, sense)
    machine.conditions[:] = 200.0
    recorder = Recorder(config.parent / "recording", 1e10, lambda: sources.checkpoint(loop))
    loop = Loop(sources.parts, sources.config, machine, recorder)
    recorder.maintain(0.0)
    for number in range(ticks):
        if number == 15:
            loop.command(SetMode(mode="closed", confirm=True))
            recorder.checkpoint()
        loop.tick()
        recorder.maintain(machine.time_s)
    recorder.close()
    assert loop.mode == "closed", loop.reason
    return config.parent / "recording"


def lengthen(folder, copies, apart_s=0):
    """Repeats a recording's one segment, with the original in the middle.

    `apart_s`, a multiple of 10,000, moves only the ticks' own times, so that a time window finds
    one copy. A copy that was moved no longer fits its timestamps, and must not be replayed.
    """
    (segment,) = folder.glob("*.sqlite")
    original = segment.rename(segment.with_stem(f"{copies // 2 + 1:08d}"))
    for number in set(range(copies)) - {copies // 2}:
        copy = shutil.copy(original, segment.with_stem(f"{number + 1:08d}"))
        shifts_s = 0, apart_s * (number - copies // 2)
        times = (f'"wall_s":{(START_S + shift_s) // 10_000:.0f}' for shift_s in shifts_s)
        with closing(sqlite3.connect(copy)) as db, db:
            db.execute("PRAGMA journal_mode = OFF")
            db.execute("PRAGMA synchronous = OFF")
            db.execute("UPDATE ticks SET detail = replace(detail, ?, ?)", tuple(times))


def camera_keys(side):
    """A camera that sees the same field, however many pixels it has."""
    optics = {"streak": 12.0, "dispersion_m": 0.1, "energy_ev": 1e10}
    return {"pixel_m": 0.01 / side, **optics, "reference_px": side / 2}


def write_frames(path, side, shots):
    """A stack in which four different shots take turns."""
    rng = np.random.default_rng(2)
    screen = Screen(Calibration(**camera_keys(side)), (side, side), noise=0.006)
    frames = [screen.shoot_particles(*two_bunches(rng), rng) for _ in range(min(4, shots))]
    stack = np.lib.format.open_memmap(path, "w+", frames[0].dtype, (shots, side, side))
    for shot in range(shots):
        stack[shot] = frames[shot % 4]
    stack.flush()
    return path
