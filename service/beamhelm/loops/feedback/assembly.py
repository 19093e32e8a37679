"""A feedback loop's configuration to its wiring and controller."""

import hashlib

from beamhelm.core.arrays import Floats
from beamhelm.core.protocols import Parts
from beamhelm.core.setting import Setting
from beamhelm.loops.feedback.config import FeedbackLoop
from beamhelm.loops.feedback.controller import MatrixController, NoMatrix
from beamhelm.loops.feedback.settings import plane_switches, planes_of, step_settings
from beamhelm.store.devices import read_signals
from beamhelm.store.response import read_response


def assemble(config: FeedbackLoop) -> Parts:
    wiring = read_signals(config.devices)
    settings = plane_switches(wiring) | step_settings(config.solver, planes_of(wiring))
    settings |= {
        f"target.{sensor.name}": Setting(
            configured=sensor.golden or 0.0, description="Its target.", unit=sensor.unit
        )
        for sensor in wiring.sensors
    }
    if config.response is None:
        return Parts(wiring, NoMatrix(), settings=settings)
    response = read_response(config.response, wiring)
    policy = MatrixController(response, wiring, config.solver)
    return Parts(
        wiring, policy, matrix_hash(response), response, settings=settings, spectrum=policy.spectrum
    )


def matrix_hash(response: Floats) -> str:
    return hashlib.sha256(response.tobytes()).hexdigest()[:12]
