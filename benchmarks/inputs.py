"""Rings, recordings and camera frames of any size, to time the interfaces on."""

import json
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
from beamhelm.store.table import write_table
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


def swaying_machine(parts):
    """A ring in memory that has beam, and whose orbit sways."""
    response, rng = parts.response, np.random.default_rng(1)
    sway_rad = rng.normal(0, 5e-6, response.shape[1])

    def sense(kicks_rad, time_s):
        noise_m = rng.normal(0, 1e-6, len(response))
        return response @ (kicks_rad + sway_rad * np.sin(time_s / 10)) + noise_m, {}

    machine = Machine(parts.wiring, sense)
    machine.conditions[: len(parts.wiring.permits)] = 200.0
    return machine


def record(config, ticks):
    """Records a closed loop that loses its beam on the last tick. Gives the recording's folder."""
    loaded = load_config(config)
    sources, folder = Sources("orbit", loaded.loop("orbit")), loaded.service.recording_dir("orbit")
    machine = swaying_machine(sources.parts)
    recorder = Recorder(folder, 1e10, lambda: sources.checkpoint(loop))
    loop = Loop(sources.parts, sources.config, machine, recorder)
    recorder.maintain(0.0)
    for number in range(ticks):
        if number == 15:
            loop.command(SetMode(mode="closed", confirm=True))
            recorder.checkpoint()
        if number == ticks - 1:
            assert loop.mode == "closed", loop.reason
            machine.conditions[:] = 0.0
        loop.tick()
        recorder.maintain(machine.time_s)
    recorder.note(loop.events)
    recorder.close()
    return folder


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


def write_lessons(folder, shots):
    """A latent loop with readbacks, and shots for `learn` in which four beams take turns."""
    from beamhelm.studies.latent.beams import BeamSource

    source, rng, camera = BeamSource(seed=5, particles=32_768), np.random.default_rng(4), "TCAV-IP"
    rig = source.rig
    four = [rig.render(source.truth(i), [*rig.readbacks, camera], 1, rng) for i in range(4)]
    taken, settings = [four[shot % 4] for shot in range(shots)], rig.config().cameras[camera]
    np.save(folder / "shots.npy", [one[camera].reshape(int(settings.rows), -1) for one in taken])
    rows = [[float(one[name]) for name in rig.readbacks] for one in taken]
    write_table(folder / "shots.csv", list(rig.readbacks), rows)
    tables = {f"measurements.{name}": one for name, one in rig.readbacks.items()}
    lines = ['[loops.latent]\nkind = "latent"']
    for name, table in (tables | {f"cameras.{camera}": settings}).items():
        keys = table.model_dump(exclude_defaults=True, exclude={"screen_in"})
        lines += [f"[loops.latent.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in keys.items())]
    (folder / "beamhelm.toml").write_text("\n".join(lines))
    return folder / "shots.npy", folder / "shots.csv", folder / "beamhelm.toml"
