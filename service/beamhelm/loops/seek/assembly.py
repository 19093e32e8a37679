"""Assembles a seek loop."""

import numpy as np

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import QuantitySpec
from beamhelm.core.protocols import Parts
from beamhelm.core.wiring import Sensor, Wiring
from beamhelm.loops.seek.config import SeekLoop, TargetImage
from beamhelm.loops.seek.policy import PHASE_SPACE, Cost, ImageCost, Seek, ValueCost
from beamhelm.solvers.extremum_seeking import Seeker
from beamhelm.store.devices import read_knobs


def assemble(config: SeekLoop) -> Parts:
    knobs = read_knobs(config.knobs)
    cost: Cost
    if image := config.image:
        sizes = ("bunch_length", "energy_spread")
        sensors = tuple(Sensor(name, image.prefix + name) for name in sizes)
        wiring = Wiring(sensors, knobs, waveforms={PHASE_SPACE: image.prefix + PHASE_SPACE})
        cost = _image_cost(image)
    else:
        assert config.cost
        wiring = Wiring((Sensor("cost", config.cost.pv),), knobs)
        cost = ValueCost(config.cost.target)
    seeker = Seeker(len(knobs), config.gain, config.amplitude, config.dither)
    policy = Seek(knobs, seeker, cost, config.average)
    # The guard would scale such steps, and a dither that is cut short no longer finds the slope.
    excess = policy.largest_step / [knob.max_step for knob in knobs]
    if excess.max() > 1:
        raise BeamhelmError(
            f"{config.knobs}: the dither's steps would pass the max_step of "
            f"{knobs[int(excess.argmax())].name}; lower `amplitude` to "
            f"{0.95 * config.amplitude / excess.max():.2g} or less"
        )
    quantities = {"cost": QuantitySpec(description="Averaged over a step's shots")}
    return Parts(wiring, policy, quantities=quantities, rest=policy.centre)


def _image_cost(image: TargetImage) -> ImageCost:
    from beamhelm.store.frames import open_frames

    with open_frames(image.file) as shots:
        if len(shots) > 1:
            raise BeamhelmError(f"{image.file}: a target is one image, and this is {len(shots)}")
        density = shots[0].astype(float)
    if not (np.isfinite(density).all() and 0 <= density.min() < density.max()):
        raise BeamhelmError(f"{image.file}: a target must be finite, not negative, and not blank")
    # A camera's pedestal would swamp the sizes, and the loop would chase them.
    if density.min() > 1e-3 * density.max():
        raise BeamhelmError(f"{image.file}: a target must be zero away from the beam")
    return ImageCost(density, image.pixel_z_m, image.pixel_energy_ev)
