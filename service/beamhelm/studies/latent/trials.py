"""Runs each tracker on one fresh beam, through the service's own tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import total_variation
from beamhelm.loops.latent.config import SeekingConfig
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.es import EsTracker
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.rig import Signals, Truth
from beamhelm.studies.latent.scoring import Score, identifiable_error, mean_image, score
from beamhelm.studies.latent.watch import Watch

FITTED = 1.25
"""A beam is fitted once the cost is at most this many times that of its true latent."""
STRONGER_WAKES = 1.35
"""A wake strength beyond the range that a linac gets by default."""
PULSES_PER_FRAME = 100


@dataclass(frozen=True)
class TrackerRun:
    score: Score
    seconds: float
    """The processor time until the beam was fitted or the tracker gave up."""
    stuck: bool


@dataclass(frozen=True)
class Trial:
    mean_image_errors: Floats
    """[place, pair]"""
    identifiable_error: float
    runs: dict[str, TrackerRun]
    cases: dict[str, Score] = field(default_factory=dict)
    """`auto` with fewer diagnostics, and on physics that it was not trained on."""


def trial(
    source: BeamSource, seekers: Mapping[str, SeekingConfig], full: bool, index: int
) -> Trial:
    rig, truth = source.rig, source.truth(index)
    model = rig.model
    frames = render(source, truth, index, list(rig.cameras))
    runs = {name: _run(source, truth, frames, "es", es) for name, es in seekers.items()}
    runs["auto"] = _run(source, truth, frames, "auto", next(iter(seekers.values())))
    return Trial(
        total_variation(truth.beam, *mean_image(model)),
        identifiable_error(rig.model, truth),
        runs,
        _cases(source, truth, index) if full else {},
    )


def render(
    source: BeamSource, truth: Truth, index: int, names: Sequence[str], shot: int = 1
) -> Signals:
    site = int(source.rng(index, 100).integers(2**32))
    return source.rig.render(truth, names, site, source.rng(index, shot))


def goal_of(model: LatentModel, truth: Truth, cost: Cost) -> float:
    return FITTED * cost(model.encode(truth.settings[None], truth.beam.image[None])[0])


def _run(
    source: BeamSource, truth: Truth, frames: Signals, tracker: str, es: SeekingConfig
) -> TrackerRun:
    model = source.rig.model
    watch = Watch(model, source.rig.config(tracker=tracker, es=es))
    proposal, timed = watch.pulse(frames), watch.stopwatch
    result = score(model, truth.beam, proposal)
    if proposal.estimate is None:
        return TrackerRun(result, 0.0, stuck=True)
    cost = Cost(model, timed.pulse, es.cost)
    goal = goal_of(model, truth, cost)
    final = np.asarray(proposal.estimate.quantities["latent"].value)
    costs = timed.tracker.costs if isinstance(timed.tracker, EsTracker) else [cost(final)]
    steps = next((step for step, one in enumerate(costs, 1) if one <= goal), len(costs))
    return TrackerRun(result, timed.seconds * steps / len(costs), stuck=min(costs) > goal)


def _cases(source: BeamSource, truth: Truth, index: int) -> dict[str, Score]:
    rig, rough = source.rig, replace(source, exact=False)
    cameras, others = list(rig.cameras), [*rig.spectra, *rig.scalars]
    cases = {
        "first_tcav": _cold(source, truth, index, cameras[:1]),
        "last_tcav": _cold(source, truth, index, cameras[-1:]),
        "no_tcav": _cold(source, truth, index, others),
        "everything": _cold(source, truth, index, cameras + others),
        "miscalibrated": _cold(rough, truth, index, cameras),
        "miscalibrated_first_tcav": _cold(rough, truth, index, cameras[:1]),
    }
    if source.data is None:
        # One of the hundred pulses from a frame to the next. Those between are not simulated.
        elapsed_s, rng = index % PULSES_PER_FRAME * rig.config().period_s, source.rng(index, 3)
        later = source.simulate(source.drifted(truth.settings, elapsed_s, rig.config(), rng), rng)
        for name, site in (("rare_frames", source), ("miscalibrated_rare_frames", rough)):
            cases[name] = _after_a_frame(site, truth, later, elapsed_s, index)
        stronger = source.truth(index, wakes=STRONGER_WAKES)
        cases["stronger_wakes"] = _cold(source, stronger, index, cameras)
        cases["stronger_wakes_and_toroid"] = _cold(source, stronger, index, [*cameras, "charge"])
    return cases


def _cold(source: BeamSource, truth: Truth, index: int, names: Sequence[str]) -> Score:
    model = source.rig.model
    proposal = Watch(model, source.rig.config()).pulse(render(source, truth, index, names))
    return score(model, truth.beam, proposal)


def _after_a_frame(
    source: BeamSource, truth: Truth, later: Truth, elapsed_s: float, index: int
) -> Score:
    """The last TCAV sees `truth`; only the spectra and scalars see `later`."""
    rig, config = source.rig, source.rig.config()
    watch, others = Watch(rig.model, config), [*rig.spectra, *rig.scalars]
    proposal = watch.pulse(render(source, truth, index, [*list(rig.cameras)[-1:], *others]))
    if not elapsed_s:
        return score(rig.model, truth.beam, proposal)
    proposal = watch.pulse(render(source, later, index, others, 2), elapsed_s - config.period_s)
    return score(rig.model, later.beam, proposal)
