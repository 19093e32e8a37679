"""Scores every controller on fresh machines from pyAT, and never on the system model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.orbit.learned.assembly import match_devices
from beamhelm.loops.orbit.learned.model import PAPER_CONTROLLERS, OrbitModel
from beamhelm.physics.ring.lattice import Ring
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.physics.ring.retune import retuned
from beamhelm.studies.executor import Workers, ordered_map, sample_rng
from beamhelm.studies.orbit.cases import Case
from beamhelm.studies.orbit.trial import CorrectionRun, MachineTrial, Scenario
from beamhelm.studies.site import ring_wiring

_PER_TASK = 15
# Data sets draw from streams 0 and 1, so no seed can give a machine that a model has seen.
_STREAM = 2


@dataclass(frozen=True)
class CaseResult:
    case: Case
    runs: dict[str, list[CorrectionRun]]
    """By contender, one for each machine."""
    skipped: str = ""


def evaluate(
    ring: Ring, model: OrbitModel, cases: Sequence[Case], samples: int, seed: int, workers: Workers
) -> list[CaseResult]:
    match_devices(model, ring_wiring(ring), ring.response)
    absent = set(PAPER_CONTROLLERS) - model.bundle.parts.keys()
    scale = model.bundle.meta.get("error_scale", 1.0)
    spans = [range(at, min(at + _PER_TASK, samples)) for at in range(0, samples, _PER_TASK)]
    results = []
    for listed in cases:
        contenders = tuple(one for one in listed.contenders if one.controller not in absent)
        case = replace(listed, contenders=contenders, error_scale=scale * listed.error_scale)
        try:
            true_ring = retuned(ring, case.tunes) if case.tunes else ring
        except BeamhelmError as error:
            results.append(CaseResult(case, {}, str(error)))
            continue
        work = partial(_machines, Scenario.of(case, ring, model), true_ring, seed)
        machines = [one for task in ordered_map(work, spans, workers, case.title) for one in task]
        by_contender = zip(contenders, zip(*machines, strict=True), strict=True)
        results.append(
            CaseResult(case, {contender.name: list(runs) for contender, runs in by_contender})
        )
    return results


def _machines(
    scenario: Scenario, true_ring: Ring, seed: int, indices: range
) -> list[list[CorrectionRun]]:
    machines = []
    for index in indices:
        rng = sample_rng(seed, index, _STREAM)
        trial = MachineTrial(scenario, draw_plant(true_ring, rng, scenario.case.error_scale), rng)
        machines.append([trial.run(contender) for contender in scenario.case.contenders])
    return machines


def summarise(results: Sequence[CaseResult]) -> dict[str, Any]:
    """The first case at the top level, and any others under `cases`."""
    first, *others = (_summary(result) for result in results)
    names = (result.case.name for result in results[1:])
    return first | ({"cases": dict(zip(names, others, strict=True))} if others else {})


def _summary(result: CaseResult) -> dict[str, Any]:
    if result.skipped:
        return {"skipped": result.skipped}
    any_runs = next(iter(result.runs.values()))
    return {
        "machines": len(any_runs),
        "uncorrected_rms_um": _percentile(1e6 * run.rms_m[0] for run in any_runs),
        "floor_rms_um": _percentile(1e6 * run.floor_m for run in any_runs),
        "controllers": {name: score(runs) for name, runs in result.runs.items()},
    }


def score(runs: Sequence[CorrectionRun]) -> dict[str, Any]:
    """Medians unless named otherwise. None stands where too many runs failed to give a figure."""
    steps = [run.steps_to_the_floor for run in runs]
    reached = [count for count in steps if math.isfinite(count)]
    return {
        # A lost beam has no orbit. Leaving it out flatters those who lose some, never the others.
        "first_step_excess_um": _spread([1e6 * run.excess_after(1) for run in runs]),
        "steady_rms_um": _percentile(1e6 * run.rms_m[-1] for run in runs),
        "steady_excess_um": _spread([1e6 * run.excess_after() for run in runs]),
        "at_the_floor": len(reached),
        "mean_steps": round(float(np.mean(reached)), 2) if reached else None,
        "lost": sum(run.lost for run in runs),
        "tripped": sum(run.tripped for run in runs),
        "wrong_bpms": sum(not run.right_bpms for run in runs),
    }


def _spread(values: Sequence[float]) -> dict[str, float | None]:
    return {"median": _percentile(values), "p95": _percentile(values, 95)}


def _percentile(values: Iterable[float], percent: float = 50) -> float | None:
    finite = [value for value in values if math.isfinite(value)]
    return round(float(np.percentile(finite, percent)), 2) if finite else None
