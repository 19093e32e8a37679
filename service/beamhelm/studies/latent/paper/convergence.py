"""How many steps extremum seeking takes in 2, 3 and 7 dimensions (the paper's figs. 8 to 11)."""

from functools import partial
from itertools import chain, islice

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

from beamhelm.core.arrays import Floats
from beamhelm.loops.latent.config import SeekingConfig
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.es import first_guess, make_seeker, seek
from beamhelm.studies.executor import ordered_map
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.gains import observed
from beamhelm.studies.latent.paper.workbench import Results, Workbench

STEPS, WITHIN = 500, 0.05
PAPER_STEPS = {2: 40, 3: 150, 7: 400}
_STARTS = {
    "warm": SeekingConfig(gain=50.0, amplitude=0.08, decay=0.997, start="nearest"),
    "cold": SeekingConfig(gain=15.0, amplitude=0.8, decay=0.993, start="mean"),
}


def study(bench: Workbench, samples: int, seed: int) -> tuple[Figure, Results]:
    """A run has converged when its cost is within 5% of the lowest that can be found.

    `loose` asks only for 95% of the way there from the mean latent's cost.
    """
    figure, results = Figure(figsize=(13, 4.5), layout="constrained"), {}
    panels = figure.subplots(1, len(PAPER_STEPS), sharey=True)
    for axes, (size, paper) in zip(panels, PAPER_STEPS.items(), strict=True):
        supply = bench.supply(size, seed)
        supply.check(samples)
        runs = ordered_map(partial(_excesses, supply), range(samples), bench.workers, "Seeking")
        excesses = dict(zip(_STARTS, np.stack(list(runs), axis=1), strict=True))
        for start, excess in excesses.items():
            left = excess / excesses["cold"][:, :1]
            row = _steps(excess) | {"loose": _steps(left), "paper_steps": paper}
            results[f"{size} dimensions, {start}"] = row
            low, middle, high = np.percentile(1 + excess, (10, 50, 90), axis=0)
            axes.loglog(np.arange(STEPS) + 1, middle, label=f"{start} start")
            axes.fill_between(np.arange(STEPS) + 1, low, high, alpha=0.2)
        axes.axhline(1 + WITHIN, color="k", linestyle=":", label="converged")
        axes.axvline(paper, color="k", linestyle="--", label="the paper's steps")
        axes.set(title=f"{size} dimensions", xlabel="step", ylabel="lowest cost so far / best")
        axes.legend()
    return figure, results


def _steps(left: Floats) -> Results:
    steps = (left > WITHIN).sum(axis=1)
    median, p90 = np.percentile(steps, (50, 90), method="higher").tolist()
    return {"median_steps": median, "p90_steps": p90, "stuck": int((steps == STEPS).sum())}


def _excesses(supply: BeamSource, index: int) -> Floats:
    """By how much the lowest cost so far exceeds the best, [start, step]."""
    rig, model = supply.rig, supply.rig.model
    pulse = observed(supply, supply.truth(index), index, [*rig.cameras, *rig.spectra])
    cost = Cost(model, pulse, "shape")
    paths = [
        list(islice(seek(cost, first_guess(cost, es), make_seeker(model, es)), STEPS))
        for es in _STARTS.values()
    ]
    # Other training beams are tried too, so that a local minimum does not pass for the best.
    others = [(cost(latent), latent) for latent in cost.nearest()[:40]]
    _, lowest = min(chain(others, *paths), key=lambda step: step[0])
    best = minimize(cost, lowest, method="BFGS", options={"maxiter": 30, "eps": 1e-3}).fun
    costs = np.array([[reached for reached, _ in path] for path in paths])
    excess: Floats = np.minimum.accumulate(costs, axis=1) / best - 1
    return excess
