"""Assembles a feedback loop that takes its readings and its matrix from a latent loop."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from beamhelm.core.errors import BeamhelmError, RefusedError
from beamhelm.core.protocols import Parts
from beamhelm.core.setting import Setting
from beamhelm.core.units import unit_ratio
from beamhelm.core.wiring import Actuator, Sensor, Terms, Upstream, Wiring
from beamhelm.loops.feedback.config import FeedbackLoop
from beamhelm.loops.feedback.model_controller import ModelController
from beamhelm.loops.feedback.model_plans import ModelPlans
from beamhelm.loops.feedback.settings import STEP_KEYS, step_settings
from beamhelm.loops.latent.commands import ApplyPlan, Plan
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.planner import Planner
from beamhelm.store.devices import read_knobs

RESOLUTION = 1e-3
"""Each quantity's resolution, as a fraction of its scale."""


def assemble_with(config: FeedbackLoop, model: LatentModel) -> Parts:
    knobs = tuple(_as_input(knob, model, config.devices) for knob in read_knobs(config.devices))
    try:
        planner = Planner(model, [knob.name for knob in knobs], list(config.targets))
    except BeamhelmError as error:
        raise BeamhelmError(f"targets: {error}") from error
    sensors, settings = [], step_settings(config.solver, [""], {"gain": STEP_KEYS["gain"]})
    for at, (key, target) in enumerate(config.targets.items()):
        unit = model.columns.quantities[key.partition(":")[2]][1]
        resolution = RESOLUTION * float(planner.scales[at])
        sensors.append(Sensor(key, key, unit, golden=target, resolution=resolution))
        low, high = (float(f"{ends[at]:.3g}") for ends in planner.plausible)
        setting = Setting(
            configured=target, description="Its target.", bounds=(low, high), unit=unit
        )
        try:
            setting.checked(key, target)
        except RefusedError as error:
            raise BeamhelmError(f"targets: {error}; its unit is {unit}") from error
        settings[f"target.{key}"] = setting
    wiring = Wiring(
        tuple(sensors),
        knobs,
        terms=Terms("reading", "knob"),
        upstream=Upstream(str(config.latent), model.digest, model.size),
    )
    controller = ModelController(planner)
    plans = ModelPlans(controller)
    return Parts(
        wiring,
        controller,
        model.digest,
        planner.slopes(np.zeros(model.size)),
        settings=settings,
        handlers={Plan.action: plans.plan, ApplyPlan.action: plans.apply},
        predict=controller.change,
    )


def _as_input(knob: Actuator, model: LatentModel, table: Path) -> Actuator:
    """The knob, under the name and in the unit of the model's input."""
    spelt = {name.casefold(): name for name in model.inputs.names}
    try:
        one = model.inputs.inputs[model.inputs.index(spelt.get(knob.name.casefold(), knob.name))]
    except BeamhelmError as error:
        raise BeamhelmError(f"{table}: {error}") from error
    if (scale := unit_ratio(knob.unit or one.unit, one.unit)) is None:
        raise BeamhelmError(
            f"{table}: {knob.name} is in {knob.unit!r:.40}, which is no multiple of the "
            f"model's {one.unit!r}"
        )
    return replace(
        knob,
        name=one.name,
        scale=scale,
        low=knob.low * scale,
        high=knob.high * scale,
        max_step=knob.max_step * scale,
        tolerance=knob.tolerance and knob.tolerance * scale,
    )
