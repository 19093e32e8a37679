"""Extremum seeking on an unknown incoming beam, with and without a camera on it (§4.3)."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure, SubFigure

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import COORDINATES, PAIRS, Shapes, Z, total_variation
from beamhelm.loops.latent.config import INCOMING, PAPER_SEEKING, SeekingConfig
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.es import EsTracker
from beamhelm.studies.executor import Workers, ordered_map
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.paper.workbench import Results, step_counts
from beamhelm.studies.latent.rig import Signals, Truth
from beamhelm.studies.latent.scoring import latent_errors, mean_image, split_errors, unseen
from beamhelm.studies.latent.trials import render
from beamhelm.studies.latent.watch import Watch

STEPS = 400
_SEEKING = SeekingConfig(**PAPER_SEEKING)
_ERRORS = ("unseen", "transverse", "transverse_shapes")
_TRANSVERSE = [pair for pair, (_, second) in enumerate(PAIRS) if second < Z]
_Outcome = tuple[Floats, Floats | None, list[float]]
"""The errors that `_ERRORS` names, the latent, and each step's cost over the true latent's."""


def study(source: BeamSource, samples: int, workers: Workers) -> tuple[Figure, Results]:
    """The loop's own tick, with every TCAV and spectrum, on each beam for `STEPS` steps."""
    source.check(samples + 1)
    beams = list(ordered_map(partial(_cases, source), range(samples), workers, "Seeking"))
    figure, results = Figure(figsize=(13, 9), layout="constrained"), {}
    (top,), (bottom,) = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3))
    bars, progress = top.subplots(1, 2)
    for case in beams[0]:
        errors = np.median([beam[case][0] for beam in beams], axis=0)
        results[case] = dict(zip(_ERRORS, errors.round(3).tolist(), strict=True))
        bars.barh(case, errors[1], color="C0")
        if beams[0][case][2]:
            lowest = np.minimum.accumulate([beam[case][2] for beam in beams], axis=1)
            results[case] |= step_counts(lowest, lowest[:, :1], np.ones((samples, 1)))
            progress.semilogy(np.median(lowest, axis=0), label=case)
    bars.set(xlabel="total variation", title="Purely transverse projections")
    progress.set(xlabel="step", ylabel="lowest cost so far / cost of the true inputs")
    progress.legend()
    _draw_beam(bottom, source, beams[0])
    return figure, results


def _cases(source: BeamSource, index: int) -> dict[str, _Outcome]:
    rig, truth, other = source.rig, source.truth(index), source.truth(index + 1)
    model = rig.model
    seen = render(source, truth, index, [*rig.cameras, *rig.spectra])
    wrong = render(source, other, index, [INCOMING, *rig.readbacks], 2)
    true = model.encode(truth.settings[None], truth.beam.image[None])[0]
    plain = total_variation(truth.beam, *mean_image(model))
    errors = [unseen(model, plain), split_errors(model, plain)[0]]
    errors.append(_shape_error(truth, mean_image(model)[2]))
    fed = {
        "another beam's image and settings": wrong,
        "no camera": {},
        "camera": render(source, truth, index, [INCOMING], 2),
    }
    return {
        "mean image": (np.array(errors), None, []),
        **{case: _seek(source, truth, true, {**seen, **more}) for case, more in fed.items()},
        "true inputs": (_errors(source, truth, true), true, []),
    }


def _seek(source: BeamSource, truth: Truth, true: Floats, signals: Signals) -> _Outcome:
    rig, costs = source.rig, list[float]()
    keys = {"es": _SEEKING, "incoming": rig.incoming, "measurements": rig.readbacks}
    watch = Watch(rig.model, rig.config(tracker="es", **keys))
    tracker = watch.stopwatch.tracker
    assert isinstance(tracker, EsTracker)
    for _ in range(STEPS // _SEEKING.steps):
        estimate = watch.pulse(signals).estimate
        costs += tracker.costs[: _SEEKING.steps]
    if not (costs and estimate):
        return np.ones(len(_ERRORS)), None, [np.nan] * STEPS
    latent = np.asarray(estimate.quantities["latent"].value)
    goal = Cost(rig.model, watch.stopwatch.pulse, _SEEKING.cost)(true)
    return _errors(source, truth, latent), latent, [cost / goal for cost in costs]


def _errors(source: BeamSource, truth: Truth, latent: Floats) -> Floats:
    model = source.rig.model
    errors = latent_errors(model, truth.beam, latent)
    shapes = _shape_error(truth, model.shapes(latent))
    return np.array([unseen(model, errors), split_errors(model, errors)[0], shapes])


def _shape_error(truth: Truth, shapes: Shapes) -> float:
    """With the true centroids and sizes, so that only the pattern counts."""
    beam = truth.beam
    return float(total_variation(beam, beam.centroid, beam.size, shapes)[:, _TRANSVERSE].mean())


def _draw_beam(figure: SubFigure, source: BeamSource, cases: dict[str, _Outcome]) -> None:
    model, beam = source.rig.model, source.truth(0).beam
    figure.suptitle(f"One beam's shapes at {model.beamline.place_names[0]}, each on its own window")
    rows = {"true": beam.shapes[0]}
    for case in ("no camera", "camera"):
        if (latent := cases[case][1]) is not None:
            rows[case] = model.shape(latent, 0)
    grid = figure.subplots(len(rows), 1 + len(_TRANSVERSE), squeeze=False)
    for (first, *others), (case, shapes) in zip(grid, rows.items(), strict=True):
        first.set(ylabel=case, title="incoming" if case == "true" else "")
        first.set_frame_on(False)
        if case != "no camera":
            first.imshow(beam.image, origin="lower", cmap="magma")
        for axes, pair in zip(others, _TRANSVERSE, strict=True):
            axes.imshow(shapes[pair], origin="lower", cmap="magma")
            axes.set_title(",".join(COORDINATES[one] for one in PAIRS[pair]) * (case == "true"))
        for axes in (first, *others):
            axes.set(xticks=[], yticks=[], aspect=1)
