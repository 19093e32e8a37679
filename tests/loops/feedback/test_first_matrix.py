"""A loop that starts with no matrix, and is given one while it runs."""

import numpy as np

from beamhelm.core.commands import Load, SetMode, SetValues
from beamhelm.core.config.guard import Condition
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble
from beamhelm.loops.feedback.config import FeedbackLoop

TABLE = """name,kind,pv,readback_pv,unit,min,max,max_step,target
QX,sensor,QX,,,,,,0.3
QF,actuator,QF,,A,-20,20,0.2,
"""


def without_matrix(folder):
    """The tune rises by 0.01 for each ampere."""
    (folder / "tune.csv").write_text(TABLE)
    config = FeedbackLoop(devices=folder / "tune.csv", permits=(Condition(pv="BEAM", min=0.5),))
    parts = assemble(config)
    machine = MemoryMachine(parts.wiring, lambda amps, _: (0.31 + 0.01 * amps, {}))
    loop = Loop(parts, config, machine)
    for _ in range(4):
        loop.tick()
    return loop


def test_its_target_can_be_set_first(tmp_path):
    loop = without_matrix(tmp_path)
    loop.command(SetValues(values={"target.QX": 0.28}))
    assert loop.overrides.target == [0.28]


def test_a_loaded_matrix_of_the_wrong_sign_trips_as_a_configured_one_does(tmp_path):
    loop, matrix = without_matrix(tmp_path), tmp_path / "response.csv"
    matrix.write_text("sensor,QF\nQX,-0.01\n")
    loop.change({}, Load(), "", assemble(loop.config.model_copy(update={"response": matrix})))
    loop.command(SetMode(mode="closed", confirm=True))
    for _ in range(200):
        loop.tick()
    assert "the wrong way" in loop.reason
    assert np.abs(loop.machine.setpoints) < 1
