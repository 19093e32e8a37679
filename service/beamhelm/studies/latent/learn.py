"""`learn`: what a loop would learn of the machine, from recorded shots with the TCAV on."""

import time
from pathlib import Path

import numpy as np

from beamhelm.core.camera import BadFrame
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.assembly import make_instrument
from beamhelm.loops.latent.calibrating import restore
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.instruments import Instrument
from beamhelm.loops.latent.lesson_file import save_lessons
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.observations import IncomingImage, Observation
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.tcav import TcavCamera
from beamhelm.loops.latent.tracking import ModelTracking
from beamhelm.store.frames import Shots
from beamhelm.store.table import Row, read_table

TIME_COLUMN = "time_s"
_YEAR_2000_S, _DAY_S = 946_684_800, 86_400


def learn(
    loop: LatentLoop, camera: str | None, frames: Shots, table: Path, out: Path, state: Path
) -> str:
    """The table has one row for each frame. Returns a report.

    Its columns are the loop's measurements by name, and the camera's keys that name PVs, each in
    its PV's unit. `time_s`, in seconds since 1970, is optional. `state` is the loop's state folder.
    """
    if camera is None and len(loop.cameras) == 1:
        (camera,) = loop.cameras
    if camera is None or camera not in loop.cameras:
        raise BeamhelmError(f"name one camera with --camera; there are {', '.join(loop.cameras)}")
    loop = loop.model_copy(update={"learning": loop.learning.model_copy(update={"start": None})})
    model = load_model(loop.model)
    tracking = ModelTracking(model, loop)
    if tracking.learner is None:
        raise BeamhelmError("this loop does not learn: it needs `auto`, and a measurement")
    read = read_table(table, [name for name, one in loop.measurements.items() if one.input])
    if len(read.rows) != len(frames):
        raise BeamhelmError(f"{table} has {len(read.rows)} rows for {len(frames)} frames")
    instruments = [make_instrument(name, loop, model) for name in (camera, *loop.measurements)]
    assert isinstance(instruments[0], TcavCamera)
    kept = restore(instruments[0], state)
    start_s, problems = time.time() - len(frames), []
    for index, (frame, row) in enumerate(zip(frames, read.rows, strict=True)):
        stamp_s = _stamp_s(row) or start_s + index
        shot = {one.name: _observe(one, Waveform(frame, stamp_s), row) for one in instruments}
        problems += [f"shot {index}, {why}" for why in _follow(tracking, shot, camera, stamp_s)]
    learner = tracking.learner
    if not learner.lessons.count:
        raise BeamhelmError(
            f"nothing could be learned; {next(iter(problems), 'readbacks are missing')}"
        )
    save_lessons(out, learner, model.digest)
    error = np.median(np.abs(learner.record[-10:, 0])) if len(learner.record) else np.nan
    return "\n".join(
        [
            *([f"using the calibrations in {kept}"] if kept else []),
            *problems[:10],
            f"{out}: learned from {learner.lessons.shots} of {len(frames)} shots. The last ones' "
            f"bunch lengths were predicted to {error:.2%} (median) without their frames.",
            "Name this file as the loop's `learning.start`.",
        ]
    )


def _stamp_s(row: Row) -> float | None:
    """Milliseconds, or seconds since a run began, would silently give the lessons a wrong age."""
    stamp_s = row.number(TIME_COLUMN)
    if stamp_s is not None and not _YEAR_2000_S < stamp_s < time.time() + _DAY_S:
        raise row.error(f"{TIME_COLUMN} is {stamp_s:g}; give a past time, in seconds since 1970")
    return stamp_s


def _observe(instrument: Instrument, frame: Waveform, row: Row) -> Observation | BadFrame | None:
    """None for a measurement that the row lacks."""
    values = dict(instrument.constants)
    for key, sensor in instrument.sensors.items():
        number = row.number(instrument.name if key == "value" else key)
        values[key] = np.nan if number is None else number * sensor.scale
    if np.isnan(values.get("value", 0.0)):
        return None
    seen = instrument.switched_off(values) or instrument.read(frame, values).observation
    assert not isinstance(seen, IncomingImage), "only the `auto` tracker learns"
    return seen


def _follow(
    tracking: ModelTracking,
    shot: dict[str, Observation | BadFrame | None],
    camera: str,
    stamp_s: float,
) -> list[str]:
    """Returns what was wrong with the shot."""
    problems = [f"{name}: {one}" for name, one in shot.items() if isinstance(one, BadFrame)]
    usable = {name: one for name, one in shot.items() if not isinstance(one, BadFrame)}
    if camera in usable:
        tracking.follow(Pulse(stamp_s, stamp_s, stamp_s, usable))
        if (estimate := tracking.estimate()) and estimate.alarm:
            problems.append(estimate.alarm)
    return problems
