"""`evaluate latent`: scores the trackers on beams that the model has never seen."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from beamhelm.core.beam import COORDINATES, PAIRS
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.studies.executor import Workers, ordered_map
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.coverage import Check, by_family, by_key
from beamhelm.studies.latent.gains import TUNING_BEAMS, stored, sweep
from beamhelm.studies.latent.scoring import Score, split_errors, unseen
from beamhelm.studies.latent.trials import TrackerRun, Trial, trial

Evaluation = dict[str, Any]
_LENGTH_TOLERANCE = 0.05


def evaluate(source: BeamSource, samples: int, full: bool, workers: Workers) -> Evaluation:
    """Errors and times are medians over the beams."""
    source.check(samples + full * TUNING_BEAMS)
    known = stored(source.rig.model)
    seekers = {"es": known["es"]}
    if full:
        seekers = {name: sweep(source, config, samples, workers) for name, config in known.items()}
    work = partial(trial, source, seekers, full)
    trials = list(ordered_map(work, range(samples), workers, "Tracking"))
    model = source.rig.model
    report: Evaluation = {
        "beams": samples,
        "calibration": "exact",
        "model": source.rig.model.digest,
        "mean_image_error": _median(unseen(model, one.mean_image_errors) for one in trials),
        "identifiable_error": _median(one.identifiable_error for one in trials),
        "trackers": {
            name: _runs(model, [one.runs[name] for one in trials]) for name in trials[0].runs
        },
    }
    for name, config in seekers.items():
        report["trackers"][name]["gains"] = config.model_dump()
    if full:
        report["cases"] = {
            n: _scores(model, [one.cases[n] for one in trials]) for n in trials[0].cases
        }
    return report | {"projections": _projections(model.beamline.place_names, trials)}


def _projections(places: Sequence[str], trials: Sequence[Trial]) -> Evaluation:
    """Each projection's error, for the mean image and for `auto`."""
    plain = np.array([one.mean_image_errors for one in trials])
    scores = (one.runs["auto"].score for one in trials)
    auto = np.array([np.ones_like(plain[0]) if s.errors is None else s.errors for s in scores])
    return {
        f"{place}:{COORDINATES[first]},{COORDINATES[second]}": {
            "mean_image": _median(plain[:, row, pair]),
            "auto": _median(auto[:, row, pair]),
        }
        for row, place in enumerate(places)
        for pair, (first, second) in enumerate(PAIRS)
    }


def _runs(model: LatentModel, runs: Sequence[TrackerRun]) -> Evaluation:
    timing = {"seconds": _median(run.seconds for run in runs), "stuck": sum(r.stuck for r in runs)}
    return _scores(model, [run.score for run in runs]) | timing


def _scores(model: LatentModel, scores: Sequence[Score]) -> Evaluation:
    wrong = (one.bunch_length_error > _LENGTH_TOLERANCE and not one.alarm for one in scores)
    report: Evaluation = {
        "unseen_error": _median(one.unseen_error for one in scores),
        "bunch_length_error": _median(one.bunch_length_error for one in scores),
        "alarms": sum(one.alarm for one in scores),
        "wrong_without_alarm": sum(wrong),
        "refused_readings": sum(one.refused for one in scores),
    }
    checks = by_key(one.checks for one in scores)
    if peaks := [one for key, one in checks.items() if key.endswith(":peak_current")]:
        report["peak_current_error"] = _median(check.error for check in peaks[-1])
    if errors := [split_errors(model, one.errors) for one in scores if one.errors is not None]:
        report["transverse_error"], report["other_error"] = map(_median, zip(*errors, strict=True))
    given = {key: [c for c in every if c.half_width is not None] for key, every in checks.items()}
    if pooled := [check for every in given.values() for check in every]:
        labels = dict.fromkeys(check.label for check in pooled)
        report["coverage"] = _held(pooled)
        report["coverage_by_label"] = {
            label: _held([check for check in pooled if check.label == label]) for label in labels
        }
        report["coverage_by_quantity"] = {key: _held(one) for key, one in given.items() if one}
        report["families"] = by_family(one.checks for one in scores)
    return report


def _held(checks: Sequence[Check]) -> float:
    return round(float(np.mean([check.held for check in checks])), 3)


def _median(values: Iterable[float]) -> float:
    return float(f"{np.median(list(values)):.4g}")


def as_text(report: Evaluation) -> str:
    lines = [
        f"{report['beams']} beams; medians. Error is the total variation of unseen projections.",
        "Calibrations are exact, and declared so, except in the rows that say otherwise.",
        f"mean image {report['mean_image_error']:.3f}, "
        f"identifiable limit {report['identifiable_error']:.3f}",
        "",
        f"{'':33}error  bunch length  90% cover  alarms  ms to fit  stuck",
    ]
    cases = {
        f"auto, {name.replace('_', ' ')}": one for name, one in report.get("cases", {}).items()
    }
    for name, row in (report["trackers"] | cases).items():
        cover = f"{row['coverage']:.1%}" if "coverage" in row else "-"
        timing = f"{1e3 * row['seconds']:11.1f}{row['stuck']:7}" if "seconds" in row else ""
        errors = f"{row['unseen_error']:5.3f}{row['bunch_length_error']:14.2%}"
        lines.append(f"{name:33}{errors}{cover:>11}{row['alarms']:8}{timing}")
    lines += ["", f"{'auto, by family':17}given  90% cover  not too wide    error  half width"]
    for name, row in report["trackers"]["auto"].get("families", {}).items():
        figures = "{coverage:11.1%}{tight_coverage:14.1%}{error:9.2%}{half_width:12.2%}"
        lines.append(
            f"{name:17}{row['given']:5.0%}" + (figures.format_map(row) if row["given"] else "")
        )
    return "\n".join(lines)
