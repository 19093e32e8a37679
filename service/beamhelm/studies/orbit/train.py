"""From an orbit data set to a bundle."""

import shutil
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.orbit.learned.model import KIND, TOLERANT, OrbitModel
from beamhelm.store.bundle import check_free, save_bundle
from beamhelm.store.dataset import Dataset
from beamhelm.studies.orbit.ensembles import Ensembles
from beamhelm.studies.orbit.train_neural import (
    fit_familiarity,
    fit_feed_down,
    fit_tolerant_feed_down,
    score_feed_down,
)

_SIMULATED_MACHINES = 16


def train(
    data: Path, out: Path, epochs: int, seed: int, *, neural_only: bool, overwrite: bool
) -> OrbitModel:
    """An interrupted run resumes from the checkpoints that it left in the data set's folder."""
    if not neural_only:
        # First, so that a missing `train` extra is reported before any work is done.
        from beamhelm.studies.orbit.train_paper import PaperTraining
    check_free(out, replace=overwrite)
    dataset = Dataset.open(data, KIND)
    training, validation, test = Ensembles.read(dataset).split()
    response, test = dataset.constants["response"], test.usual
    if not neural_only and any(count % 2 for count in response.shape):
        raise BeamhelmError(
            f"{data}: the paper's networks need as many devices in x as in y; give --neural-only"
        )
    given = training, validation, response, dataset.constants.get("sextupole_response")
    network = fit_feed_down(*given)
    parts: dict[str, Arrays] = {
        "ring": {"response": response, "machines": _typical(test)},
        "neural": network.to_arrays(),
        TOLERANT: fit_tolerant_feed_down(*given).to_arrays(),
        "familiarity": fit_familiarity(training, validation).to_arrays(),
    }
    meta = {**dataset.settings, "machines": len(dataset)}
    meta["first_step_miss_m"] = score_feed_down(network, test, response)
    checkpoints = data / f"checkpoints-{dataset.fingerprint}-{epochs}-{seed}"
    if not neural_only:
        checkpoints.mkdir(exist_ok=True)
        machines = (training.usual, validation.usual, test)
        paper = PaperTraining(*machines, response, epochs, seed, checkpoints, dataset.fingerprint)
        # Batches of 16 are too small to share between threads.
        with threadpool_limits(1):
            weights, errors = paper.run()
        parts |= weights
        meta |= {"errors": errors, "epochs": epochs, "training_seed": seed}
    bundle = save_bundle(out, KIND, meta, parts, replace=overwrite)
    if not neural_only:
        shutil.rmtree(checkpoints)
    return OrbitModel(bundle)


def _typical(machines: Ensembles) -> Floats:
    """The uncorrected orbits of most typical size, for the simulator."""
    orbits = machines.orbits[:, 0]
    sizes = orbits.std(axis=1)
    return orbits[np.argsort(np.abs(sizes - np.median(sizes)))[:_SIMULATED_MACHINES]]
