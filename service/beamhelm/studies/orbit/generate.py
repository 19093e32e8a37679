"""The paper's data set: ensembles of misaligned machines, each corrected in 11 SVD steps."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.ring.errors import BPM_NOISE_M, HARD_SCALE
from beamhelm.physics.ring.lattice import Ring
from beamhelm.physics.ring.plant import RingPlant, draw_plant
from beamhelm.store.dataset import Dataset, Rows
from beamhelm.studies.executor import Workers, fill, sample_rng
from beamhelm.studies.orbit.ensembles import STEPS, SVD_CUT, create_dataset

SVD_GAIN = 0.7
_HARD_GAIN = 0.5
_HARD_EVERY = 8
_PER_SHARD = 100
_MAX_TRIES = 50


def generate(
    path: Path, ring: Ring, samples: int, seed: int, error_scale: float, workers: Workers
) -> Dataset:
    """`samples` usual machines, and for `neural` a hard one beside every eighth."""
    # Rounded, so that another computer's last digits do not stop a set from being resumed.
    optics = hashlib.sha256((ring.response.round(2) + 0.0).tobytes()).hexdigest()[:16]
    dataset = create_dataset(
        path,
        {"source": ring.name, "optics": optics, "seed": seed, "error_scale": error_scale},
        ring.bpm_names,
        ring.corrector_names,
        ring.response,
        _sextupole_response(ring),
    )
    make = partial(_machines, ring, seed, error_scale)
    fill(dataset, make, samples, _PER_SHARD, workers, "Correcting machines")
    return dataset


def correct(
    plant: RingPlant, inverse: Floats, gain: float, rng: np.random.Generator
) -> tuple[list[Floats], list[Floats]] | None:
    """The noisy readings and the kicks before each step and after the last; None if lost."""
    orbits, kicks = [_read(plant, rng)], [plant.beam.kicks]
    for _ in range(STEPS):
        kicks.append(kicks[-1] - gain * (inverse @ orbits[-1]))
        if plant.closed_orbit(kicks[-1]) is None:
            return None
        orbits.append(_read(plant, rng))
    return orbits, kicks


def _machines(ring: Ring, seed: int, error_scale: float, indices: range) -> Rows:
    inverse = np.linalg.pinv(ring.response, SVD_CUT).astype(float)
    rows = [
        _machine(ring, inverse, sample_rng(seed, index, hard), error_scale, hard)
        for index in indices
        for hard in ((False, True) if (index + 1) % _HARD_EVERY == 0 else (False,))
    ]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _machine(
    ring: Ring, inverse: Floats, rng: np.random.Generator, error_scale: float, hard: bool
) -> Rows:
    """Like the paper, this keeps only machines that SVD can correct."""
    for _ in range(_MAX_TRIES):
        plant = draw_plant(ring, rng, error_scale * (HARD_SCALE if hard else 1))
        first, sextupoles = plant.beam, [plant.sextupole_orbit]
        run = correct(plant, inverse, _HARD_GAIN if hard else SVD_GAIN, rng)
        if run is None:
            continue
        (orbits, kicks), last, size_m = run, plant.beam, rms(run[0][0])
        sextupoles.append(plant.sextupole_orbit)
        # SVD's own steps never show what other kicks would do, which a system model must know.
        for beam, fraction in ((first, rng.uniform(0, 1)), (last, 10 ** rng.uniform(-1.5, 0))):
            plant.beam = beam
            _disturb(plant, fraction * size_m, rng)
            orbits.append(_read(plant, rng))
            kicks.append(plant.beam.kicks)
            sextupoles.append(plant.sextupole_orbit)
        return {
            "orbits": np.array(orbits[: STEPS + 1], np.float32),
            "kicks": np.array(kicks[: STEPS + 1], np.float32),
            "disturbed_orbits": np.array(orbits[STEPS + 1 :], np.float32),
            "disturbed_kicks": np.array(kicks[STEPS + 1 :], np.float32),
            "sextupole_orbits": np.array(sextupoles, np.float32),
            "hard": np.array(hard),
        }
    raise BeamhelmError(f"{ring.name}: SVD loses every beam; give a smaller --error-scale")


def _disturb(plant: RingPlant, size_m: float, rng: np.random.Generator) -> None:
    """Add random kicks that move the orbit by this rms, or by less if that leaves no orbit."""
    kicks, step = plant.beam.kicks, rng.standard_normal(len(plant.beam.kicks))
    step *= size_m / rms(plant.ring.response @ step)
    for halvings in range(_MAX_TRIES):
        if plant.closed_orbit(kicks + step / 2**halvings) is not None:
            return


def _read(plant: RingPlant, rng: np.random.Generator) -> Floats:
    orbit = plant.orbit
    return orbit + BPM_NOISE_M * rng.standard_normal(len(orbit))


def _sextupole_response(ring: Ring) -> Floats:
    """The orbit at the BPMs for a unit x² − y² in each sextupole, then for a unit 2xy, in 1/m.

    The momentum is fixed, since the betatron orbit's own length cancels the sextupoles' share.
    """
    faces = [ring.optics.betatron_response_to(points) for points in ring.tracker.sextupole_faces]
    strengths = ring.tracker.sextupole_strengths
    return np.asarray(np.mean(faces, axis=0) * np.concatenate([-strengths, strengths]))
