"""How well `gain = "auto"` holds a drifting orbit: `python -m benchmarks.steady_state`.

The ring is linear. The kick of every quadrupole makes a random walk, the BPMs have 1 µm of noise at
10 Hz, and BPMs and correctors have gain errors of 1 and 2%. `auto` runs through the service's own
tick under the default guard. Its peers get the same drift and noise: every fixed gain, and a Kalman
filter that is told the drift's whole covariance. Orbits are the rms of what can be corrected.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from beamhelm.core.commands import SetMode
from beamhelm.core.config.guard import Condition
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.orbit.assembly import orbit_parts
from beamhelm.loops.orbit.config import OrbitLoop, SolverConfig
from beamhelm.physics.ring.errors import BPM_NOISE_M, draw_instrument_errors
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.solvers.inverse import strong_basis
from beamhelm.studies.site import ring_wiring

DRIFTS_UM = (0.6, 6, 57, 570)
TICKS_IN_AN_HOUR = 36_000
FIXED_GAINS = np.array([1, 0.85, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001])
START_M = 20e-6
"""The orbit when the loop is closed."""
SHADOW_TICKS = 20
EVENT_TICKS = 4200
EVENTS = {"A jump of 10 µm": (10e-6, 1, 10), "A gap move of 50 µm in 10 s": (50e-6, 100, 110)}
"""Each one's rms, and the ticks that it takes and that are scored."""


