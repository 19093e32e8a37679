"""The planner. For one bunch, a formula stands in for the model."""

from dataclasses import replace

import numpy as np
import pytest

from beamhelm.core.beam import Beamline
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.model import Card, LatentModel
from beamhelm.loops.latent.planner import TOLERANCE, Aim, Planner

KNOBS, KEYS = ["phase", "amplitude"], ["end:bunch_length", "end:energy"]


def beam(phase, amplitude):
    """Full compression is at a phase of 0.3."""
    return np.hypot(20e-6, 200e-6 * (phase - 0.3)), 1e9 * (1 + 0.01 * (amplitude + phase))


class OneBunch(LatentModel):
    def __init__(self):
        inputs = [{"name": name, "low": -1, "high": 1} for name in KNOBS]
        line = Beamline(name="toy", inputs=inputs, places=[{"name": "end"}], image_half_width_m=1)
        card = Card(beamline=line, source=None, varied=KNOBS, pixels=8, beams=0, epochs=0, seed=0)
        examples = self.encode(np.random.default_rng(0).uniform(-1, 1, (500, 2)))
        super().__init__(card, {"examples": examples})

    def encode(self, settings, images=None):
        return settings * 3**0.5

    def readout(self, rows):
        def numbers(latent):
            length, energy = beam(*np.moveaxis(latent, -1, 0) / 3**0.5)
            every = np.zeros((*latent.shape[:-1], self.columns.width))
            every[..., self.columns.rows_of(KEYS)] = np.stack([np.log(length), energy], axis=-1)
            return every[..., rows]

        def linearise(latent):
            nudges = 1e-5 * np.eye(2)
            return numbers(latent), (numbers(latent + nudges) - numbers(latent - nudges)).T / 2e-5

        numbers.linearise = linearise
        return numbers

    def shape(self, latent, place, pairs=()):
        raise NotImplementedError


def solve(start, length, energy):
    model, start, free = OneBunch(), np.array(start), np.full(2, np.inf)
    limits = -1 - start, 1 - start
    aim = Aim(np.array([length, energy]), np.ones(2), -free, free, *limits, np.zeros(2), 0.01)
    solution = Planner(model, KNOBS, KEYS).solve(model.encode(start), np.array(beam(*start)), aim)
    return start + solution.move, solution


@pytest.mark.parametrize(("start", "phase"), [(-0.9, 0.0), (0.2, 0.0), (0.4, 0.6), (1.0, 0.6)])
def test_of_two_answers_it_takes_the_one_on_the_present_side(start, phase):
    settings, _ = solve([start, 0.0], *beam(0.0, 0.2))
    assert settings == pytest.approx([phase, 0.2 - phase], abs=0.01)


def test_no_aim_takes_it_across_full_compression():
    rng, stopped = np.random.default_rng(0), 0
    for _ in range(60):
        start = rng.uniform(-1, 1, 2)
        settings, solution = solve(start, rng.uniform(1e-6, 80e-6), rng.uniform(0.97e9, 1.03e9))
        assert (settings[0] - 0.3) * (start[0] - 0.3) > 0
        assert solution.expected == pytest.approx(beam(*settings))
        stopped += "full compression" in solution.obstacle
    assert stopped > 10


def test_two_bunches_never_change_places():
    model = load_model(None)
    line, knobs, free = model.beamline, ["L1_phase", "L2_phase"], np.full(1, np.inf)
    settings = line.nominal
    for name in ("wakes", "BC14_r56", "BC20_r56"):
        settings[line.input_names.index(name)] = line.high[line.input_names.index(name)]
    planner, latent = Planner(model, knobs, ["IP:bunch_spacing"]), model.encode(settings)
    now = model.response(latent, planner.keys, knobs)[0]
    assert now + planner.change(latent, np.array([-1.2, 1.2])) < 0 < now
    aim = Aim(-now, np.ones(1), -free, free, np.full(2, -2), np.full(2, 2), np.zeros(2), 0.01)
    solution = planner.solve(latent, now, aim)
    assert 3e-6 < solution.expected < 10e-6
    assert "full compression" in solution.obstacle


def test_targets_and_bounds_that_some_settings_meet_are_met():
    model, rng = load_model(None), np.random.default_rng(0)
    line, free = model.beamline, np.full(3, np.inf)
    knobs = ["L1_amplitude", "L1_phase", "L2_amplitude", "L2_phase"]
    at = [line.input_names.index(name) for name in knobs]
    planner = Planner(model, knobs, ["IP:bunch_spacing", "IP:bunch_length", "IP:energy"])
    for _ in range(30):
        start = line.nominal + 0.7 * (rng.uniform(line.low, line.high) - line.nominal)
        latent, limits = model.encode(start), ((line.low - start)[at], (line.high - start)[at])
        now = model.response(latent, planner.keys, knobs)[0]
        goal = now + planner.change(latent, rng.uniform(*limits))
        low, high = np.where([0, 0, 1], goal, -free), np.where([0, 1, 0], goal, free)
        aim = Aim(goal, np.array([1.0, 0, 0]), low, high, *limits, np.zeros(4), 0.01)
        assert (planner.solve(latent, now, aim).missed < TOLERANCE * planner.scales).all()
    absurd = Aim(goal, np.zeros(3), np.full(3, 1e30), free, *limits, np.zeros(4), 0.01)
    assert np.isfinite(planner.solve(latent, now, absurd).expected).all()


@pytest.mark.parametrize("factor", [0.25, 1.0, 2.0])
def test_neither_learned_slopes_nor_a_high_gain_cross_full_compression(factor):
    model = load_model(None)
    planner = Planner(model, ["L1_phase", "L2_phase"], ["IP:bunch_spacing"])
    latent, far, free = np.zeros(model.size), np.full(2, 3.0), np.full(1, np.inf)
    now = np.array([125e-6])
    aim = Aim(np.array([-50e-6]), np.ones(1), -free, free, -far, far, 0 * far, 0.01)
    solution = planner.solve(latent, now, aim, np.full((1, 2), factor), gain=2.0)
    assert 0 < solution.expected[0] < now[0]
    assert now + planner.change(latent, factor * solution.most_gain * solution.move) > 0
    assert planner.beyond_reach(latent, aim) == []
    assert planner.beyond_reach(latent, replace(aim, least=far)) == ["L1_phase", "L2_phase"]
