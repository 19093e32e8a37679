"""An orbit loop's configuration to its wiring and controller."""

from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import Parts, Policy
from beamhelm.core.wiring import FastFeedback, Terms, Wiring
from beamhelm.loops.feedback.assembly import matrix_hash
from beamhelm.loops.feedback.config import DAMPINGS
from beamhelm.loops.feedback.controller import NoMatrix
from beamhelm.loops.feedback.settings import STEP_KEYS, plane_switches, step_settings
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.loops.orbit.handlers import handlers
from beamhelm.loops.orbit.kicks import describe_kicks
from beamhelm.loops.orbit.least_squares import LeastSquares
from beamhelm.loops.orbit.observer import Rejections
from beamhelm.loops.orbit.rf import planes_with_rf, rf_mask
from beamhelm.loops.orbit.svd import Svd
from beamhelm.loops.orbit.twiss import Twiss
from beamhelm.store.devices import read_devices, read_fast_correctors
from beamhelm.store.response import read_response

CLASSICAL: dict[str, type[Svd | LeastSquares]] = {"svd": Svd, "least-squares": LeastSquares}
LEARNED = ("paper-cnn", "neural", "auto")
TERMS = Terms(
    "BPM",
    "corrector",
    "the orbit",
    target="golden orbit",
    readings_key="orbit_m",
    rms_unit="um",
    rms_scale=1e-6,
)
RESOLUTION_M = 0.5e-6
"""No change of the orbit below this rms is judged, however quiet the BPMs."""
PLAUSIBLE_M_PER_RAD = (0.1, 2000.0)
"""A ring's largest response is near beta / (2 sin(pi nu)): metres to hundreds of metres."""


def assemble(config: OrbitLoop) -> Parts:
    wiring = read_devices(config.devices)
    wiring = replace(wiring, fast=read_fast_feedback(config, wiring))
    if config.response is None:
        return _with_settings(ring_parts(wiring, None, config.optics), config)
    return orbit_parts(config, wiring, read_response(config.response, wiring))


def read_fast_feedback(config: OrbitLoop, wiring: Wiring) -> FastFeedback | None:
    if not (fast := config.fast_feedback):
        return None
    correctors = read_fast_correctors(fast.devices)
    own = {pv for one in wiring.actuators for pv in (one.pv, one.readback_pv)}
    if shared := [one.pv for one in correctors if one.pv in own]:
        raise BeamhelmError(
            f"{fast.devices}: {shared[0]} is one of the loop's own PVs. For a fast feedback that "
            "writes the same setpoints, give a hold with `hands_over` instead"
        )
    response = read_response(fast.response, replace(wiring, actuators=correctors))
    return FastFeedback(correctors, response, fast.running)


def ring_parts(wiring: Wiring, response: Floats | None, optics: Path | None = None) -> Parts:
    """All of an orbit loop but its controller."""
    sensors = tuple(replace(bpm, resolution=RESOLUTION_M) for bpm in wiring.sensors)
    twiss = Twiss.read(optics) if optics else None
    return Parts(
        replace(wiring, sensors=sensors, terms=TERMS),
        NoMatrix(),
        "" if response is None else matrix_hash(response),
        response,
        settings=plane_switches(wiring),
        handlers=handlers(twiss),
        locate=partial(describe_kicks, twiss, wiring) if twiss else None,
        cautions=[] if response is None else _cautions(wiring, response),
    )


def orbit_parts(config: OrbitLoop, wiring: Wiring, response: Floats) -> Parts:
    """From devices and a matrix in memory; the configuration's two files are not read."""
    parts = ring_parts(wiring, response, config.optics)
    plugins = entry_points(group="beamhelm.policies")
    if config.controller in plugins.names:
        parts = replace(parts, policy=Svd(response, wiring, config.solver))
        return replace(parts, policy=plugins[config.controller].load()(config, parts))
    parts = _with_settings(parts, config)
    if config.controller in CLASSICAL:
        classical = CLASSICAL[config.controller](response, wiring, config.solver)
        return _with_policy(parts, classical, classical)
    if config.controller in LEARNED:
        from beamhelm.loops.orbit.learned.assembly import learned_policy

        policy, digest = learned_policy(config, wiring, response)
        model_hash = f"{parts.model_hash}+{digest}"
        return _with_policy(replace(parts, model_hash=model_hash), policy, policy.solver)
    known = ", ".join([*CLASSICAL, *LEARNED, *sorted(plugins.names)])
    raise BeamhelmError(f"controller: there is no {config.controller!r}; there are {known}")


def _with_policy(parts: Parts, policy: Policy, solver: Svd | LeastSquares) -> Parts:
    rejections = None
    if isinstance(solver, LeastSquares) and solver.observer.screens:
        rejections = Rejections(solver.observer)
    return replace(parts, policy=policy, spectrum=solver.spectrum, rejections=rejections)


def _with_settings(parts: Parts, config: OrbitLoop) -> Parts:
    keys = dict(STEP_KEYS)
    if config.controller != "svd":
        keys["damping"] = DAMPINGS, "Adds this much tikhonov for each mm of a large orbit."
    planes = planes_with_rf(parts.wiring)
    settings = step_settings(config.solver, planes, keys, spare_planes=("x", "y", "rf"))
    return replace(parts, settings={**parts.settings, **settings})


def _cautions(wiring: Wiring, response: Floats) -> list[str]:
    # Correctors only: the RF frequency's column is in m/Hz.
    largest = float(np.abs(response[:, ~rf_mask(wiring)]).max(initial=0.0))
    if PLAUSIBLE_M_PER_RAD[0] <= largest <= PLAUSIBLE_M_PER_RAD[1]:
        return []
    return [f"the response matrix has {largest:.3g} for its largest entry, which is unlike m/rad"]
