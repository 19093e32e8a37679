import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.solvers.extremum_seeking import Seeker

GOAL = np.array([0.4, -0.3, 0.1])


def walk(seeker, position, steps):
    for _ in range(steps):
        position = seeker.step(position, float(np.sum((position - GOAL) ** 2)))
    return position


@pytest.mark.parametrize("dither", ["cosine", "square"])
def test_the_centre_settles_on_the_minimum(dither):
    seeker = Seeker(3, gain=4.0, amplitude=0.05, dither=dither)
    walk(seeker, np.zeros(3), 1500)
    assert np.abs(seeker.centre - GOAL).max() < 0.03


def test_it_descends_at_the_rate_of_the_averaged_dynamics():
    gain, amplitude, slope, steps = 2.0, 0.02, 0.5, 1750
    seeker, position = Seeker(1, gain, amplitude), np.zeros(1)
    for _ in range(steps):
        position = seeker.step(position, slope * position[0])
    elapsed = steps * 2 * np.pi / 17.5
    assert seeker.centre[0] == pytest.approx(-gain * amplitude**2 / 2 * slope * elapsed, rel=0.1)


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=30), st.sampled_from(["cosine", "square"])
)
def test_no_cost_breaks_the_bounds(costs, dither):
    seeker, position = Seeker(3, 5.0, 0.4, dither), np.array([0.9, -0.9, 0.0])
    for cost in costs:
        moved = seeker.step(position, cost)
        assert (np.abs(moved - position) <= seeker.largest_step + 1e-12).all()
        assert np.abs(moved).max() <= 1
        position = moved


def test_a_saved_seeker_goes_on_as_it_would_have():
    first, second = (Seeker(3, 4.0, 0.05, decay=0.99) for _ in range(2))
    position = walk(first, np.zeros(3), 25)
    second.load(json.loads(json.dumps(first.save())))
    assert (walk(first, position, 5) == walk(second, position, 5)).all()
    assert (first.centre == second.centre).all()
