"""What every controller with a matrix must do, as a `Policy` and as a `Forecaster`."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest

from beamhelm.core.arrays import rms
from beamhelm.core.protocols import Parts
from beamhelm.core.snapshot import Readings
from beamhelm.engine.moves import whole_move
from beamhelm.loops.feedback.config import StepConfig
from beamhelm.loops.feedback.controller import MatrixController
from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.loops.orbit.learned.assembly import model_policy
from beamhelm.loops.orbit.least_squares import LeastSquares
from beamhelm.loops.orbit.svd import Svd
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.studies.site import ring_wiring

CLASSICAL = {
    "feedback": (MatrixController, StepConfig()),
    "feedback, gain auto": (MatrixController, StepConfig(gain="auto", tikhonov=0.01)),
    "svd": (Svd, SolverConfig()),
    "svd, cut": (Svd, SolverConfig(cut=0.04)),
    "least-squares": (LeastSquares, SolverConfig()),
    "least-squares, cut": (LeastSquares, SolverConfig(gain=1, cut={"y": 0.04})),
    "least-squares, gain auto": (LeastSquares, SolverConfig(gain="auto")),
    "least-squares, by plane": (
        LeastSquares,
        SolverConfig(gain={"x": "auto", "y": 0.3}, average=2),
    ),
    "least-squares, micado": (LeastSquares, SolverConfig(micado=20, gain=1)),
}


@pytest.fixture(params=[*CLASSICAL, "paper-cnn", "neural", "auto"])
def make(request, ring, orbit_model):
    wiring, name = ring_wiring(ring), request.param
    if name in CLASSICAL:
        return lambda: CLASSICAL[name][0](ring.response, wiring, CLASSICAL[name][1])
    return lambda: model_policy(orbit_model, name, wiring, ring.response, SolverConfig())


class Machine:
    """Linear, with one dead BPM and one masked corrector."""

    def __init__(self, ring, scale=1.0, limit_rad=1e-3, noise_m=0.0):
        self.response, self.start = ring.response, scale * draw_plant(ring, 1).orbit
        self.kicks, self.limits = np.zeros(48), np.full(48, limit_rad)
        self.limits[7], self.start[11] = 0.0, np.nan
        self.noise_m, self.rng = noise_m, np.random.default_rng(0)

    def read(self):
        orbit = self.start + self.response @ self.kicks + self.rng.normal(0, self.noise_m, 336)
        flat, weights, limits = np.zeros(336), 1.0 * np.isfinite(orbit), self.limits
        given = Readings(
            0.0, orbit, flat, flat, weights, self.kicks, -limits, limits, limits + 1e-5
        )
        for array in (orbit, flat, weights, self.kicks):
            array.flags.writeable = False
        return replace(given, writing=True, verified=True)

    def step(self, policy):
        proposal = policy.propose(self.read())
        if proposal.setpoints is not None:
            self.kicks = proposal.setpoints
        return proposal


def test_steps_keep_to_limits_and_masks_and_lessen_the_error(make, ring):
    policy, machine = make(), Machine(ring, limit_rad=60e-6)
    for _ in range(20):
        machine.step(policy)
        assert (np.abs(machine.kicks) <= machine.limits).all()
    assert rms(np.nan_to_num(machine.read().sensors)) < 0.6 * rms(np.nan_to_num(machine.start))


def test_saved_state_gives_the_same_proposals(make, ring):
    policy, machine = make(), Machine(ring, noise_m=1e-6)
    for ticks in (0, 3, 25):
        for _ in range(ticks):
            machine.step(policy)
        twin, its_machine = make(), copy.deepcopy(machine)
        twin.load(json.loads(json.dumps(policy.save(), allow_nan=False)))
        for _ in range(3):
            one, other = machine.step(policy), its_machine.step(twin)
            np.testing.assert_array_equal(one.setpoints, other.setpoints)
            assert (one.why, one.rejected) == (other.why, other.rejected)


def test_announcing_a_move_changes_nothing(make, ring):
    policy, twin, machine = make(), make(), Machine(ring, limit_rad=60e-6)
    its_machine = copy.deepcopy(machine)
    for _ in range(6):
        now = machine.read()
        on_trial = replace(
            now,
            sensors=now.sensors + 2e-3 * (np.arange(336) == 30),
            weights=now.weights * (np.arange(336) != 5),
            settings={"cut.x": 0.1, "gain.y": 0.1},
        )
        state = policy.save()
        whole_move(Parts(ring_wiring(ring), policy, response=ring.response), on_trial)
        assert policy.save() == state
        np.testing.assert_array_equal(
            machine.step(policy).setpoints, its_machine.step(twin).setpoints
        )


@pytest.mark.parametrize("limit_rad", [1e-3, 1.6e-6])
def test_the_announced_move_is_the_move_then_made(make, ring, limit_rad):
    """On a small orbit, since this machine has none of the sextupoles that a network expects."""
    policy, machine = make(), Machine(ring, scale=0.02, limit_rad=limit_rad)
    parts = Parts(ring_wiring(ring), policy, response=ring.response)
    announced = whole_move(parts, machine.read()).setpoints
    for _ in range(40):
        before = machine.kicks
        for _ in range(20):
            machine.step(policy)
        if np.abs(machine.kicks - before).max() < 1e-10:
            break
    assert np.abs(machine.kicks - announced).max() < 0.03 * np.abs(announced).max()
