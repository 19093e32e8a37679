"""Gains, cuts and damping by plane: in the file, and changed on a closed loop."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from beamhelm.core.arrays import rms
from beamhelm.core.commands import Revert, SetValues
from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError, RefusedError
from beamhelm.core.wiring import Actuator
from beamhelm.loops.orbit.config import SolverConfig
from rig.linear_loop import LinearLoop, wiring_for
from rig.toy_ring import ToyRing

R = ToyRing(bpms=40, correctors=8).response
KICKS = np.random.default_rng(1).normal(0, 1e-6, 16)


def proposed_step(rig):
    rig.run(1)
    return rig.loop.last.proposal.setpoints - rig.loop.last.readings.setpoints


def test_each_plane_has_its_own_gain_from_the_file_or_from_set():
    rig = LinearLoop(R, R @ KICKS, noise_m=0, gain={"x": 0.2})
    assert proposed_step(rig) == pytest.approx(-KICKS * np.repeat([0.2, 0.5], 8))
    rig.loop.command(SetValues(values={"gain.y": 0.1}))
    assert proposed_step(rig) == pytest.approx(-KICKS * np.repeat([0.2, 0.1], 8))
    rig.loop.command(Revert(keys=("gain.y",)))
    assert proposed_step(rig) == pytest.approx(-KICKS * np.repeat([0.2, 0.5], 8))


def test_the_rf_has_its_own_gain_and_damping():
    per_hz = 1e-6 * np.repeat([1.0, 0.0], 40)
    rf = Actuator("RF", "RF", "Hz", 1.0, "x", low=-100, high=100, max_step=50)
    wiring = wiring_for(R)
    wiring = replace(wiring, actuators=(*wiring.actuators, rf))
    response = np.column_stack([R, per_hz])
    rig = LinearLoop(response, 10 * per_hz, noise_m=0, wiring=wiring, gain={"rf": 0.1})
    assert proposed_step(rig) == pytest.approx([*[0] * 16, -1.0], abs=1e-9)
    rig.loop.command(SetValues(values={"tikhonov.rf": 10}))
    assert abs(proposed_step(rig)[-1]) < 0.1


def test_the_spectrum_shows_the_singular_values_the_cut_and_the_gains():
    rig = LinearLoop(R, gain=0.4, tikhonov={"x": 0.1})
    rig.loop.command(SetValues(values={"cut.y": 0.3}))
    rig.run(1)
    x, y = (np.linalg.svd(block)[1] / np.linalg.norm(R, 2) for block in (R[:, :8], R[:, 8:]))
    shown = rig.loop.parts.spectrum()
    assert shown["x"].singular_values + shown["y"].singular_values == pytest.approx([*x, *y])
    assert shown["x"].gains == pytest.approx(0.4 * x**2 / (x**2 + 0.01))
    assert (shown["y"].cut, shown["y"].gains) == (0.3, pytest.approx(0.4 * (y >= 0.3)))
    assert 0 < np.count_nonzero(shown["y"].gains) < 8


def test_settings_change_on_a_closed_loop_with_no_jump():
    rig = LinearLoop(R, R @ KICKS).close(40)
    for values in (
        {"gain": "auto"},
        {"cut.x": 0.2},
        {"damping": 0},
        {"gain.y": 0.1},
        {"cut": 1e-4},
    ):
        rig.loop.command(SetValues(values=values))
        assert max(map(rms, rig.run(20))) < 0.6e-6
    assert rig.loop.mode == "closed"
    assert max(rig.loop.parts.spectrum()["x"].gains) < 0.2
    with pytest.raises(RefusedError, match="or auto, not 2"):
        rig.loop.command(SetValues(values={"gain.x": 2}))


def test_damping_grows_with_a_large_orbit_and_is_gone_on_a_small_one():
    values = np.linalg.svd(R[:, :8])[1] / np.linalg.norm(R, 2)
    for orbit_mm, tikhonov in ((0.09, 0.0), (1.1, 0.1), (4.1, 0.4)):
        rig = LinearLoop(R, 1e-3 * orbit_mm * R @ KICKS / rms(R @ KICKS))
        expected = 0.5 * values**2 / (values**2 + tikhonov**2)
        assert rig.loop.parts.spectrum()["x"].gains == pytest.approx(expected)


@pytest.mark.parametrize("gain", [2, "fast", {"x": 0}, [0.5]])
def test_a_wrong_gain_gets_one_message(gain):
    with pytest.raises(ValidationError) as caught:
        SolverConfig(gain=gain)
    assert explain(caught.value) == (
        'gain: give a number above 0 and below 2, or "auto", or a table of those by plane'
    )


def test_an_unknown_plane_is_named():
    with pytest.raises(BeamhelmError, match=r"solver\.cut: there is no plane 'z'; there are rf, x"):
        LinearLoop(R, cut={"z": 0.1})
