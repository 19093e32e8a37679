"""Sets and holds a linac's beam through the model: the figures of docs/figures.md.

    PYTHONPATH=tests python -m benchmarks.tuning model|newton|seek|xopt|plan|hold [--seeds N]
    PYTHONPATH=tests python -m benchmarks.tuning deck --deck DECK [--seeds N]

DECK is as for facet2_deck.py. Beamhelm sees three TCAVs' frames, with the calibration errors that
a configuration allows by default. The other methods are given the true spacing, length and energy.
"""

import argparse
import statistics
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.core.commands import SetMode
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble
from beamhelm.loops.latent.commands import ApplyPlan
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.seek.config import SeekLoop
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.physics.linac.projections import observe
from beamhelm.studies.latent.rig import Rig, Truth
from beamhelm_sim.linac import DRIFT, JITTER, STEP
from beamhelm_sim.motion import Drift
from benchmarks import facet2_deck
from benchmarks.latent_cases import deck_truth
from rig.steered_linac import KEYS, KNOBS, SPACING, SteeredLinac, true_values, write_knobs

SEED, PARTICLES = 4100, 16_384
TOLERANCES = np.array([0.02, 0.02, 0.0005])
MAX_STEP, SHADOW_PULSES = 0.3, 10
MOST_WRITES = {"model": 10, "deck": 10, "newton": 30, "seek": 300, "xopt": 60}
# The best of a grid, on the trained model and other seeds.
SEEK = {"gain": 0.5, "amplitude": 0.25, "average": 1}

RIG = Rig(load_model(None), exact=False)
LINE = RIG.model.beamline
AT = [LINE.input_names.index(name) for name in KNOBS]
HALF = (LINE.high - LINE.low) / 2


@lru_cache
def physics():
    return LinacPlant(load_linac("facet2"), PARTICLES)


class Case:
    """Every input but the knobs has drifted. The target is the beam at some other four settings."""

    def __init__(self, seed, table):
        self.seed, self.table, self.rng = seed, table, np.random.default_rng(seed)
        self.settings = self.drifted()
        self.settings[AT] = LINE.nominal[AT]
        self.target = self.true(self.rng.uniform(-0.8, 0.8, len(AT)))

    def drifted(self):
        return LINE.nominal + 0.6 * HALF * self.rng.uniform(-1, 1, len(HALF)).clip(
            (LINE.low - LINE.nominal) / HALF, (LINE.high - LINE.nominal) / HALF
        )

    def fire(self, settings):
        incoming, *clouds = physics().track(settings, self.rng)
        return Truth(settings, observe(incoming, clouds, LINE.image_half_width_m, 8), clouds)

    def true(self, knobs):
        """Knobs are in half ranges from the middle."""
        settings = self.settings.copy()
        settings[AT] += knobs * HALF[AT]
        return true_values(LINE, self.fire(settings).beam)

    def errors(self, values):
        """In tolerances."""
        return (values / self.target - 1) / TOLERANCES

    def steered(self, targets=None):
        targets = targets or dict(zip(KEYS, self.target, strict=True))
        linac = SteeredLinac(RIG, self.fire, self.table, targets, self.seed)
        linac.settings = self.settings.copy()
        linac.run(SHADOW_PULSES)
        return linac


class DeckCase(Case):
    """The same settings give the same particles, and new frames of them."""

    def __init__(self, seed, table, deck):
        self._deck, self._fired = deck, {}
        self._beam = facet2_deck.draw(facet2_deck.SOURCE, np.random.default_rng([seed, 1]))
        super().__init__(seed, table)

    def drifted(self):
        return LINE.nominal

    def fire(self, settings):
        if (key := settings.tobytes()) not in self._fired:
            beam = {name: settings[LINE.input_names.index(name)] for name in facet2_deck.RF}
            beam |= self._beam | {"particles": 4096}
            with TemporaryDirectory() as folder:
                facet2_deck.track(self._deck, Path(folder), beam, self.seed)
                row = beam | {place: f"{place}.sdds" for place in LINE.place_names}
                row["drive_particles"] = round(beam["drive_share"] * beam["particles"])
                self._fired[key] = deck_truth(Path(folder), row, LINE)
        return self._fired[key]


