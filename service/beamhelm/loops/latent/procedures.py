"""A camera's calibration procedures: a dark frame, the resolution, and a phase scan."""

import json
import math
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings, Waveform
from beamhelm.core.status import Outcome
from beamhelm.engine.modes import Task
from beamhelm.engine.procedures import Procedure, steps_left
from beamhelm.loops.latent.calibrations import Dark, Resolution, ScannedStreak
from beamhelm.loops.latent.frames.raw import unsigned
from beamhelm.loops.latent.frames.spot import Spot, find_spot
from beamhelm.loops.latent.instruments import Values
from beamhelm.loops.latent.intake import sensor_values
from beamhelm.loops.latent.policy import LatentPolicy
from beamhelm.loops.latent.tcav import LEAST_STREAK, TcavCamera, degrees_per_m, is_chirped

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop

MOST_REFUSED = 10
"""A procedure fails after this many refused frames in a row."""
CLEAR_NARROWING = 2.0
"""A streak that has narrowed by less than this may only be that of a shorter bunch."""
MOST_SCAN_ERROR = 0.1
SCAN_STEPS = (-2, -1, 0, 1, 2, 2, 1, 0, -1, -2)
"""Out and back, so that a steady drift of the beam cancels."""
_ARRIVED = 0.1
"""How near the phase must be to its goal, over `max_step`. The fit uses the phase as it reads."""
_ONLY_WATCHES = Task(writes=False, permits=False, sensors=False, travel=False, unparks=False)


class CameraProcedure(Procedure):
    """Takes one number from each frame. A replay is given those numbers, and needs no camera."""

    checkpointed: ClassVar[tuple[str, ...]] = (
        "camera_name",
        "shots",
        "taken",
        "refused",
        "refusal",
    )

    def __init__(self, policy: LatentPolicy, camera: TcavCamera, shots: int) -> None:
        self._policy, self._camera = policy, camera
        self.camera_name, self.shots = camera.name, shots
        self.taken: list[float] = []
        self.refused, self.refusal = 0, ""
        self._values: Values = {}
        self._stamp_s = 0.0

    @abstractmethod
    def _look(self, frame: Frame, values: Values) -> float | str:
        """The frame's number, or why it has none."""

    @abstractmethod
    def _adopt(self) -> Outcome:
        """Gives the camera the result, if there is one."""

    def propose(self, readings: Readings) -> Proposal:
        proposal = self._take(readings)
        if self.refused >= MOST_REFUSED:
            return replace(proposal, progress=1.0)
        advanced = self.camera_name in readings.waveforms
        return replace(proposal, progress=len(self.taken) / self.shots if advanced else None)

    def conclude(self, loop: "Loop", folder: Path) -> Outcome:
        outcome = self._adopt()
        if outcome.ok and loop.parts.kept:
            try:
                loop.parts.kept.write(folder)
            except OSError as error:
                return Outcome(ok=False, message=f"{outcome.message}, until a restart: {error}")
        return outcome

    def _take(self, readings: Readings, look: bool = True) -> Proposal:
        summaries = dict.fromkeys(readings.waveforms, b"")
        if look and (waveform := readings.waveforms.get(self.camera_name)):
            found = self._number(waveform, readings)
            summaries[self.camera_name] = json.dumps(found).encode()
            if isinstance(found, str):
                self.refused, self.refusal = self.refused + 1, found
            else:
                self.taken, self.refused = [*self.taken, found], 0
        why = self.refusal if self.refused else ""
        return Proposal(actor=self.name, why=why, summaries=summaries)

    def _number(self, waveform: Waveform, readings: Readings) -> float | str:
        if waveform.summary:
            recorded: float | str = json.loads(waveform.summary)
            return recorded
        instruments = self._policy.instruments
        read, _ = sensor_values(instruments, readings)[instruments.index(self._camera)]
        self._values, self._stamp_s = {**self._camera.constants, **read}, waveform.stamp_s
        return self._look(waveform.data, self._values)

    def _centre_and_size_px(self, data: Frame, values: Values) -> tuple[float, float] | str:
        """Along the streak, in the sensor's unbinned pixels, and without a pixel's own width."""
        camera, along = self._camera, self._camera.along
        found = camera.frame(data, values)
        summary = camera.summarise(data, values, picture=False)
        if isinstance(found, BadFrame) or isinstance(summary, BadFrame):
            return str(summary)
        origin, binning, flip = (pair[along] for pair in found[1])
        centre_px = summary.size_px[0] - summary.centre_px[0] if flip else summary.centre_px[0]
        size_px = math.sqrt(max(summary.rms_px[0] ** 2 - 1 / 12, 0.0))
        return origin + binning * centre_px, binning * size_px

    def _failure(self, why: str) -> Outcome:
        return Outcome(ok=False, message=f"{self.camera_name}'s calibration is unchanged: {why}")


