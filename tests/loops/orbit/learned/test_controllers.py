from dataclasses import replace

import numpy as np
import pytest
import torch

from beamhelm.core.arrays import rms
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.loops.orbit.learned.assembly import model_policy
from beamhelm.loops.orbit.learned.feed_down import Familiarity
from beamhelm.loops.orbit.learned.folded import FoldedController
from beamhelm.loops.orbit.learned.plant import LearnedRing
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.studies.orbit.paper_networks import Controller
from beamhelm.studies.site import ring_wiring
from beamhelm.studies.training.epochs import seeded, to_arrays

LEARNED = ["paper-cnn", "neural", "auto"]


@pytest.fixture
def policy(ring, orbit_model):
    return lambda name: model_policy(
        orbit_model, name, ring_wiring(ring), ring.response, SolverConfig()
    )


def readings(orbit, kicks=None, **changes):
    zeros, limit = np.zeros(len(orbit)), np.full(48, 1e-3)
    kicks = np.zeros(48) if kicks is None else kicks
    return replace(
        Readings(0.0, orbit, zeros, zeros, zeros + 1, kicks, -limit, limit, limit), **changes
    )


def run(policy, plant, steps, **changes):
    proposals = []
    for _ in range(steps):
        proposals.append(policy.propose(readings(plant.orbit, plant.beam.kicks, **changes)))
        assert plant.respond(proposals[-1].setpoints) is not None
    return proposals


@pytest.mark.parametrize("build", [Controller.convolutional, Controller.perceptron])
@pytest.mark.parametrize("bpms", [336, 246, 6])
def test_the_folded_controller_is_the_torch_one(build, bpms):
    orbits = np.random.default_rng(0).normal(0, 1e-3, (8, bpms))
    with seeded(0), torch.no_grad():
        network = build(bpms, 10)
        network.bpms.cover(orbits)
        network.kicks.cover(np.array([-1e-4, 2e-4]))
        for parameter in network.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
        network(torch.tensor(orbits).float())
        expected = network.eval()(torch.tensor(orbits).float()).numpy()
    folded = FoldedController(to_arrays(network), bpms)
    assert np.abs([folded(one) for one in orbits] - expected).max() < 1e-4 * expected.std()


@pytest.mark.parametrize("seed", range(4))
def test_a_loop_closes_on_the_learned_plant(orbit_model, seed):
    plant, inverse, kicks = (
        LearnedRing(orbit_model, seed),
        np.linalg.pinv(orbit_model.response),
        np.zeros(48),
    )
    first = plant.respond(kicks)
    for _ in range(25):
        kicks = kicks - 0.5 * inverse @ plant.respond(kicks)
    assert rms(first) > 500e-6
    assert rms(plant.respond(kicks)) < 80e-6
    assert rms(orbit_model.response @ inverse @ plant.respond(kicks)) < 1e-6


def test_neural_beats_svd_with_masked_bpms_and_correctors_already_on(ring, policy):
    rng, misses = np.random.default_rng(0), []
    for seed in range(15):
        plant = draw_plant(ring, seed)
        floor, known = plant.floor(), rng.random(336) > 0.1
        plant.respond(rng.normal(0, 15e-6, 48))
        kicks, orbit = plant.beam.kicks, np.where(known, plant.orbit, np.nan)
        ours = policy("neural").propose(readings(orbit, kicks, weights=1.0 * known)).setpoints
        svd = kicks - np.linalg.lstsq(ring.response[known], orbit[known])[0]
        misses.append([rms(ring.response @ (one - floor.kicks)) for one in (ours, svd)])
    ours, svd = np.mean(misses, axis=0)
    assert ours < 0.7 * svd


@pytest.mark.parametrize("offsets_m", [100e-6, 200e-6])
def test_auto_beats_svd_with_large_bpm_offsets(ring, policy, offsets_m):
    rng, inverse, misses = np.random.default_rng(0), np.linalg.pinv(ring.response), []
    for seed in range(12):
        plant, offsets = draw_plant(ring, seed), rng.normal(0, offsets_m, 336)
        floor, orbit = plant.floor().kicks - inverse @ offsets, plant.orbit + offsets
        ours = policy("auto").propose(readings(orbit))
        assert ours.actor == "neural"
        steps = ours.setpoints, -0.95 * inverse @ orbit
        misses.append([rms(ring.response @ (step - floor)) for step in steps])
    ours, svd = np.mean(misses, axis=0)
    assert ours < 0.8 * svd


