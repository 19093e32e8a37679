"""Fits `neural`'s network layer by layer.

Each layer has its own targets and is linear in its weights, so least squares gives its optimum.
"""

from dataclasses import replace

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.loops.orbit.learned.feed_down import Familiarity, FeedDown, sextupole_kicks
from beamhelm.studies.orbit.ensembles import SVD_CUT, Ensembles

_PRECISE_PATTERNS, _TOLERANT_PATTERNS = (48, 96), (24, 160)
"""How many patterns of the orbit, and of the sextupoles' kicks, the first layer keeps."""
_TRAINING_OFFSETS_M, _MAX_OFFSETS_M = 110e-6, 250e-6
"""The rms of the BPM offsets that the tolerant network is trained with, and that it accepts."""
_RIDGES = 10.0 ** np.arange(-4, 7)
_MARGIN = 1.5


def fit_tolerant_feed_down(
    training: Ensembles, validation: Ensembles, response: Floats, sextupole_response: Floats | None
) -> FeedDown:
    """Each machine's BPMs get further offsets, the same in all its states."""
    rng = np.random.default_rng(0)

    def with_offsets(machines: Ensembles) -> Ensembles:
        offsets_m = rng.normal(0, _TRAINING_OFFSETS_M, (len(machines), 1, len(response)))
        return replace(machines, orbits=machines.orbits + offsets_m.astype(np.float32))

    both = with_offsets(training), with_offsets(validation)
    return fit_feed_down(*both, response, sextupole_response, _TOLERANT_PATTERNS)


def fit_feed_down(
    training: Ensembles,
    validation: Ensembles,
    response: Floats,
    sextupole_response: Floats | None,
    patterns: tuple[int, int] = _PRECISE_PATTERNS,
) -> FeedDown:
    """Imported data say nothing of the sextupoles, so the BPMs' places stand in for theirs."""
    orbits = _states(training)
    paired = orbits[:, : orbits.shape[1] // 2 * 2]
    beams = paired if training.sextupole_orbits is None else _rows(training.sextupole_orbits)
    beams, weights = _alternate(beams), _weights(orbits)
    modes = _strongest(orbits * weights, patterns[0])
    rough = _regress(orbits @ modes * weights, beams * weights)
    rough_kicks = sextupole_kicks(orbits @ modes @ rough)
    # Scaled to the readings' size, which keeps the next fit well conditioned.
    gather = _strongest(rough_kicks * weights**2, patterns[1]) / orbits.std()
    features = np.hstack([orbits, rough_kicks @ gather])
    locate = _regress(features * weights, beams * weights)
    left, values, _ = np.linalg.svd(response, full_matrices=False)
    basis = left[:, values > SVD_CUT * values[0]].T
    readout = np.zeros((beams.shape[1], len(basis)))
    if sextupole_response is not None:
        readout = _alternate(basis @ sextupole_response).T
    network = FeedDown(modes, rough, gather, locate, readout, basis)
    return _refit_readout(network, training, validation, response)


def fit_familiarity(training: Ensembles, validation: Ensembles) -> Familiarity:
    orbits, unseen = _states(training), _states(validation)
    covariance = orbits.T @ orbits / len(orbits)
    # A few machines leave directions with no variance at all.
    covariance += np.eye(len(covariance)) * np.mean(orbits**2) / len(orbits) ** 1.5
    largest_m = float(np.sqrt(np.mean(orbits**2, axis=1)).max())
    precision = np.linalg.inv(covariance).astype(float)
    gaussian = Familiarity(precision, np.inf, _MARGIN * largest_m, _MAX_OFFSETS_M)
    return replace(gaussian, max_surprise=_MARGIN * float(gaussian.surprise(unseen).max()))


def score_feed_down(network: FeedDown, test: Ensembles, response: Floats) -> dict[str, float]:
    """Medians of the rms orbit between a first step's kicks and those that SVD ended on.

    An oracle that is told where the beam is in each sextupole shows how much is left to win.
    """
    kicks, orbits = _changes(network, test, response, [0])
    guesses = {"matrix alone": np.zeros_like(kicks), "neural": kicks}
    if test.sextupole_orbits is not None:
        first, last = (_alternate(_rows(test.sextupole_orbits[:, state])) for state in (0, 1))
        guesses["oracle"] = sextupole_kicks(first) - sextupole_kicks(last)
    return {name: float(np.median(_misses(network, one, orbits))) for name, one in guesses.items()}


def _misses(network: FeedDown, kicks: Floats, orbits: Floats) -> Floats:
    squares = np.sum((orbits - kicks @ network.readout) ** 2, axis=1)
    return np.asarray(np.sqrt(squares / network.basis.shape[1]))


def _refit_readout(
    network: FeedDown, training: Ensembles, validation: Ensembles, response: Floats
) -> FeedDown:
    """Move the last layer from the lattice's values towards the data, while validation gains."""
    states = [state for state in training.distinct if state != training.last]
    kicks, orbits = _changes(network, training, response, states)
    weights = _weights(_rows(training.orbits[:, states])) ** 2
    inputs, misses = kicks * weights, (orbits - kicks @ network.readout) * weights
    values, vectors = np.linalg.eigh(inputs.T @ inputs)
    projected = vectors.T @ (inputs.T @ misses)
    changes = (vectors / (values + ridge * values.mean()) @ projected for ridge in _RIDGES)
    networks = (replace(network, readout=network.readout + change) for change in changes)
    unseen = _changes(network, validation, response, [0])
    return min(networks, key=lambda one: _misses(one, *unseen).mean())


def _changes(
    network: FeedDown, machines: Ensembles, response: Floats, states: list[int]
) -> tuple[Floats, Floats]:
    """From the last state to these: the sextupoles' kicks, and the orbit that the matrix misses."""
    chosen = [machines.last, *states]
    orbits = machines.orbits[:, chosen]
    kicks = network.kicks(_rows(orbits)).reshape(len(orbits), len(chosen), -1)
    missed = (orbits - machines.kicks[:, chosen] @ response.T) @ network.basis.T
    return _rows(kicks[:, 1:] - kicks[:, :1]), _rows(missed[:, 1:] - missed[:, :1])


def _states(machines: Ensembles) -> Floats:
    return _rows(machines.orbits[:, machines.distinct])


def _rows(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1]).astype(float)


def _alternate(planes: Floats) -> Floats:
    """From every x then every y, to x and y in turn."""
    return np.stack(np.split(planes, 2, axis=1), axis=-1).reshape(len(planes), -1)


def _weights(orbits: Floats) -> Floats:
    """Large orbits are read less exactly, and must not drown the usual ones."""
    squares = np.mean(orbits**2, axis=1, keepdims=True)
    return np.asarray(1 / np.sqrt(1 + squares / squares.mean()))


def _strongest(samples: Floats, count: int) -> Floats:
    """The leading principal directions, as columns."""
    return np.array(np.linalg.eigh(samples.T @ samples)[1][:, ::-1][:, :count], dtype=float)


def _regress(inputs: Floats, targets: Floats) -> Floats:
    gram = inputs.T @ inputs
    ridge = 1e-8 * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.asarray(np.linalg.solve(gram + ridge, inputs.T @ targets), dtype=float)
