"""The classical controllers on Elettra 2.0's optics, with linear machines for exact answers."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from beamhelm.core.arrays import rms
from beamhelm.core.errors import RefusedError
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Actuator
from beamhelm.loops.orbit.bumps import local_bump
from beamhelm.loops.orbit.config import OrbitLoop, SolverConfig
from beamhelm.loops.orbit.kind import OrbitKind
from beamhelm.loops.orbit.least_squares import LeastSquares
from beamhelm.loops.orbit.svd import Svd
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.studies.site import ring_wiring

RING = load_ring()
R, WIRING = RING.response, ring_wiring(RING)
BPMS, CORRECTORS = R.shape
MISALIGNED = draw_plant(RING, 1).orbit
FLOOR = MISALIGNED - R @ np.linalg.lstsq(R, MISALIGNED)[0]
STILL = np.zeros(CORRECTORS)


def readings(orbit, setpoints=STILL, limit=1.0, **changes):
    most = np.full(len(setpoints), limit)
    weights = np.isfinite(orbit).astype(float)
    plain = Readings(0.0, orbit, orbit, np.zeros(BPMS), weights, setpoints, -most, most, most)
    return replace(plain, **changes)


def controller(**options):
    return LeastSquares(R, WIRING, SolverConfig(**{"damping": 0} | options))


def close_loop(policy, orbit_at, ticks, true=R, noise_m=1e-6, limit=1.0):
    """Two readings in shadow, then steps. Each tick's noiseless orbit and proposal."""
    rng, kicks, history = np.random.default_rng(0), STILL, []
    for tick in range(-2, ticks):
        orbit = orbit_at(tick) + true @ kicks
        proposal = policy.propose(readings(orbit + rng.normal(0, noise_m, BPMS), kicks, limit))
        if tick >= 0:
            history.append((orbit, proposal))
            kicks = kicks if proposal.setpoints is None else proposal.setpoints
    return history


def spike(*rows):
    return 2e-3 * np.isin(np.arange(BPMS), rows)


@pytest.mark.parametrize("options", [{}, {"cut": 0.1}, {"tikhonov": 0.1}])
def test_a_step_is_the_filtered_pseudo_inverse_of_the_weighted_matrix(options):
    weights = np.random.default_rng(0).uniform(0.5, 2, BPMS) * (np.arange(BPMS) != 9)
    seen = readings(np.where(weights > 0, MISALIGNED, np.nan), weights=weights)
    u, s, vt = np.linalg.svd(R * weights[:, None], full_matrices=False)
    gains = (
        s / (s**2 + (options.get("tikhonov", 0) * s[0]) ** 2) * (s > options.get("cut", 0) * s[0])
    )
    expected = -0.5 * vt.T @ (gains * (u.T @ (weights * MISALIGNED)))
    for policy in (controller(**options), Svd(R, WIRING, SolverConfig(**options))):
        proposal = policy.propose(seen)
        np.testing.assert_allclose(proposal.setpoints, expected, atol=1e-12)
        np.testing.assert_allclose(proposal.predicted, seen.sensors + R @ expected, atol=1e-10)


def test_limits_are_solved_for_and_beat_clipping():
    best = 1e-6 * lsq_linear(R, -1e6 * MISALIGNED, (-40, 40), "bvls").x
    solved, clipped = (
        close_loop(policy, lambda _: MISALIGNED, 30, noise_m=0, limit=40e-6)[-1]
        for policy in (controller(), Svd(R, WIRING, SolverConfig()))
    )
    assert np.count_nonzero(np.abs(best) > 39.9e-6) > 5
    np.testing.assert_allclose(solved[1].setpoints, best, atol=1e-10)
    assert rms(solved[0]) < 0.9 * rms(clipped[0])


def test_a_corrector_that_is_masked_or_at_its_limit_does_not_stop_the_others():
    seen = readings(R[:, :2] @ [1e-4, 1e-4])
    seen.low[:2], seen.high[1] = 0.0, 0.0
    proposal = controller(gain=1).propose(seen)
    np.testing.assert_array_equal(proposal.setpoints[:2], 0)
    assert rms(proposal.predicted) < 0.5 * rms(seen.sensors)