def test_a_bundle_trained_without_offsets_notices_them(ring, orbit_model):
    arrays = dict(orbit_model.weights("familiarity"))
    del arrays["max_offsets_m"]
    familiarity, orbit = Familiarity.from_arrays(arrays), draw_plant(ring, 1).orbit
    assert not familiarity.objection(orbit)
    orbit += np.random.default_rng(0).normal(0, 100e-6, 336)
    assert familiarity.offsets_m(orbit) == pytest.approx(100e-6, rel=0.15)
    assert "offsets" in familiarity.objection(orbit)


@pytest.mark.parametrize("name", LEARNED)
def test_limits_and_masked_correctors_are_kept(ring, policy, name):
    high = np.full(48, 30e-6)
    high[5] = 0.0
    for proposal in run(policy(name), draw_plant(ring, 1), 3, low=-high, high=high):
        assert (np.abs(proposal.setpoints) <= high).all()
    assert np.abs(proposal.setpoints).max() == pytest.approx(30e-6)


@pytest.mark.parametrize("name", ["neural", "auto"])
def test_a_golden_orbit_is_reached_and_predicted(ring, policy, name):
    plant = draw_plant(ring, 2)
    golden = draw_plant(ring, 2).respond(plant.floor().kicks + 10e-6)
    last = run(policy(name), plant, 8, target=golden)[-1]
    assert rms(plant.orbit - golden) < 0.5e-6
    assert rms(plant.orbit - last.predicted) < 0.5e-6


def test_the_papers_controller_does_not_undo_its_own_correction(ring, policy):
    plant = draw_plant(ring, 1)
    before = rms(plant.orbit)
    run(policy("paper-cnn"), plant, 4)
    assert rms(plant.orbit) < 0.5 * before


@pytest.mark.parametrize("name", LEARNED)
def test_devices_are_matched_by_name(ring, orbit_model, policy, name):
    rng, wiring, orbit = np.random.default_rng(0), ring_wiring(ring), draw_plant(ring, 1).orbit
    rows, columns = rng.permutation(336), rng.permutation(48)
    sensors = tuple(replace(wiring.sensors[i], name=ring.bpm_names[i].lower()) for i in rows)
    shuffled = Wiring(sensors, tuple(wiring.actuators[i] for i in columns))
    other = model_policy(
        orbit_model, name, shuffled, ring.response[np.ix_(rows, columns)], SolverConfig()
    )
    expected = policy(name).propose(readings(orbit)).setpoints[columns]
    assert other.propose(readings(orbit[rows])).setpoints == pytest.approx(expected, abs=1e-9)


def test_a_model_of_another_ring_is_refused(ring, orbit_model):
    wiring = ring_wiring(ring)
    extra = replace(wiring.sensors[0], name="NEW")
    for sensors, response, cause in (
        (wiring.sensors[1:], ring.response[1:], "lacks BPM001X"),
        ((*wiring.sensors, extra), ring.response[[*range(336), 0]], "does not know NEW"),
        (wiring.sensors, -ring.response, "differs by 200%"),
    ):
        with pytest.raises(BeamhelmError, match=cause):
            model_policy(
                orbit_model, "auto", replace(wiring, sensors=sensors), response, SolverConfig()
            )


def test_auto_hands_over_and_takes_over_again(ring, policy):
    auto, plant = policy("auto"), draw_plant(ring, 1)
    proposals = run(auto, plant, 7)
    assert (proposals[0].actor, proposals[-1].actor) == ("neural", "least-squares")
    assert "large" in proposals[0].why
    assert "small" in proposals[-1].why
    assert run(auto, draw_plant(ring, 2), 1)[0].actor == "neural"


@pytest.mark.parametrize("name", ["neural", "auto"])
def test_the_network_is_not_used_on_strange_orbits(ring, policy, name):
    orbit = draw_plant(ring, 1).orbit
    noisy = orbit + np.random.default_rng(0).normal(0, 300e-6, 336)
    for strange, why in ((50 * orbit, "larger than any"), (noisy, "unlike")):
        proposal = policy(name).propose(readings(strange))
        assert proposal.actor == "least-squares"
        assert why in proposal.why


def test_auto_drops_a_network_whose_step_did_not_help(ring, policy):
    auto, orbit = policy("auto"), draw_plant(ring, 1).orbit
    first = auto.propose(readings(orbit))
    assert auto.propose(readings(orbit)).actor == "neural", "a step not taken is not judged"
    second = auto.propose(readings(orbit, first.setpoints))
    assert second.actor == "least-squares"
    assert "did not help" in second.why
