"""The commands and Python calls that work on files, each on a small and a large input."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm import api
from beamhelm.core.config.file import load_config
from beamhelm.engine.loop import Loop
from beamhelm.loops.assembly import assemble
from benchmarks.inputs import (
    camera_keys,
    record,
    swaying_machine,
    write_frames,
    write_lattice,
    write_lessons,
    write_ring,
)
from benchmarks.stopwatch import call, command, side_by_side


def run(quick):
    for label, uses, small, large in (
        (lambda n: f"{7 * n:,} × {n}", _tables, 4, 480),
        (lambda n: f"{4 * n} BPMs", _lattice, 8, 240),
        (lambda n: f"{n // 64} frames of {n}²", _frames, 256, 2048),
        (lambda n: f"{n} shots", _lessons, 20, 200),
        (lambda n: f"{n} machines", _orbit_learning, 40, 200),
        (lambda n: f"{n} beams", _latent_learning, 40, 120),
    ):
        sizes = small, small if quick else large
        with TemporaryDirectory() as one, TemporaryDirectory() as other:
            both = map(uses, (Path(one), Path(other)), sizes)
            yield from side_by_side(" → ".join(map(label, sizes)), *both)


def _tables(folder, correctors):
    config = write_ring(folder / "ring", correctors)
    yield "`pvs`", command("pvs", "--config", config)
    yield "`screens`", command("screens", folder / "screens", "--config", config)
    yield "`api.OrbitCorrector`", call(partial(api.OrbitCorrector, config), repeats=1)
    ring = api.OrbitCorrector(config)
    orbit_m = np.random.default_rng(3).normal(0, 1e-4, len(ring.bpms))
    yield "`OrbitCorrector.correct`", call(partial(ring.correct, orbit_m))
    recording = record(config, 200)
    yield "`replay`, 200 ticks", command("replay", recording)
    yield "`report`", command("report", recording, "--out", folder / "trip.html")
    for kind, out in (("CSV", folder / "out.csv"), ("HDF5", folder / "out.h5")):
        yield f"`export` to {kind}, 200 ticks", command("export", recording, out)


def _lattice(folder, cells):
    lattice = write_lattice(folder / "ring.lte", cells)
    yield "`init`", command("init", folder / "site", "--lattice", lattice)
    config = load_config(folder / "site/beamhelm.toml").loop("orbit")
    parts = assemble(config.model_copy(update={"holds": ()}))
    loop = Loop(parts, config, swaying_machine(parts))
    for _ in range(30):
        loop.tick()
    bpm, commands = parts.wiring.sensors[len(parts.wiring.sensors) // 4], api.commands
    for label, order in (
        ("locate", commands.LocateKick()),
        ("bump", commands.SetBump(name="one", offsets_m={bpm.name: 1e-5})),
        ("bump --at", commands.SetBump(name="one", at="QD#3", angle_rad={"x": 1e-6, "y": 1e-6})),
        ("reduce", commands.ReduceKicks(orbit_m=1e-6)),
    ):
        yield f"Working out `{label}`", call(partial(loop.command, order), repeats=1)


def _frames(folder, side):
    stack, keys = write_frames(folder / "stack.npy", side, side // 64), camera_keys(side)
    yield "`frame`", command("frame", stack)
    yield "`frame --dark`", command("frame", stack, "--dark", stack)
    yield "`track`", command("track", stack, *(f"--set={k}={v}" for k, v in keys.items()))
    yield "`api.BeamTracker`", call(partial(api.BeamTracker, "IP", **keys), repeats=1)
    camera, frame = api.BeamTracker("IP", **keys), np.array(np.load(stack, "r")[0])
    yield "`BeamTracker.track`", call(partial(camera.track, frame))
    yield "`BeamTracker.projections`", call(partial(camera.projections, camera.track(frame), "IP"))
    frames = np.load(stack, "r")
    yield "`BeamTracker.measure_tilt`", call(partial(_tilt, camera, frames), repeats=1)


def _tilt(camera, frames):
    camera.measure_tilt(frames, frames[:, :, ::-1])


def _lessons(folder, shots):
    frames, table, config = write_lessons(folder, shots)
    yield "`learn`", command("learn", "latent", frames, table, folder / "out", "--config", config)


def _orbit_learning(folder, machines):
    data, model, alone = folder / "data", folder / "model", ("--workers", 1)
    yield "`generate orbit`", command("generate", "orbit", data, "--samples", machines, *alone)
    yield "`train orbit --neural-only`", command("train", "orbit", data, model, "--neural-only")
    few = ("--samples", machines // 40, "--json", *alone)
    yield "`evaluate orbit`, on a fortieth", command("evaluate", "orbit", *few)


def _latent_learning(folder, beams):
    data, model, alone = folder / "data", folder / "model", ("--workers", 1)
    coarse = ("--samples", beams, "--particles", 2048, "--pixels", 32, *alone)
    yield "`generate latent`, coarse", command("generate", "latent", data, *coarse)
    brief = ("--epochs", 3, "--latent", 2)
    yield "`train latent`, 3 epochs", command("train", "latent", data, model, *brief)
    few = ("--samples", beams // 40, "--json", *alone)
    yield "`evaluate latent`, on a fortieth", command("evaluate", "latent", *few)
