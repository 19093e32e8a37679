"""A feedback loop's configuration to its wiring and controller."""

import hashlib

from beamhelm.core.arrays import Floats
from beamhelm.core.protocols import Parts, Policy
from beamhelm.core.setting import Setting
from beamhelm.core.wiring import Wiring
from beamhelm.loops.feedback.config import FeedbackLoop
from beamhelm.loops.feedback.controller import MatrixController, NoMatrix
from beamhelm.store.devices import read_signals
from beamhelm.store.response import read_response


def assemble(config: FeedbackLoop) -> Parts:
    wiring = read_signals(config.devices)
    settings = plane_settings(wiring) | {
        f"target.{sensor.name}": Setting(
            configured=sensor.golden or 0.0, description="Its target.", unit=sensor.unit
        )
        for sensor in wiring.sensors
    }
    if config.response is None:
        return Parts(wiring, NoMatrix(), settings=settings)
    response = read_response(config.response, wiring)
    policy: Policy = MatrixController(response, wiring, config.solver)
    return Parts(wiring, policy, matrix_hash(response), response, settings=settings)


def matrix_hash(response: Floats) -> str:
    return hashlib.sha256(response.tobytes()).hexdigest()[:12]


def plane_settings(wiring: Wiring) -> dict[str, Setting]:
    switch = Setting(
        configured="on", description="Whether it is corrected.", bounds=None, words=("on", "off")
    )
    planes = sorted({actuator.plane for actuator in wiring.actuators} - {""})
    return {f"plane.{plane}": switch for plane in planes}