class DriftingRing:
    def __init__(self, ring, quadrupoles, drift_m, ticks, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.ring, self.basis = ring, strong_basis(ring.response, 1e-4)
        errors = draw_instrument_errors(rng, *ring.response.shape)
        self.true = errors.bpm_gain[:, None] * ring.response * errors.corrector_gain
        size = np.linalg.norm(self.basis.T @ quadrupoles) / np.sqrt(len(self.basis))
        self.sources = quadrupoles / size
        self.walk = self.sources * drift_m / np.sqrt(TICKS_IN_AN_HOUR)
        self.orbits = (rng.standard_normal((ticks, self.walk.shape[1])) @ self.walk.T).cumsum(0)
        self.orbits += self.sources @ rng.normal(0, START_M, self.walk.shape[1])
        self.noise = rng.normal(0, BPM_NOISE_M, self.orbits.shape)

    def disturb(self, tick, size_m, ticks):
        """One quadrupole's kick, ramped in over these ticks."""
        orbit = self.sources[:, self.rng.integers(self.sources.shape[1])]
        ramp = np.clip((np.arange(len(self.orbits)) - tick + 1) / ticks, 0, 1)
        self.orbits += np.outer(ramp, orbit * size_m / self.correctable(orbit))

    def correctable(self, orbits):
        return np.sqrt(np.sum((orbits @ self.basis) ** 2, axis=-1) / len(self.basis))

    def score(self, kicks):
        """The correctable orbit that each tick's `kicks` leave, and the rms step after it."""
        steps = np.diff(kicks, axis=0, append=kicks[-1:])
        return self.correctable(self.orbits + kicks @ self.true.T), np.sqrt((steps**2).mean(1))

    def through_the_tick(self, gain):
        wiring = replace(ring_wiring(self.ring), permits=(Condition(pv="CURRENT", min=0.5),))
        config = OrbitLoop(devices=Path(), solver=SolverConfig(gain=gain))
        kicks = []

        def sense(setpoints, time_s):
            kicks.append(setpoints)
            tick = len(kicks) - 1
            return self.orbits[tick] + self.true @ setpoints + self.noise[tick], {}

        loop = Loop(
            orbit_parts(config, wiring, self.ring.response), config, MemoryMachine(wiring, sense)
        )
        for tick in range(len(self.orbits)):
            if tick == SHADOW_TICKS:
                loop.command(SetMode(mode="closed", confirm=True))
            loop.tick()
        if loop.mode != "closed":
            raise AssertionError(loop.reason)
        return self.score(np.array(kicks))

    def fixed_gains(self, gains):
        inverse = np.linalg.pinv(self.ring.response, 1e-4)
        asked, coupling = (self.orbits + self.noise) @ inverse.T, (inverse @ self.true).T
        kicks = np.zeros((len(asked), len(gains), len(inverse)))
        for tick in range(SHADOW_TICKS, len(asked) - 1):
            kicks[tick + 1] = kicks[tick] - gains[:, None] * (asked[tick] + kicks[tick] @ coupling)
        return [self.score(kicks[:, at]) for at in range(len(gains))]

    def kalman(self):
        """The noise is white, so the filter falls apart along the drift's principal axes."""
        response = self.ring.response
        drifts, axes = np.linalg.eigh(self.walk @ self.walk.T / BPM_NOISE_M**2)
        correction = np.linalg.pinv(response, 1e-4) @ axes
        read, misfit = (self.orbits + self.noise) @ axes, axes.T @ (self.true - response)
        estimate, variance = np.zeros(len(axes)), np.full(len(axes), 1e6)
        kicks = np.zeros((len(read), len(correction)))
        for tick in range(SHADOW_TICKS, len(read) - 1):
            # Until the first correction is over, gain errors would pass for drift.
            variance = variance + np.maximum(drifts, 0) + 1e6 * (tick < SHADOW_TICKS + 10)
            variance = variance / (variance + 1)
            estimate += variance * (read[tick] + misfit @ kicks[tick] - estimate)
            kicks[tick + 1] = -correction @ estimate
        return self.score(kicks)


def rms(values):
    return float(np.sqrt(np.mean(values**2)))


def drift_row(machine):
    """Scored over the second half of the run."""
    fixed = machine.fixed_gains(FIXED_GAINS)
    runs = [*fixed, machine.kalman(), machine.through_the_tick("auto")]
    scores = [[rms(values[len(values) // 2 :]) for values in run] for run in runs]
    best = int(np.argmin([orbit for orbit, _ in scores[:-2]]))
    chosen = (scores[FIXED_GAINS.tolist().index(0.5)], scores[best], *scores[-2:])
    cells = [f"{1e6 * orbit:.3f} / {1e9 * step:.1f}" for orbit, step in chosen]
    cells[1] += f" at {FIXED_GAINS[best]:g}"
    return cells


def event_row(machine, size_m, ticks, scored):
    """The rms orbit while it is removed. The guard slows both gains, so both pass through it."""
    starts = range(1000, len(machine.orbits) - scored, 1000)
    for start in starts:
        machine.disturb(start, size_m, ticks)
    runs = map(machine.through_the_tick, (0.5, "auto"))
    during = np.add.outer(starts, np.arange(1, scored + 1))
    return [f"{1e6 * rms(orbits[during]):.2f}" for orbits, _ in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lattice", type=Path, help="unset, Elettra 2.0")
    parser.add_argument("--bpms")
    parser.add_argument("--correctors")
    parser.add_argument("--quadrupoles", default="Q*")
    parser.add_argument("--ticks", type=int, default=12_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ring = load_ring(options.lattice, options.bpms, options.correctors)
    quadrupoles = load_ring(options.lattice, options.bpms, options.quadrupoles).response

    def machine(drift_um, ticks=options.ticks):
        return DriftingRing(ring, quadrupoles, 1e-6 * drift_um, ticks, options.seed)

    print("Orbit (µm) / corrector step (nrad)\n")
    print("| Drift in an hour | Gain 0.5 | Best fixed gain | Kalman filter | `auto` |")
    print("|---" * 5 + "|")
    for drift_um in DRIFTS_UM:
        print(f"| {drift_um:g} µm |", " | ".join(drift_row(machine(drift_um))), "|", flush=True)
    print("\n| Orbit (µm) during | Gain 0.5 | `auto` |\n|---|---|---|")
    for name, event in EVENTS.items():
        print(
            f"| {name} |", " | ".join(event_row(machine(6, EVENT_TICKS), *event)), "|", flush=True
        )


if __name__ == "__main__":
    main()