class DarkFrame(CameraProcedure):
    name = "dark"
    task = _ONLY_WATCHES

    def __init__(self, policy: LatentPolicy, camera: TcavCamera, shots: int, as_is: bool) -> None:
        """`as_is` accepts frames that show something, such as a reflection or dark current."""
        super().__init__(policy, camera, shots)
        self._as_is = as_is
        self._sum: Dark | None = None

    def _look(self, frame: Frame, values: Values) -> float | str:
        found = self._camera.frame(frame, values)
        if isinstance(found, BadFrame):
            return str(found)
        if not self._as_is and isinstance(find_spot(found[0]), Spot):
            return "the frames show a beam; switch it off, or confirm if that is background"
        if self._sum and not self._sum.fits(*found):
            return "the region of interest changed"
        counts = unsigned(found[0]).astype(np.float64)
        if not np.isfinite(counts).all():
            return "some pixels are not finite numbers"
        self._sum = Dark(counts + (self._sum.frame if self._sum else 0.0), found[1])
        return float(counts.mean())

    def _adopt(self) -> Outcome:
        if self._sum is None or len(self.taken) < self.shots:
            return self._failure(self.refusal)
        mean = (self._sum.frame / len(self.taken)).astype(np.float32)
        self._camera.calibrations.dark = Dark(mean, self._sum.geometry)
        message = f"the mean of {len(self.taken)} frames, at {np.mean(self.taken):.4g} counts"
        return Outcome(ok=True, message=f"{self.camera_name}'s dark frame is now {message}")


class ResolutionMeasurement(CameraProcedure):
    name = "resolution"
    task = _ONLY_WATCHES
    _chirped = False

    def _look(self, frame: Frame, values: Values) -> float | str:
        switch = self._camera.switches.get("tcav_on")
        if switch and (math.isnan(values["tcav_on"]) or values["tcav_on"] == switch.equals):
            return f"{switch.pv} does not say that the TCAV is off"
        if not switch and self._camera.config.dipole:
            summary = self._camera.summarise(frame, values, picture=True)
            self._chirped |= not isinstance(summary, BadFrame) and is_chirped(summary)
        found = self._centre_and_size_px(frame, values)
        return found if isinstance(found, str) else found[1]

    def _seems_streaked(self, spot_m: float) -> bool:
        known = self._camera.calibrations
        if not known.streaked_m or known.streaked_m >= LEAST_STREAK * spot_m:
            return False
        # With too small a `blur_px`, the last streak may have been the unstreaked spot itself.
        return self._chirped or known.widest_m < CLEAR_NARROWING * spot_m

    def _adopt(self) -> Outcome:
        if len(self.taken) < self.shots:
            return self._failure(self.refusal)
        camera, blur_px = self._camera, float(np.median(self.taken))
        spot_m = blur_px * self._values["pixel_m"]
        if "tcav_on" not in camera.switches and self._seems_streaked(spot_m):
            return self._failure(
                "the spot is as wide as the streak was, so the TCAV seems on; "
                "if it is off, switch it on for a few shots, then off, and try again"
            )
        configured_px = camera.blur_px[camera.along]
        camera.calibrations.resolution = Resolution(blur_px, configured_px, self._stamp_s)
        message = f"{camera.name}'s unstreaked spot is {blur_px:.3g} pixels rms"
        streak = abs(camera.streak(self._values)[0])
        if spot_m > 0 and streak > 0:
            message += f", a resolution of {1e6 * spot_m / streak:.3g} um"
        return Outcome(ok=True, message=message)


