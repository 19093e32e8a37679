"""A latent loop and the feedback loop that it feeds, on a linac in memory."""

import numpy as np

from beamhelm.core.beam import ZE, Beam, E
from beamhelm.core.commands import SetMode
from beamhelm.engine.fed_machine import FedMachine
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.feedback.config import FeedbackLoop
from beamhelm.loops.sources import Sources
from beamhelm.studies.latent.rig import Truth
from beamhelm.studies.latent.watch import Watch

KNOBS = ("L1_amplitude", "L1_phase", "L2_amplitude", "L2_phase")
SPACING, LENGTH, ENERGY = KEYS = ("IP:bunch_spacing", "IP:bunch_length", "IP:energy")
TICKS_PER_STEP = 4
"""A step waits this long for a pulse that is known to have come after the last one."""


def true_values(beamline, beam):
    """Those of `KEYS`."""
    scalars = dict(zip(beamline.scalars, beam.scalars[-1], strict=True))
    return np.array([scalars["spacing"], scalars["bunch_length"], beam.centroid[-1, E]])


def model_as_plant(model):
    def fire(settings):
        latent = model.encode(settings)
        centroid, size, scalars = model.moments(latent)
        shapes = np.array([[model.shape(latent, at, [ZE])[0]] for at in range(len(size))])
        every = np.broadcast_to(shapes, (len(size), 15, *shapes.shape[2:]))
        return Truth(
            settings, Beam(centroid, size[..., None] ** 2 * np.eye(6), every, scalars, None)
        )

    return fire


def write_knobs(path, beamline, knobs=KNOBS, max_step=0.3):
    """`max_step` is a share of each range."""
    inputs = [beamline.inputs[beamline.input_names.index(name)] for name in knobs]
    rows = [
        f"{one.name},{one.name}:SP,{one.unit},{one.low},{one.high},"
        f"{max_step * (one.high - one.low)}"
        for one in inputs
    ]
    path.write_text("\n".join(["name,pv,unit,min,max,max_step", *rows]))
    return path


class SteeredLinac:
    """`fire` gives the `Truth` of all the inputs. Tests change `settings`, `gains` and `seen`."""

    def __init__(self, rig, fire, table, targets, seed=0, latent=None, **keys):
        self.rig, self.fire, self.beamline = rig, fire, rig.model.beamline
        self._rng, self._site = np.random.default_rng(seed), seed
        latent = latent or rig.config()
        self.watch, self.bulletin, self.truth = Watch(rig.model, latent), None, None
        permits = [{"pv": "BEAM", "equals": 1}]
        keys |= {"latent": "latent", "devices": table, "targets": targets, "permits": permits}
        self.config = FeedbackLoop(**keys).fed_by(latent)
        self.sources = Sources("spacing", self.config)
        parts = self.sources.parts
        self.machine = MemoryMachine(parts.wiring.direct, lambda *_: (np.zeros(0), {}))
        self.machine.time_s = self.watch.loop.last.snapshot.time_s
        fed = FedMachine(parts.wiring, self.machine, lambda: self.bulletin)
        self.loop = Loop(parts, self.config, fed)
        self._knobs = [self.beamline.input_names.index(one.name) for one in parts.wiring.actuators]
        self.settings = self.beamline.nominal
        """The inputs with the knobs where they began."""
        self.start = self.machine.setpoints = self.settings[self._knobs]
        self.gains = np.ones(len(self._knobs))
        """How far each input really moves with its knob."""
        self.seen = list(rig.cameras)

    @property
    def inputs(self):
        inputs = self.settings.copy()
        inputs[self._knobs] += self.gains * (self.machine.setpoints - self.start)
        return inputs

    @property
    def true(self):
        return true_values(self.beamline, self.truth.beam)

    def tick(self, pulse=True):
        signals = {}
        if pulse:
            self.truth = self.fire(self.inputs)
            signals = self.rig.render(self.truth, self.seen, self._site, self._rng)
        self.watch.pulse(signals)
        self.bulletin = self.watch.parts.bulletin(self.watch.loop.last) or self.bulletin
        return self.loop.tick()

    def run(self, pulses):
        """Only the pulses that the loop can use are fired, which saves time."""
        for _ in range(pulses):
            for _ in range(TICKS_PER_STEP - 1):
                self.tick(pulse=False)
            tick = self.tick()
        return tick

    def close(self):
        self.loop.command(SetMode(mode="closed", confirm=True))