def test_correctors_with_one_effect_or_none_get_finite_and_equal_steps():
    matrix = R.copy()
    matrix[:, 1], matrix[:, 2] = R[:, 0], 0
    policy = LeastSquares(matrix, WIRING, SolverConfig(gain=1, damping=0))
    step = policy.propose(readings(R[:, 0] * 1e-4)).setpoints
    np.testing.assert_allclose(step[:3], [-5e-5, -5e-5, 0], atol=1e-12)


def test_micado_finds_the_correctors_that_caused_the_orbit():
    cause = np.zeros(CORRECTORS)
    cause[[5, 30]] = 1e-4, -2e-4
    step = controller(micado=1, gain=1).propose(readings(R @ cause)).setpoints
    np.testing.assert_allclose(step, -cause, atol=1e-12)
    few = controller(micado=3).propose(readings(MISALIGNED)).setpoints
    assert [np.count_nonzero(plane) for plane in np.split(few, 2)] == [3, 3]


def test_the_rf_frequency_takes_a_change_of_circumference():
    rf = Actuator("RF", "RF", "MHz", 1e6, "x", low=0, high=1e9, max_step=100)
    wiring = replace(WIRING, actuators=(*WIRING.actuators, rf))
    per_hz = RING.rf_response
    policy = LeastSquares(np.column_stack([R, per_hz]), wiring, SolverConfig(gain=1, damping=0))
    step = policy.propose(readings(40 * per_hz, np.zeros(CORRECTORS + 1), limit=100.0)).setpoints
    np.testing.assert_allclose(step, [*STILL, -40], atol=1e-9)


def test_a_step_waits_for_its_average_and_the_next_starts_afresh():
    policy, wobble = controller(average=2), 1e-5 * R[:, 0]
    assert policy.propose(readings(MISALIGNED + wobble)).why == "averaging: 1 of 2 readings"
    step = policy.propose(readings(MISALIGNED - wobble)).setpoints
    np.testing.assert_allclose(step, controller().propose(readings(MISALIGNED)).setpoints)
    assert policy.propose(readings(MISALIGNED + R @ step, step)).setpoints is None


def test_the_deadband_counts_only_the_correctable_orbit():
    history = close_loop(controller(deadband_m=5e-6), lambda _: MISALIGNED, 15)
    orbit, proposal = history[-1]
    assert (proposal.setpoints, proposal.why) == (None, "inside the deadband")
    assert 1e-6 < rms(orbit - FLOOR) < 6e-6 < rms(FLOOR)


def test_svd_refuses_options_that_it_would_ignore():
    with pytest.raises(ValueError, match="micado needs the controller least-squares"):
        OrbitLoop(controller="svd", devices="d", response="r", solver={"micado": 2})


def test_a_bump_is_closed_and_the_correctors_can_make_it():
    everyone = np.ones(R.shape[1], bool)
    bump = local_bump(R, WIRING, {"BPM050Y": 1e-4}, everyone)
    assert bump[168 + 49] == pytest.approx(1e-4)
    np.testing.assert_allclose(R @ np.linalg.lstsq(R, bump)[0], bump, atol=1e-12)
    assert np.ptp(np.flatnonzero(np.abs(bump) > 1e-7)) < 28
    with pytest.raises(RefusedError, match="cannot give"):
        local_bump(R, WIRING, {f"BPM05{i}Y": 1e-4 * (-1) ** i for i in range(6)}, everyone)


@pytest.mark.parametrize(
    ("rows", "when"), [((40,), -2), ((200,), 1), ((40,), 12), ((3, 90, 300), 12)]
)
@pytest.mark.parametrize("infer", [True, False])
def test_a_bpm_that_jumps_is_named_and_steers_nothing(rows, when, infer):
    policy = controller(infer_rejected=infer)
    history = close_loop(policy, lambda tick: MISALIGNED + spike(*rows) * (tick >= when), 25)
    orbit, proposal = history[-1]
    assert set(proposal.rejected) == {RING.bpm_names[row] for row in rows}
    best = MISALIGNED - R @ np.linalg.lstsq(np.delete(R, rows, 0), np.delete(MISALIGNED, rows))[0]
    assert rms(orbit - spike(*rows) - (FLOOR if infer and when > -2 else best)) < 0.5e-6