class PhaseScan(CameraProcedure):
    name = "scan"
    task = Task(sensors=False, travel=False, response=False)
    checkpointed = (*CameraProcedure.checkpointed, "start", "column", "goals", "points", "settled")

    def __init__(
        self,
        policy: LatentPolicy,
        camera: TcavCamera,
        shots: int,
        start: Floats,
        column: int,
        goals: Floats,
    ) -> None:
        """`start` has every actuator's setpoint, and `goals` the phases for the one in `column`."""
        super().__init__(policy, camera, shots)
        self.start = np.where(np.arange(len(start)) == column, start, np.nan)
        self.column, self.goals = column, goals
        self.points: list[list[float]] = []
        """The phase and the mean centroid. The centroid is NaN where the frames were refused."""
        self.settled = False

    @property
    def way_back(self) -> Floats:
        return self.start

    def propose(self, readings: Readings) -> Proposal:
        goal, arrived = self._goal(readings), self.camera_name in readings.waveforms
        moving = steps_left(readings, goal) > _ARRIVED
        if moving or readings.resumed:
            self.taken, self.refused, self.settled = [], 0, False
        # The first frame after a move may have been exposed before it.
        proposal = self._take(readings, look=self.settled)
        self.settled = not moving and (self.settled or arrived)
        if len(self.taken) >= self.shots or self.refused >= MOST_REFUSED:
            centre_px = float(np.mean(self.taken)) if len(self.taken) >= self.shots else math.nan
            self.points = [*self.points, [float(readings.setpoints[self.column]), centre_px]]
            self.taken, self.refused, self.settled = [], 0, False
        progress = len(self.points) / len(self.goals) if moving or arrived else None
        return replace(proposal, setpoints=goal if moving else None, progress=progress)

    def _goal(self, readings: Readings) -> Floats:
        goal = readings.setpoints.copy()
        goal[self.column] = self.goals[len(self.points)]
        return goal.clip(readings.low, readings.high)

    def _look(self, frame: Frame, values: Values) -> float | str:
        switch = self._camera.switches.get("tcav_on")
        if switch and values["tcav_on"] != switch.equals:
            return "TCAV off"
        found = self._centre_and_size_px(frame, values)
        return found if isinstance(found, str) else found[0]

    def _adopt(self) -> Outcome:
        camera, start_deg = self._camera, float(self.start[self.column])
        phase_deg, centre_px = (
            np.array([p for p in self.points if math.isfinite(p[1])]).reshape(-1, 2).T
        )
        if len(phase_deg) < 5 or len(set(phase_deg)) < 3:
            why = self.refusal or "the limits leave no room"
            return self._failure(f"too few phases gave usable frames ({why})")
        # About a zero crossing the kick goes as the sine of the phase.
        sine_deg = np.degrees(np.sin(np.radians(phase_deg - start_deg)))
        (slope_px, _), covariance = np.polyfit(sine_deg, centre_px, 1, cov=True)
        error = math.sqrt(covariance[0, 0]) / abs(slope_px) if slope_px else math.inf
        if not error < MOST_SCAN_ERROR:
            why = "is the TCAV on? Try a larger step, or more shots"
            return self._failure(f"the beam did not move clearly with the phase: {why}")
        m_per_deg = float(slope_px) * self._values["pixel_m"]
        configured = camera.configured_streak(self._values)
        known = configured if math.isfinite(configured) and configured else None
        raising = camera.config.phase.raising if camera.config.phase else None
        if raising:
            # Advancing the wave is the same as arriving later, which is what the tail does.
            m_per_deg *= -1 if raising == "advances" else 1
        else:
            m_per_deg = math.copysign(m_per_deg, known) if known else math.nan
        if not math.isfinite(streak := m_per_deg * degrees_per_m(camera.config)):
            return self._failure("pixel_m, or the streak that gives the sign, has no value")
        camera.calibrations.scan = ScannedStreak(streak, error, start_deg, known, self._stamp_s)
        message = f"{camera.name}'s streak is {streak:.4g} ({1e6 * m_per_deg:.4g} um/deg)"
        message += f" to {error:.1%} rms" + (f"; {known:.4g} was configured" if known else "")
        return Outcome(ok=True, message=f"{message}; the phase is back")
