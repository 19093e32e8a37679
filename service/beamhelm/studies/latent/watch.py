"""The service's own latent loop, fed a rig's signals one pulse at a time."""

from collections.abc import Sequence
from time import process_time

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Waveform
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine, Sensed
from beamhelm.loops.latent.assembly import assemble_with
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import Observation
from beamhelm.loops.latent.policy import LatentPolicy
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.trackers.tracker import Posterior, Tracker
from beamhelm.studies.latent.rig import Signals


class Stopwatch:
    """Wraps a tracker, and keeps its latest pulse and the processor time that it took."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.pulse: Sequence[Observation] = ()
        self.seconds = 0.0

    def follow(self, pulse: Pulse) -> Posterior:
        start_s = process_time()
        posterior = self.tracker.follow(pulse)
        self.pulse, self.seconds = pulse.observations, process_time() - start_s
        return posterior

    def save(self) -> State:
        return self.tracker.save()

    def load(self, state: State) -> None:
        self.tracker.load(state)


class Watch:
    """A latent loop that has just started, on a machine in memory."""

    def __init__(self, model: LatentModel, config: LatentLoop) -> None:
        self.parts = assemble_with(config, model)
        policy = self.parts.policy
        assert isinstance(policy, LatentPolicy)
        assert policy.tracking
        self.stopwatch = policy.tracking.tracker = Stopwatch(policy.tracking.tracker)
        self._signals: Signals = {}
        self._machine = MemoryMachine(self.parts.wiring, self._sense, config.period_s)
        self.loop = Loop(self.parts, config, self._machine)
        # Timestamps must be seen to advance before anything is believed.
        self.loop.tick()
        self.loop.tick()

    def pulse(self, signals: Signals, later_s: float = 0.0) -> Proposal:
        """One tick, `later_s` after its usual time, with only these diagnostics in use."""
        self._signals = signals
        self._machine.time_s += later_s
        tick = self.loop.tick()
        if tick.proposal is None:
            raise RuntimeError(f"the loop made no proposal: {tick.reason}")
        return tick.proposal

    def _sense(self, _: Floats, time_s: float) -> Sensed:
        wiring, signals = self.parts.wiring, self._signals
        sensors = [
            float(
                signals.get(sensor.name, 0.0)
                if sensor.live
                else sensor.name.split(":")[0] in signals
            )
            for sensor in wiring.sensors
        ]
        waveforms = {
            name: Waveform(signals.get(name, np.zeros(1)), time_s) for name in wiring.waveforms
        }
        return np.array(sensors), waveforms
