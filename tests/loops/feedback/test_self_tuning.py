"""`gain = "auto"` through the tick, beside a gain of 0.5 on the same noise."""

from dataclasses import replace

import numpy as np
import pytest

from beamhelm.core.arrays import rms
from beamhelm.core.commands import Adjust
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.loops.feedback.config import StepConfig
from beamhelm.loops.feedback.controller import MatrixController
from rig.linear_loop import LinearLoop
from rig.toy_ring import ToyRing

R = ToyRing(bpms=40, correctors=8).response
KICK = R[:, 2] / rms(R[:, 2])
START = R @ np.random.default_rng(1).normal(0, 3e-6, 16)


def both(**options):
    return (LinearLoop(R, START, gain=gain, **options).close(150) for gain in ("auto", 0.5))


def walk(size_rad):
    rng = np.random.default_rng(2)
    return lambda: R @ rng.normal(0, size_rad, 16)


@pytest.mark.parametrize(("size_rad", "most"), [(1e-10, 0.3), (3e-7, 0.92)])
def test_slow_and_fast_drifts_are_both_held_better(size_rad, most):
    auto, fixed = (rms(rig.run(700, walk(size_rad))[300:].ravel()) for rig in both())
    assert auto < most * fixed


@pytest.mark.parametrize(("ticks", "step_m"), [(1, 10e-6), (50, 0.5e-6)])
def test_a_jump_and_a_gap_move_are_removed_faster(ticks, step_m):
    auto, fixed = (
        rms(np.concatenate([rig.run(ticks, step_m * KICK), rig.run(10)])[1:].ravel())
        for rig in both()
    )
    assert auto < fixed


@pytest.mark.parametrize(
    "options",
    [
        {"machine": {"delay_ticks": 1}},
        {"machine": {"delay_ticks": 2}},
        {"machine": {"share": 0.2}},
        {"machine": {"dac_step": 2e-7}},
        {"true": 3 * R, "learn_matrix": False},
        {"true": 0.4 * R, "learn_matrix": False},
    ],
    ids=str,
)
def test_slow_coarse_or_misjudged_supplies_do_not_make_it_ring(options):
    auto, fixed = both(**options)
    errors = []
    for rig in (auto, fixed):
        rig.run(1, 10e-6 * KICK)
        errors.append(rms(rig.run(300, walk(3e-8))[100:].ravel()))
    assert auto.loop.mode == "closed", auto.loop.reason
    assert errors[0] < 1.25 * errors[1]


def test_a_corrector_that_reverses_in_steady_state_trips():
    rig = LinearLoop(R, START, gain="auto").close(400)
    rig.orbit, rig.true = rig.orbit + 2 * R[:, 3] * rig.machine.kicks[3], R.copy()
    rig.true[:, 3] *= -1
    orbits = rig.run(1200, walk(5e-9))
    assert rig.loop.mode == "tripped"
    assert max(map(rms, orbits)) < 20e-6


def test_a_mask_moves_nothing_but_what_it_must():
    rig = LinearLoop(R, START, gain="auto").close(200)
    pinned = rig.machine.setpoints[1]
    rig.loop.command(Adjust(enabled={"BPM003": False, "COR001": False}))
    assert max(map(rms, rig.run(50))) < 1e-6
    assert rig.machine.setpoints[1] == pinned


class Tunes:
    """A feedback loop's controller, on twelve readings in a unit of their own."""

    response = np.random.default_rng(3).normal(0, 1e3, (12, 2))

    def __init__(self, verified):
        sensors = tuple(Sensor(f"S{i}", f"S{i}") for i in range(12))
        actuators = tuple(Actuator(n, n, low=-9, high=9, max_step=1) for n in ("QF", "QD"))
        self.policy = MatrixController(
            self.response, Wiring(sensors, actuators), StepConfig(gain="auto")
        )
        flat, most = np.zeros(12), np.full(2, 9.0)
        self.readings = Readings(0, flat, flat, flat, flat + 1, 0 * most, -most, most, most)
        self.readings, self.error = replace(self.readings, verified=verified), flat
        self.rng = np.random.default_rng(4)
        for tick in range(200):
            self.step(self.response @ self.rng.normal(0, 0.3, 2) * (tick % 10 == 9 and tick < 90))

    def step(self, change=0.0):
        """The share of the correctable error that it corrects."""
        self.error, before = self.error + change, self.readings.setpoints
        error = self.error + self.response @ before
        noisy = replace(self.readings, sensors=error + self.rng.normal(0, 0.01, 12))
        after = self.policy.propose(noisy).setpoints
        self.readings = replace(self.readings, setpoints=after)
        whole = np.linalg.lstsq(self.response, -error)[0]
        return (after - before) @ whole / ((whole @ whole) or 1.0)


@pytest.mark.parametrize(
    ("verified", "lone", "second"), [(True, False, 1.0), (False, False, 0.5), (True, True, 0.5)]
)
def test_a_gain_above_a_half_needs_a_verified_matrix_and_a_confirmed_jump(verified, lone, second):
    tunes = Tunes(verified)
    jump = 100.0 * (np.arange(12) == 0) if lone else tunes.response[:, 0] / 10
    assert [tunes.step(jump), tunes.step()] == pytest.approx([0.5, second], abs=0.01)
