"""Tells other loops what each pulse has shown."""

from collections import deque

from beamhelm.core.bulletin import Bulletin
from beamhelm.core.tick import Tick
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.tracking import ModelTracking

_KEPT_READS = 1000


class Bulletins:
    def __init__(self, model: LatentModel, tracking: ModelTracking) -> None:
        self._model, self._tracking = model, tracking
        self._reads: deque[tuple[float, float]] = deque(maxlen=_KEPT_READS)
        """Each tick's time on the monotonic clock, and as Unix time."""
        self._pulse: Pulse | None = None
        self._measured: dict[str, tuple[float, float]] = {}

    def after(self, tick: Tick) -> Bulletin | None:
        """Call it after every tick. None unless a new pulse was fitted."""
        self._reads.append((tick.snapshot.time_s, tick.snapshot.wall_s))
        fitted, self._pulse = self._pulse, self._tracking.pulse
        return None if fitted is self._pulse else self.latest()

    def latest(self) -> Bulletin | None:
        pulse, posterior = self._tracking.pulse, self._tracking.posterior
        if not (pulse and posterior and (estimate := self._tracking.estimate())):
            return None
        taken_s = self._taken_s(pulse)
        quantities = {key: estimate.quantities[key] for key in self._model.columns.published}
        if posterior.constrained is not None and not posterior.alarm:
            self._measured = self._measured | {
                key: (float(one.value), taken_s)
                for (key, one), seen in zip(quantities.items(), posterior.constrained, strict=True)
                if seen and one.label == "inferred"
            }
        fitted = posterior.latent, posterior.root, quantities
        return Bulletin(self._model.digest, taken_s, *fitted, self._measured, posterior.alarm)

    def _taken_s(self, pulse: Pulse) -> float:
        """The IOCs' clocks may be wrong, so ours is used.

        A reading is newer than the read before the one that found it, or than one more before if
        its transfer missed a tick's deadline.
        """
        earlier = (wall_s for time_s, wall_s in reversed(self._reads) if time_s < pulse.time_s)
        next(earlier, None)
        return next(earlier, 0.0)