# Each method yields the errors of the true beam after each of its writes.


def model(case):
    linac = case.steered()
    linac.close()
    counted = 0
    while linac.loop.mode == "closed" and linac.loop.number < 300:
        writes = linac.loop.writes
        linac.run(1)
        if writes > counted:
            counted = writes
            yield case.errors(linac.true)
    print(f"  stopped: {linac.loop.reason}; {linac.loop.last.reason}")


def newton(case):
    """Measures the matrix with one write for each knob, then steps with Broyden's update."""
    knobs, here, probe = np.zeros(len(AT)), case.errors(case.true(0.0)), 0.4
    matrix = np.zeros((len(KEYS), len(AT)))
    for count in range(1000):
        if count < len(AT):
            step = probe * np.eye(len(AT))[count]
        else:
            # Damped by what the particles' noise does to the matrix.
            step = -matrix.T @ np.linalg.solve(matrix @ matrix.T + 0.5 * np.eye(len(KEYS)), here)
            step = (knobs + step / max(1, abs(step).max() / (2 * MAX_STEP))).clip(-1, 1) - knobs
        knobs, before = knobs + step, here
        yield (here := case.errors(case.true(knobs)))
        matrix += np.outer(here - before - matrix @ step, step) / max(step @ step, probe**2)


def seek(case, keys=SEEK):
    permits = [{"pv": "BEAM", "equals": 1}]
    config = SeekLoop(knobs=case.table, cost={"pv": "COST"}, permits=permits, **keys)
    parts, latest = assemble(config), []

    def sense(setpoints, _):
        latest[:] = case.errors(case.true((setpoints - LINE.nominal[AT]) / HALF[AT]))
        return np.array([np.linalg.norm(latest)]), {}

    machine = MemoryMachine(parts.wiring, sense)
    machine.setpoints = LINE.nominal[AT]
    loop = Loop(parts, config, machine)
    for _ in range(3):
        loop.tick()
    loop.command(SetMode(mode="closed", confirm=True))
    while loop.mode == "closed" and loop.number < 2 * MOST_WRITES["seek"]:
        sent = loop.last.sent
        loop.tick()
        if sent:
            yield np.array(latest)


def xopt(case):
    """Xopt's usual tuner: an upper confidence bound, from four points near the start."""
    import torch
    from xopt import VOCS, Evaluator, Xopt
    from xopt.generators.bayesian import UpperConfidenceBoundGenerator

    torch.manual_seed(case.seed)
    latest = []

    def evaluate(knobs):
        # Xopt makes double precision the default, and the linac is tracked in single.
        torch.set_default_dtype(torch.float)
        latest[:] = case.errors(case.true(np.array([knobs[name] for name in KNOBS])))
        torch.set_default_dtype(torch.double)
        return {"cost": float(np.linalg.norm(latest))}

    vocs = VOCS(variables={name: [-1, 1] for name in KNOBS}, objectives={"cost": "MINIMIZE"})
    generator = UpperConfidenceBoundGenerator(vocs=vocs, max_travel_distances=[MAX_STEP] * len(AT))
    optimiser = Xopt(generator=generator, evaluator=Evaluator(function=evaluate))
    optimiser.evaluate_data(dict.fromkeys(KNOBS, 0.0))
    for knobs in case.rng.uniform(-MAX_STEP, MAX_STEP, (3, len(AT))):
        optimiser.evaluate_data(dict(zip(KNOBS, knobs, strict=True)))
        yield np.array(latest)
    try:
        while True:
            optimiser.step()
            yield np.array(latest)
    finally:
        torch.set_default_dtype(torch.float)