def test_a_bpm_is_taken_back_when_it_returns_or_an_operator_masks_it():
    history = close_loop(controller(), lambda tick: MISALIGNED + spike(7) * (10 <= tick < 13), 16)
    assert [tick for tick, (_, one) in enumerate(history) if one.rejected] == [10, 11, 12]
    policy = controller()
    assert policy.propose(readings(FLOOR + spike(7))).rejected
    assert not policy.propose(readings(FLOOR + spike(7), weights=1.0 - (spike(7) > 0))).rejected


@pytest.mark.parametrize("when", [-2, 2, 12])
def test_a_real_distortion_is_corrected_not_rejected(when):
    for kick in load_ring(correctors="QF_01").response.T[::4]:
        distortion = 2e-3 * kick / np.abs(kick).max()
        history = close_loop(controller(), lambda t, d=distortion: FLOOR + d * (t >= when), 22)
        assert not any(proposal.rejected for _, proposal in history)
        assert rms(history[-1][0]) < rms(distortion) / 3


def detuned():
    """The horizontal betatron modes answer 4.3 times as strongly, as at a tune of .08."""
    modes = np.linalg.svd(R[:168], full_matrices=False)[0][:, :2]
    return np.vstack([R[:168] + 3.3 * modes @ modes.T @ R[:168], R[168:]])


@pytest.mark.parametrize("when", [-2, 5])
def test_changed_optics_are_learnt_where_a_fixed_matrix_diverges(when):
    true = detuned()
    error = true @ np.random.default_rng(2).normal(0, 1e-5, CORRECTORS)
    learnt, fixed = (
        close_loop(controller(learn_matrix=learn), lambda t: error * (t >= when), 18, true)[-1][0]
        for learn in (True, False)
    )
    assert rms(learnt) < 2e-6 < rms(error) < rms(fixed)


@pytest.mark.parametrize("kind", ["noise", "drift", "walk", "white", "sine", "alternating"])
def test_disturbances_teach_the_matrix_nothing(kind):
    mode, draws = 1e-5 * R[:, 3], np.random.default_rng(3).normal(size=200)
    ticks = np.arange(200.0)
    sizes = {"noise": 0 * ticks, "drift": ticks, "walk": draws.cumsum(), "white": draws}
    sizes |= {"sine": np.sin(ticks), "alternating": (-1) ** ticks}
    policy, noise_m = controller(), 20e-6 if kind == "noise" else 1e-6
    close_loop(policy, lambda t: mode * sizes[kind][t - 20] * (t >= 20), 220, noise_m=noise_m)
    np.testing.assert_array_equal(policy.matrix, R)


def test_a_matrix_of_the_wrong_sign_is_left_for_the_guard_to_trip_on():
    policy = controller()
    close_loop(policy, lambda _: MISALIGNED, 5, -R)
    assert policy.matrix is R


def test_saved_state_gives_the_same_proposals():
    first, second = controller(average=2), controller(average=2)
    orbit, last = close_loop(first, lambda tick: MISALIGNED + spike(7), 8, detuned())[-1]
    assert last.rejected
    assert first.matrix is not R
    second.load(json.loads(json.dumps(first.save(), allow_nan=False)))
    for _ in range(2):
        one, other = (policy.propose(readings(orbit)) for policy in (first, second))
        assert one.rejected == other.rejected
    np.testing.assert_array_equal(one.setpoints, other.setpoints)


def test_a_version_1_recording_is_replayed_without_what_its_release_lacked():
    keys = OrbitLoop(devices="d").model_dump()
    assert OrbitKind().recorded(keys) == keys
    del keys["solver"]["damping"], keys["solver"]["infer_rejected"]
    solver = OrbitLoop(**OrbitKind().recorded(keys)).solver
    assert (solver.damping, solver.infer_rejected) == (0, False)
