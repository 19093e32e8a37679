"""What the calibration procedures have measured of one camera. It overrides the configuration."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamhelm.core.camera import Frame
from beamhelm.core.protocols import State
from beamhelm.loops.latent.geometry import Geometry
from beamhelm.loops.latent.tilt import Tilt, TiltMeter

STREAK_HALF_LIFE_S = 600.0


class Dark(NamedTuple):
    frame: Frame
    geometry: Geometry

    def fits(self, frame: Frame, geometry: Geometry) -> bool:
        return self.frame.shape == frame.shape and np.array_equal(self.geometry, geometry)


class Resolution(NamedTuple):
    blur_px: float
    """The unstreaked spot's rms along the streak, in unbinned pixels."""
    configured_px: float
    stamp_s: float


class ScannedStreak(NamedTuple):
    streak: float
    error: float
    """The streak's rms relative error."""
    phase_deg: float
    configured: float | None
    """The TCAV's phase and the configured streak at the time of the scan."""
    stamp_s: float

    def now(self, configured: float, phase_deg: float) -> float:
        """The streak at the present crossing; NaN if the site has since given a newer one."""
        if self.configured is not None:
            if not math.isclose(abs(configured), abs(self.configured), rel_tol=0.01):
                return math.nan
            if configured * self.configured < 0:
                return -self.streak
        elif math.isfinite(configured) and configured:
            return math.nan
        turned = math.cos(math.radians(phase_deg - self.phase_deg)) < 0
        return -self.streak if turned else self.streak


@dataclass
class Calibrations:
    tilt_meter: TiltMeter
    resolution: Resolution | None = None
    scan: ScannedStreak | None = None
    dark: Dark | None = None
    """The dark frame. It is not checkpointed: it is large, and recorded summaries already have it
    subtracted."""
    widest_m: float = 0.0
    streaked_s: float = 0.0
    """The rms on the screen of the widest recent streak, and the time of the last. Only the end of
    a procedure reads them, which a replay does not rerun, so they are not checkpointed."""

    @property
    def streaked_m(self) -> float | None:
        """The rms on the screen of the last streak that was measured."""
        return self.tilt_meter.shots[-1][2] if self.tilt_meter.shots else None

    def note_streak(self, stamp_s: float, along_m: float) -> None:
        fading = 0.5 ** (abs(stamp_s - self.streaked_s) / STREAK_HALF_LIFE_S)
        self.widest_m, self.streaked_s = max(along_m, fading * self.widest_m), stamp_s

    def forget(self, what: str) -> None:
        if what in ("all", "dark"):
            self.dark = None
        if what in ("all", "resolution"):
            self.resolution = None
        if what in ("all", "streak"):
            self.scan = None
        if what in ("all", "tilt"):
            self.tilt_meter.tilt, self.tilt_meter.shots = None, []

    def save(self) -> State:
        kept = {"resolution": self.resolution, "scan": self.scan, "tilt": self.tilt_meter.tilt}
        return {name: one and list(one) for name, one in kept.items()}

    def load(self, state: State) -> None:
        self.resolution = state["resolution"] and Resolution(*state["resolution"])
        self.scan = state["scan"] and ScannedStreak(*state["scan"])
        self.tilt_meter.tilt = state["tilt"] and Tilt(*state["tilt"])