def reach(name, cases):
    """Writes until the true beam is first within the tolerances. Beamhelm's loops then run on."""
    counts, method, most = [], model if name == "deck" else globals()[name], MOST_WRITES[name]
    for case in cases:
        worst = []
        for errors in method(case):
            worst.append(abs(errors).max())
            if len(worst) == most or (worst[-1] <= 1 and name not in ("model", "seek")):
                break
        counts.append(next((at for at, one in enumerate(worst, 1) if one <= 1), np.inf))
        stays = next((at + 1 for at in range(len(worst)) if max(worst[at:]) <= 1), None)
        left = ", ".join(f"{one:+.3%}" for one in errors * TOLERANCES)
        print(f"seed {case.seed}: {counts[-1]} writes, stays from {stays}; last {left}", flush=True)
    print(f"{name}: median {statistics.median(counts)}, of {sorted(counts)}; stopped at {most}")


def plan(cases):
    """One plan and its ramp, with no feedback."""
    errors, held, writes = [], [], []
    for case in cases:
        linac, targets = case.steered(), dict(zip(KEYS, case.target, strict=True))
        expected = linac.loop.command(ApplyPlan(targets=targets, confirm=True)).data["quantities"]
        while linac.loop.procedure:
            linac.run(1)
        ends = np.array([[expected[key][end] for key in KEYS] for end in ("low", "high")])
        held.append((ends[0] < linac.true) & (linac.true < ends[1]))
        errors.append(abs(case.errors(linac.true)))
        writes.append(linac.loop.writes)
    print(f"writes {sorted(writes)}; within the tolerances: {(np.max(errors, 1) <= 1).sum()}")
    print(f"median errors {np.median(errors, 0) * TOLERANCES}; covered {np.sum(held, 0)}")


def hold(cases, pulses=1200):
    """The simulator's jitter and drift at 10 Hz, with the drift scaled to triple the rms."""
    restless = np.array([not one.slow for one in LINE.inputs]) * HALF
    for case in cases:
        rng, base = case.rng, case.settings
        drift = Drift(DRIFT * restless, rng)

        def spacing(settings, case=case):
            return true_values(LINE, case.fire(settings).beam)[0]

        def jittered(settings, rng=rng):
            return settings + rng.normal(0, JITTER * restless)

        still = np.array([spacing(jittered(base)) for _ in range(pulses // 6)])
        target, jitter = still.mean(), still.std()
        slopes = RIG.model.response(RIG.model.encode(base), [SPACING], LINE.input_names)[1][0]
        path = np.array([drift.at(0.1 * pulse) for pulse in range(pulses)])
        path *= 8**0.5 * jitter / np.sqrt(np.mean((path @ slopes) ** 2))
        opened = np.array([spacing(jittered(base + one)) for one in path[::6]])
        linac = case.steered({SPACING: target})
        linac.fire = lambda settings, case=case, jittered=jittered: case.fire(jittered(settings))
        linac.run(30)
        linac.close()
        closed = []
        for one in path[::4]:
            linac.settings = base + one
            linac.run(1)
            closed.append(linac.true[0])
        # A calibration error shifts the mean, and no feedback can see that.
        rms = [np.sqrt(np.mean((opened - target) ** 2)), np.std(closed)]
        print(
            f"seed {case.seed}: jitter {1e6 * jitter:.2f} um; open {rms[0] / jitter:.2f}x, closed "
            f"{rms[1] / jitter:.2f}x, with a mean {1e6 * (np.mean(closed) - target):+.2f} um off"
        )
        for sign in (1, -1, -1, 1):
            linac.settings[AT[-1]] += sign * STEP * HALF[AT[-1]]
            writes, errors = linac.loop.writes, []
            while linac.loop.mode == "closed" and linac.loop.writes <= writes + 5:
                linac.run(1)
                errors.append(1e6 * (linac.true[0] - np.mean(closed)))
            print(f"  a phase step, {linac.loop.mode}: {np.round(errors, 1)} um", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*MOST_WRITES, "plan", "hold"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=SEED)
    parser.add_argument("--deck", type=Path)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        table = write_knobs(Path(folder, "knobs.csv"), LINE, max_step=MAX_STEP)
        cases = (
            DeckCase(seed, table, given.deck.resolve()) if given.deck else Case(seed, table)
            for seed in range(given.first, given.first + given.seeds)
        )
        if given.study in MOST_WRITES:
            reach(given.study, cases)
        else:
            globals()[given.study](cases)


if __name__ == "__main__":
    main()
