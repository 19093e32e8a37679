"""Records that round, supplies that are late, and feed-forwards that add an offset."""

import numpy as np
import pytest

from beamhelm.core.commands import MeasureResponse, Restore, SetMode
from beamhelm.core.config.guard import Condition
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import Parts
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.engine.loop import Loop
from rig.machine import RealisticMachine

MAX_STEP = 5e-5
DAC_STEPS = [0.003 * MAX_STEP, 2e-3 / 2**12, 0.037 * MAX_STEP]


def finish(site):
    while site.loop.procedure and site.loop.number < 2000:
        site.run(1)
    assert site.loop.outcome.ok, site.loop.outcome.message


@pytest.mark.parametrize("dac_step", DAC_STEPS)
def test_a_record_that_rounds_is_corrected_measured_and_restored(closed_loop, dac_step):
    site = closed_loop(habits={"dac_step": dac_step}, command=SetMode(mode="shadow"))
    # As after an IOC's restart, the setpoints do not lie on the DAC's grid.
    start = site.machine.setpoints = np.linspace(-1e-5, 1e-5, 16)
    site.run(5)
    site.loop.command(SetMode(mode="closed", confirm=True))
    site.run(300)
    assert site.loop.mode == "closed"
    assert site.errors_m[-1] < 3e-6 + 15 * dac_step
    site.loop.command(Restore(confirm=True))
    finish(site)
    np.testing.assert_allclose(site.machine.setpoints, start, atol=dac_step / 2)
    site.loop.completed = None
    site.loop.command(MeasureResponse(kick_fraction=0.7, average=2, confirm=True))
    finish(site)
    np.testing.assert_allclose(site.loop.completed.response, site.ring.response, atol=0.1)
    assert not site.loop.warnings()


def test_a_put_that_is_rounded_past_a_limit_is_no_fault(closed_loop):
    devices = {"COR001X": {"low": -1.06e-5, "high": 1.06e-5}}
    site = closed_loop(habits={"dac_step": 1e-6}, devices=devices, gain=1.0)
    site.run(60)
    assert abs(site.machine.setpoints[0]) > 1.06e-5
    assert site.loop.mode == "closed"


@pytest.mark.parametrize(("dac_step", "move"), [(0.0, 0.004 * MAX_STEP), (5e-7, 1.5e-6)])
def test_a_small_move_by_another_client_still_trips(closed_loop, dac_step, move):
    site = closed_loop(habits={"dac_step": dac_step})
    site.run(40)
    site.machine.setpoints[5] += move
    site.run(1)
    assert "another client moved a setpoint: COR006X" in site.loop.reason


def test_a_clamp_that_takes_off_less_than_a_dac_might_still_trips(closed_loop):
    push = np.zeros(16)
    site = closed_loop(lambda _: push, noise_m=1e-8)
    site.run(40)
    top = site.machine.setpoints.argmax()
    site.machine.clamp, push[top] = site.machine.setpoints[top], -0.02 * MAX_STEP
    site.run(60)
    assert site.loop.mode == "tripped"
    assert site.ring.correctors[top] in site.loop.reason


@pytest.mark.parametrize("step", [0.01, 0.05, 0.5])
def test_a_knob_that_arrives_late_is_waited_for_however_small_its_step(rng, step):
    knob = Actuator("K", "K", low=-10, high=10, max_step=1, readback_pv="K:RB")
    wiring = Wiring((Sensor("cost", "cost"),), (knob,), (Condition(pv="BEAM", min=0.5),))
    machine = RealisticMachine(wiring, lambda outputs, _: outputs.copy(), rng, delay_ticks=20)
    misses = []

    class Stepper:
        def propose(self, readings):
            misses.append(readings.sensors[0] - readings.setpoints[0])
            return Proposal(readings.setpoints + step)

    loop = Loop(Parts(wiring, Stepper()), LoopConfig(kind="seek"), machine)
    for tick in range(150):
        loop.tick()
        if tick == 2:
            loop.command(SetMode(mode="closed"))
    assert loop.writes >= 6
    np.testing.assert_allclose(misses, 0, atol=1e-12)


@pytest.mark.parametrize("readback_ticks", [1, 10])
def test_a_readback_is_checked_through_a_feed_forward_offset(closed_loop, readback_ticks):
    offsets = np.zeros(16)
    site = closed_loop(
        lambda _: -offsets,
        devices={"COR002X": {"offset_pv": "FF"}},
        habits={"readback_ticks": readback_ticks},
        command=SetMode(mode="off"),
    )
    machine = site.machine
    machine.offsets, machine.helpers[0] = offsets, 0.0
    site.run(60)
    site.loop.command(SetMode(mode="closed", confirm=True))
    for tick in range(300):
        machine.helpers[0] = offsets[1] = 2e-6 * min(tick, 200)
        site.run(1)
    assert (site.loop.mode, site.errors_m[-1] < 3e-6) == ("closed", True)
    offsets[1] -= 2e-5
    site.run(70)
    assert "COR002X (COR002X:RB) reads" in site.loop.reason
    assert "and an offset of 0.4 mrad" in site.loop.reason
