"""What arming announces is what the loop then does."""

import re

import numpy as np
import pytest

from beamhelm.core.commands import SetMode
from rig.linear_loop import LinearLoop


def assert_as_announced(rig, ticks=80):
    before = rig.machine.setpoints.copy()
    move_mrad = 1e3 * (rig.close(ticks).machine.setpoints - before)
    size, number = re.search(r"largest move is (\S+) mrad on COR(\d+)", rig.announced).groups()
    assert rig.loop.mode == "closed", rig.loop.reason
    assert float(size) == pytest.approx(move_mrad[int(number)], rel=0.01)
    assert abs(float(size)) == pytest.approx(np.abs(move_mrad).max(), rel=0.01)
    return abs(float(size))


@pytest.mark.parametrize("controller", ["svd", "least-squares"])
@pytest.mark.parametrize("gain", [0.5, "auto"])
def test_a_mode_between_the_cut_and_a_thousandth_is_announced(controller, gain, rng):
    left, right = (np.linalg.qr(rng.normal(size=(count, 6)))[0] for count in (24, 6))
    block = left * [100, 70, 20, 5, 0.03, 0.003] @ right.T
    response = np.kron(np.eye(2), block)
    orbit = np.tile(left @ [2e-4, 1e-4, 0, 0, 9e-6, 9e-6], 2) * np.repeat([1, 0.5], 24)
    rig = LinearLoop(response, orbit, noise_m=0, controller=controller, gain=gain)
    assert assert_as_announced(rig) == pytest.approx(0.3 * np.abs(right[:, 4]).max(), rel=0.02)


@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_a_rejected_bpm_is_not_announced(ring, mode):
    rig = LinearLoop(ring.response, 5e-6 * ring.response[:, 3], noise_m=0)
    rig.loop.command(SetMode(mode=mode))
    rig.fault[40] = 2e-3
    rig.run(3)
    assert assert_as_announced(rig) == pytest.approx(0.005, rel=0.01)
    assert rig.rejected == [40]


def test_arming_from_off_announces_the_orbit_as_it_is_now(ring):
    rig = LinearLoop(ring.response, 5e-6 * ring.response[:, 3], noise_m=0)
    rig.loop.command(SetMode(mode="off"))
    rig.run(3, orbit_step=30e-6 * ring.response[:, 30])
    assert assert_as_announced(rig) == pytest.approx(0.09, rel=0.01)
