"""The latent loop's tracker, for one camera's frames that are handed to it."""

import math

from threadpoolctl import ThreadpoolController

from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.proposal import Estimate
from beamhelm.loops.latent.assembly import make_instruments
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.tracking import ModelTracking


class FrameTracker:
    """No PV is read, so a calibration that names one has no value, and its frames are refused."""

    def __init__(self, model: LatentModel, config: LatentLoop, camera: str) -> None:
        instruments = make_instruments(config, model)
        (self._instrument,) = (one for one in instruments if one.name == camera)
        self._values = self._instrument.constants | dict.fromkeys(
            self._instrument.sensors, math.nan
        )
        self._tracking = ModelTracking(model, config)
        self._pools = ThreadpoolController()

    def track(self, frame: Frame, time_s: float = 0.0) -> Estimate | BadFrame:
        # As in the service: on matrices this small, BLAS threads make a fit four times slower.
        with self._pools.limit(limits=1):
            seen = self._instrument.observe(frame, self._values)
            if isinstance(seen, BadFrame):
                return seen
            self._tracking.follow(Pulse(time_s, time_s, time_s, {seen.name: seen}))
            return self._tracking.estimate() or Estimate({}, time_s)
