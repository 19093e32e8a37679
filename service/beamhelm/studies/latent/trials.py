"""One fresh beam, put before each tracker through the service's own tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from beamhelm.control.latent.costs import Cost
from beamhelm.control.latent.es import EsTracker
from beamhelm.core.arrays import Floats
from beamhelm.core.beam import total_variation
from beamhelm.core.config.latent import SeekingConfig
from beamhelm.studies.latent.beams import Supply
from beamhelm.studies.latent.rig import Signals, Truth, Watch
from beamhelm.studies.latent.scoring import (
    Score,
    identifiable_error,
    mean_image,
    score,
)

FITTED = 1.25
"""A beam is fitted once the cost is at most this many times that of its true latent."""
STRONGER_WAKES = 1.15
PULSES_PER_FRAME = 100


@dataclass(frozen=True)
class Run:
    score: Score
    seconds: float
    """Of processor time, until the beam was fitted or the tracker gave up."""
    stuck: bool


@dataclass(frozen=True)
class Trial:
    mean_image_errors: Floats
    """[place, pair]"""
    identifiable_error: float
    runs: dict[str, Run]
    cases: dict[str, Score] = field(default_factory=dict)
    """`auto` with fewer diagnostics, and on physics that it was not trained on."""


def trial(supply: Supply, seekers: Mapping[str, SeekingConfig], full: bool, index: int) -> Trial:
    rig, truth = supply.rig, supply.truth(index)
    decoder = rig.model.decoder
    frames = render(supply, truth, index, list(rig.cameras))
    runs = {name: _run(supply, truth, frames, "es", es) for name, es in seekers.items()}
    runs["auto"] = _run(supply, truth, frames, "auto", next(iter(seekers.values())))
    return Trial(
        total_variation(truth.beam, *mean_image(decoder)),
        identifiable_error(rig.model, truth),
        runs,
        _cases(supply, truth, frames, index) if full else {},
    )


def render(
    supply: Supply, truth: Truth, index: int, names: Sequence[str], shot: int = 1
) -> Signals:
    site = int(supply.rng(index, 100).integers(2**32))
    return supply.rig.render(truth, names, site, supply.rng(index, shot))


def _run(supply: Supply, truth: Truth, frames: Signals, tracker: str, es: SeekingConfig) -> Run:
    model = supply.rig.model
    watch = Watch(model, supply.rig.config(tracker=tracker, es=es))
    proposal, timed = watch.pulse(frames), watch.stopwatch
    result = score(model.decoder, truth.beam, proposal)
    if proposal.estimate is None:
        return Run(result, 0.0, stuck=True)
    cost = Cost(model.decoder, timed.pulse, es.cost)
    goal = FITTED * cost(model.encoder(truth.settings[None], truth.beam.image[None])[0])
    final = np.asarray(proposal.estimate.quantities["latent"].value)
    costs = timed.tracker.costs if isinstance(timed.tracker, EsTracker) else [cost(final)]
    steps = next((step for step, one in enumerate(costs, 1) if one <= goal), len(costs))
    return Run(result, timed.seconds * steps / len(costs), stuck=min(costs) > goal)


def _cases(supply: Supply, truth: Truth, frames: Signals, index: int) -> dict[str, Score]:
    rig = supply.rig

    def alone(truth: Truth, signals: Signals) -> Score:
        return score(rig.model.decoder, truth.beam, Watch(rig.model, rig.config()).pulse(signals))

    first, last = next(iter(frames)), next(reversed(list(frames)))
    others = render(supply, truth, index, [*rig.spectra, *rig.scalars], 2)
    cases = {
        "first_tcav": alone(truth, {first: frames[first]}),
        "last_tcav": alone(truth, {last: frames[last]}),
        "no_tcav": alone(truth, others),
        "everything": alone(truth, {**frames, **others}),
    }
    if supply.data is None:
        cases["rare_frames"] = _between_frames(supply, truth, {last: frames[last], **others}, index)
        stronger = supply.truth(index, STRONGER_WAKES)
        cases["stronger_wakes"] = alone(stronger, render(supply, stronger, index, list(frames), 3))
    return cases


def _between_frames(supply: Supply, truth: Truth, signals: Signals, index: int) -> Score:
    """One of the hundred pulses from a frame to the next. Those between are not simulated."""
    rig, rng = supply.rig, supply.rng(index, 4)
    config = rig.config()
    watch = Watch(rig.model, config)
    proposal = watch.pulse(signals)
    if pulses := index % PULSES_PER_FRAME:
        elapsed_s = pulses * config.period_s
        truth = supply.simulate(supply.drifted(truth.settings, elapsed_s, config, rng), rng)
        signals = render(supply, truth, index, [*rig.spectra, *rig.scalars], 5)
        proposal = watch.pulse(signals, elapsed_s - config.period_s)
    return score(rig.model.decoder, truth.beam, proposal)
