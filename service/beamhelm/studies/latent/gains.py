"""Finds the gains at which extremum seeking does best, so that it is a fair baseline."""

from collections.abc import Sequence
from functools import partial
from itertools import islice, product

import numpy as np

from beamhelm.loops.latent.config import PAPER_SEEKING, SeekingConfig
from beamhelm.loops.latent.model_names import PAPER_CNN
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.observations import Observation
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.es import first_guess, seek
from beamhelm.studies.executor import Workers, ordered_map
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.rig import Truth
from beamhelm.studies.latent.trials import goal_of, render
from beamhelm.studies.latent.watch import Watch

STORED = {
    "es": SeekingConfig(gain=20.0, amplitude=0.6, decay=0.9992, steps=3200, start="mean"),
    "es-warm": SeekingConfig(gain=25.0, amplitude=0.2, decay=0.9993, steps=3200, start="nearest"),
}
"""The best found for the shipped model. `es` starts from the mean, as in the paper."""
TUNING_BEAMS = 6
_FIRST_FRESH_TUNING_BEAM = 10**6


def stored(model: LatentModel) -> dict[str, SeekingConfig]:
    """With `paper-cnn`, `es` is the paper's method: its cost, from the encoder's output."""
    if model.card.architecture != PAPER_CNN:
        return STORED
    return STORED | {
        "es": SeekingConfig.model_validate(PAPER_SEEKING | {"steps": 400, "decay": 0.996})
    }


def observed(
    source: BeamSource, truth: Truth, index: int, names: Sequence[str]
) -> Sequence[Observation]:
    """What a loop makes of these diagnostics' readings."""
    watch = Watch(source.rig.model, source.rig.config())
    watch.pulse(render(source, truth, index, names))
    return watch.stopwatch.pulse


def neighbours(config: SeekingConfig) -> list[SeekingConfig]:
    """The gains around `config`, and then its other cost and dither."""
    changes: list[dict[str, object]] = [
        {"gain": config.gain * gain, "amplitude": min(config.amplitude * amplitude, 1.0)}
        for gain, amplitude in product((1, 0.5, 2), repeat=2)
    ]
    changes += [{"decay": config.decay**power} for power in (0.5, 2)]
    changes.append({"cost": "overlap" if config.cost == "shape" else "shape"})
    changes.append({"dither": "square" if config.dither == "cosine" else "cosine"})
    return [config.model_copy(update=change) for change in changes]


def sweep(
    source: BeamSource, config: SeekingConfig, scored: int, workers: Workers
) -> SeekingConfig:
    """The neighbour that fits in the fewest steps. Being stuck counts as twice the limit."""
    # These beams come after all those that are scored.
    first = scored if source.data else _FIRST_FRESH_TUNING_BEAM
    candidates = neighbours(config)
    work = partial(steps_to_fit, source, candidates)
    beams = range(first, first + TUNING_BEAMS)
    steps = list(ordered_map(work, beams, workers, "Sweeping the gains"))
    return candidates[int(np.argmin(np.mean(steps, axis=0)))]


def steps_to_fit(source: BeamSource, candidates: Sequence[SeekingConfig], index: int) -> list[int]:
    model, truth = source.rig.model, source.truth(index)
    pulse = observed(source, truth, index, list(source.rig.cameras))
    counts = []
    for config in candidates:
        count = 2 * config.steps
        if pulse:
            cost = Cost(model, pulse, config.cost)
            path = seek(cost, first_guess(cost, config), config)
            goal, steps = goal_of(model, truth, cost), enumerate(islice(path, config.steps))
            count = next((step for step, (reached, _) in steps if reached <= goal), count)
        counts.append(count)
    return counts
