"""The latent loop's measurement and tracker, for one camera's frames that are handed to it."""

import math
from dataclasses import replace

from threadpoolctl import ThreadpoolController

from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.proposal import Estimate
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.assembly import make_instrument
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.instruments import Values
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.tracking import ModelTracking


class FrameTracker:
    """No PV is read, so a calibration that names one has no value unless it is handed in too."""

    def __init__(self, model: LatentModel | None, config: LatentLoop, camera: str) -> None:
        self.camera = make_instrument(camera, config, model)
        self._values = self.camera.constants | dict.fromkeys(self.camera.sensors, math.nan)
        self._tracking = ModelTracking(model, config) if model else None
        self._pools = ThreadpoolController()

    def track(
        self, frame: Frame, time_s: float = 0.0, pvs: Values | None = None
    ) -> Estimate | BadFrame:
        """`pvs` are the values, by key, that the camera's PVs had when the frame was taken."""
        # As in the service: on matrices this small, BLAS threads make a fit four times slower.
        with self._pools.limit(limits=1):
            reading = self.camera.read(Waveform(frame, time_s), self._with(pvs))
            if isinstance(seen := reading.observation, BadFrame):
                return seen
            if self._tracking:
                self._tracking.follow(Pulse(time_s, time_s, time_s, {seen.name: seen}))
            estimate = (self._tracking and self._tracking.estimate()) or Estimate({}, time_s)
        measured = {f"{seen.name}:measured:{key}": one for key, one in reading.measured.items()}
        return replace(estimate, quantities={**estimate.quantities, **measured})

    def add_crossing(self, frame: Frame, other: bool, time_s: float = 0.0) -> BadFrame | None:
        """Use a frame only to measure the tilt. `other` is the crossing opposite the configured."""
        values = self._values | {k: -self._values[k] for k in ("streak", "um_per_deg") if other}
        seen = self.camera.read(Waveform(frame, time_s), values).observation
        return seen if isinstance(seen, BadFrame) else None

    def _with(self, pvs: Values | None) -> Values:
        given = pvs or {}
        return self._values | {key: given[key] for key in given.keys() & self.camera.sensors.keys()}
