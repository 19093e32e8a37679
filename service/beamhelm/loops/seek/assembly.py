"""Assembles a seek loop."""

from dataclasses import replace

import numpy as np

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import QuantitySpec
from beamhelm.core.protocols import Parts
from beamhelm.core.setting import Setting
from beamhelm.core.wiring import Sensor, Wiring
from beamhelm.loops.seek.config import SeekLoop, TargetImage
from beamhelm.loops.seek.costs import PHASE_SPACE, ImageCost, ShotCost, value_cost
from beamhelm.loops.seek.policy import Seek
from beamhelm.store.devices import read_knobs


def assemble(config: SeekLoop) -> Parts:
    knobs = read_knobs(config.knobs)
    cost: ShotCost
    settings = {}
    if image := config.image:
        sizes = ("bunch_length", "energy_spread")
        sensors = tuple(Sensor(name, image.prefix + name) for name in sizes)
        wiring = Wiring(sensors, knobs, waveforms={PHASE_SPACE: image.prefix + PHASE_SPACE})
        cost = _image_cost(image)
    else:
        assert config.cost
        wiring = Wiring((Sensor("cost", config.cost.pv),), knobs)
        cost = value_cost
        if config.cost.target is not None:
            description = "The value to hold, in the PV's unit."
            settings = {"target": Setting(configured=config.cost.target, description=description)}
    # The cost is often a tracker's PV, which is INVALID during each of its alarms.
    wiring = replace(wiring, pauses_when_blind=True)
    policy = Seek(knobs, cost, config)
    # The guard would scale such steps, and a dither that is cut short no longer finds the slope.
    excess = policy.largest_step / [knob.max_step for knob in knobs]
    if excess.max() > 1:
        raise BeamhelmError(
            f"{config.knobs}: the dither's steps would pass the max_step of "
            f"{knobs[int(excess.argmax())].name}; lower `amplitude` to "
            f"{0.95 * config.amplitude / excess.max():.2g} or less"
        )
    quantities = {"cost": QuantitySpec(description="Averaged over a step's shots")}
    return Parts(wiring, policy, quantities=quantities, rest=policy.centre, settings=settings)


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
