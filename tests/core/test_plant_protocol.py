"""What the simulator and the studies may assume of any `Plant`."""

from types import SimpleNamespace

import numpy as np
import pytest

from beamhelm.core.beam import E
from beamhelm.loops.latent.models.plant import LearnedPlant
from beamhelm.loops.orbit.learned.plant import LearnedRing
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.physics.ring.plant import draw_plant


def ring_case(plant, ring):
    """One horizontal kick. The ideal ring's matrix says what it should do."""
    step = np.zeros(ring.response.shape[1])
    step[3] = 20e-6
    expected = ring.response @ step
    return SimpleNamespace(
        plant=plant, start=0 * step, step=step, read=lambda orbit: orbit, expected=expected
    )


def linac_case(plant):
    """More voltage in L2, which adds energy at each place after it."""
    line = plant.beamline
    nominal = dict(zip(line.input_names, line.nominal, strict=True))
    step = 20e6 * (np.array(line.input_names) == "L2_amplitude")
    after = np.arange(len(line.places)) >= line.place_names.index("BC14")
    expected = after * 20e6 * np.cos(np.radians(nominal["L2_phase"]))
    return SimpleNamespace(
        plant=plant,
        start=line.nominal.copy(),
        step=step,
        read=lambda beam: beam.centroid[:, E],
        expected=expected,
    )


CASES = {
    "pyAT": lambda get: ring_case(draw_plant(get("ring"), 0), get("ring")),
    "learned ring": lambda get: ring_case(LearnedRing(get("orbit_model"), 0), get("ring")),
    "Cheetah": lambda get: linac_case(LinacPlant(get("facet").linac, 16_384, pixels=32)),
    "learned linac": lambda get: linac_case(LearnedPlant(get("latent_model"))),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param](request.getfixturevalue)


def respond(case, settings):
    return case.read(case.plant.respond(settings))


def test_a_step_has_the_effect_that_physics_gives_it_and_can_be_undone(case):
    before, moved, back = (respond(case, case.start + share * case.step) for share in (0, 1, 0))
    size = np.linalg.norm(case.expected)
    # The rings are misaligned, so their optics differ from the ideal one's.
    assert np.linalg.norm(moved - before - case.expected) < 0.3 * size
    # Cheetah draws fresh particles for each beam.
    assert np.linalg.norm(back - before) < 0.05 * size


def test_a_plant_shares_no_array_with_its_caller(case):
    settings = case.start.copy()
    first = respond(case, settings)
    kept = first.copy()
    assert np.array_equal(settings, case.start)
    settings += case.step
    second = respond(case, settings)
    assert np.array_equal(first, kept)
    assert np.linalg.norm(second - first) > 0.5 * np.linalg.norm(case.expected)


@pytest.mark.parametrize("name", CASES)
def test_plants_that_are_made_alike_respond_alike(name, request):
    one, other = (CASES[name](request.getfixturevalue) for _ in range(2))
    assert np.array_equal(*(respond(case, case.start + case.step) for case in (one, other)))
