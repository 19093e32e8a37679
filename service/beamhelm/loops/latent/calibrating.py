"""Carries out the calibration commands, and keeps their results in the loop's state folder."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import BaseModel

from beamhelm.core.config.json_file import read_json
from beamhelm.core.errors import BeamhelmError, RefusedError
from beamhelm.core.protocols import Handler
from beamhelm.core.status import Outcome
from beamhelm.core.wiring import Actuator
from beamhelm.engine import moves
from beamhelm.loops.latent import commands
from beamhelm.loops.latent.calibrations import Dark, Resolution, ScannedStreak
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.geometry import Geometry
from beamhelm.loops.latent.policy import LatentPolicy
from beamhelm.loops.latent.procedures import SCAN_STEPS, DarkFrame, PhaseScan, ResolutionMeasurement
from beamhelm.loops.latent.tcav import TcavCamera
from beamhelm.loops.latent.tilt import Tilt
from beamhelm.store.atomic import write_atomically
from beamhelm.store.frames import read_dark

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop

_MAX_FILE_BYTES = 100_000


class CalibrationFile(BaseModel):
    """`calibration-CAMERA.json`. A dark frame lies beside it, as `dark-CAMERA.npy`."""

    version: Literal[1] = 1
    pv: str | None
    """The PV of the camera's frames. A calibration is not applied to another camera of the same
    name."""
    resolution: Resolution | None = None
    scan: ScannedStreak | None = None
    tilt: Tilt | None = None
    dark: Geometry | None = None


def phase_actuators(config: LatentLoop) -> tuple[Actuator, ...]:
    """The phase setpoints: one for each TCAV, which two cameras may share."""
    found: dict[str, Actuator] = {}
    for name, camera in config.cameras.items():
        if (phase := camera.phase) and phase.pv not in found:
            found[phase.pv] = Actuator(
                f"{name}:phase",
                phase.pv,
                "deg",
                low=phase.min,
                high=phase.max,
                max_step=phase.max_step,
                readback_pv=phase.readback_pv or "",
                tolerance=phase.tolerance,
            )
    return tuple(found.values())


class Calibrator:
    def __init__(self, policy: LatentPolicy) -> None:
        self._policy = policy
        self._cameras = {one.name: one for one in policy.instruments if isinstance(one, TcavCamera)}
        self._written = {
            name: (_contents(one), one.calibrations.dark) for name, one in self._cameras.items()
        }
        self.handlers: Mapping[str, Handler] = {
            commands.TakeDark.action: self._dark,
            commands.MeasureResolution.action: self._resolution,
            commands.ScanPhase.action: self._scan,
            commands.ForgetCalibration.action: self._forget,
        }

    def _camera(self, name: str) -> TcavCamera:
        chosen = [
            one for key, one in self._cameras.items() if name.casefold() in ("", key.casefold())
        ]
        if len(chosen) != 1 and name not in self._cameras:
            raise RefusedError(
                f"name one camera; the loop has {', '.join(self._cameras) or 'none'}"
            )
        return self._cameras.get(name) or chosen[0]

    def _dark(self, loop: "Loop", command: commands.TakeDark, origin: str) -> str:
        camera = self._camera(command.camera)
        text = f"averaging {command.shots} frames of {camera.name}"
        moves.confirm(command, f"{text}; whatever they show will be subtracted from now on")
        loop.require_no_hold()
        procedure = DarkFrame(self._policy, camera, command.shots, as_is=command.confirm)
        loop.start(procedure, Outcome(ok=True, message="the dark frames are being judged"))
        return text

    def _resolution(self, loop: "Loop", command: commands.MeasureResolution, origin: str) -> str:
        camera = self._camera(command.camera)
        text = f"measuring the spot on {command.shots} frames of {camera.name}"
        doubt = "" if "tcav_on" in camera.switches else "no PV says that the TCAV is off"
        moves.confirm(command, text, doubt=doubt)
        loop.require_no_hold()
        procedure = ResolutionMeasurement(self._policy, camera, command.shots)
        loop.start(procedure, Outcome(ok=True, message="the unstreaked frames are being judged"))
        return text

    def _scan(self, loop: "Loop", command: commands.ScanPhase, origin: str) -> str:
        camera, guard = self._camera(command.camera), loop.guard
        if (phase := camera.config.phase) is None:
            raise RefusedError(f"{camera.name} has no `phase` table, which declares what may move")
        if not phase.raising and camera.config.streak is camera.config.um_per_deg is None:
            raise RefusedError("give phase.raising, or a rough streak: the scan needs its sign")
        column = [actuator.pv for actuator in guard.wiring.actuators].index(phase.pv)
        if not guard.actuators_on[column]:
            raise RefusedError(f"{guard.wiring.actuators[column].name} is not in use")
        loop.check_arming(PhaseScan.task)
        start = guard.supplies.expected.copy()
        goals = start[column] + (command.step_deg or phase.max_step) * np.array(SCAN_STEPS)
        goals = goals.clip(guard.limits.low[column], guard.limits.high[column])
        text = (
            f"scanning {phase.pv} from {goals.min():.6g} to {goals.max():.6g} deg, "
            f"and back to {start[column]:.6g}"
        )
        move = np.where(np.arange(len(start)) == column, np.abs(goals - start[column]).max(), 0.0)
        moves.confirm(command, text, moves.is_large(guard, move), loop.restore_points.unreturned())
        loop.save_setpoints()
        scan = PhaseScan(self._policy, camera, command.shots, start, column, goals)
        loop.start(scan, Outcome(ok=True, message="the scan has ended"))
        return text

    def _forget(self, loop: "Loop", command: commands.ForgetCalibration, origin: str) -> str:
        camera = self._camera(command.camera)
        camera.calibrations.forget(command.what)
        what = "calibration" if command.what == "all" else command.what
        return f"{camera.name}'s {what} is as configured again"

    def read(self, folder: Path) -> None:
        problems = []
        for name, camera in self._cameras.items():
            try:
                restore(camera, folder)
            except BeamhelmError as error:
                problems.append(str(error))
            self._written[name] = _contents(camera), camera.calibrations.dark
        if problems:
            raise BeamhelmError("; ".join(problems))

    def write(self, folder: Path) -> None:
        for name, camera in self._cameras.items():
            contents, dark = _contents(camera), camera.calibrations.dark
            if dark and dark is not self._written[name][1]:
                np.save(buffer := io.BytesIO(), dark.frame)
                write_atomically(folder / f"dark-{name}.npy", buffer.getvalue())
            if contents != self._written[name][0]:
                text = contents.model_dump_json()
                write_atomically(folder / f"calibration-{name}.json", text.encode())
            self._written[name] = contents, dark


def _contents(camera: TcavCamera) -> CalibrationFile:
    known = camera.calibrations
    return CalibrationFile(
        pv=camera.waveform,
        resolution=known.resolution,
        scan=known.scan,
        tilt=known.tilt_meter.tilt,
        dark=known.dark.geometry if known.dark else None,
    )


def restore(camera: TcavCamera, folder: Path) -> Path | None:
    """Gives a camera what a loop with this state folder has measured. Returns the file, if any."""
    path = folder / f"calibration-{camera.name}.json"
    try:
        if not path.exists():
            return None
        _read(camera, path)
    except (BeamhelmError, OSError) as error:
        cause = str(error).replace(str(path), "it")
        raise BeamhelmError(f"{path} is not used: {cause:.300}") from error
    return path


def _read(camera: TcavCamera, path: Path) -> None:
    kept = read_json(path, CalibrationFile, _MAX_FILE_BYTES)
    measured = (*(kept.resolution or ()), *(kept.scan or ()), *(kept.tilt or ()))
    if not np.isfinite([number or 0.0 for number in measured]).all():
        raise BeamhelmError("it holds a number that is not finite")
    if kept.pv != camera.waveform:
        raise BeamhelmError(f"it was measured on {kept.pv}")
    known = camera.calibrations
    if kept.dark:
        known.dark = Dark(read_dark(path.with_name(f"dark-{camera.name}.npy")), kept.dark)
    known.resolution, known.scan, known.tilt_meter.tilt = kept.resolution, kept.scan, kept.tilt
