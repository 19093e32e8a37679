"""The latent loop's measurement and tracker, for one camera's frames that are handed to it."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from threadpoolctl import ThreadpoolController

from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import Estimate
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.assembly import make_instrument
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.instruments import Values
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import View
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.tcav import TcavCamera
from beamhelm.loops.latent.tilt import SHOTS
from beamhelm.loops.latent.tracking import ModelTracking


class FrameTracker:
    """No PV is read, so a calibration that names one has no value unless it is handed in too."""

    def __init__(self, model: LatentModel | None, config: LatentLoop, camera: str) -> None:
        instrument = make_instrument(camera, config, model)
        assert isinstance(instrument, TcavCamera)
        self.camera = instrument
        self.camera.known_streaked = True
        self._values = self.camera.constants | dict.fromkeys(self.camera.sensors, math.nan)
        self._tracking = ModelTracking(model, config) if model else None
        self._pools = ThreadpoolController()

    def track(
        self, frame: Frame, time_s: float = 0.0, pvs: Values | None = None
    ) -> Estimate | BadFrame:
        """`pvs` are the values, by key, that the camera's PVs had when the frame was taken."""
        if refusal := self.camera.switched_off(pvs or {}):
            return refusal
        # As in the service: on matrices this small, BLAS threads make a fit four times slower.
        with self._pools.limit(limits=1):
            reading = self.camera.read(Waveform(frame, time_s), self._with(pvs))
            if isinstance(seen := reading.observation, BadFrame):
                return seen
            assert isinstance(seen, View)
            if self._tracking:
                self._tracking.follow(Pulse(time_s, time_s, time_s, {seen.name: seen}))
            estimate = (self._tracking and self._tracking.estimate()) or Estimate({}, time_s)
        measured = {f"{seen.name}:measured:{key}": one for key, one in reading.measured.items()}
        return replace(estimate, quantities={**estimate.quantities, **measured})

    def measure_tilt(self, frames: Iterable[Frame], others: Iterable[Frame]) -> None:
        """`others` show the same beam at the other zero crossing. Later frames are corrected."""
        self.camera.calibrations.forget("tilt")
        meter, refusal = self.camera.calibrations.tilt_meter, ""
        for sign, shots in ((-1, others), (1, frames)):
            values = self._values | {
                key: sign * self._values[key] for key in ("streak", "um_per_deg")
            }
            for frame in islice(shots, SHOTS):
                seen = self.camera.read(Waveform(frame, 0.0), values).observation
                refusal = str(seen) if isinstance(seen, BadFrame) else refusal
        meter.shots = []
        if meter.tilt is None:
            why = refusal or "the two crossings do not show the same beam, or tilt_error is zero"
            raise BeamhelmError(f"the tilt cannot be measured: {why}")

    def _with(self, pvs: Values | None) -> Values:
        """Fills in the settings that name PVs. A number in the configuration takes precedence."""
        unset = {key for key, value in self._values.items() if math.isnan(value)}
        return self._values | {key: value for key, value in (pvs or {}).items() if key in unset}
