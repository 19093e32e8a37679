"""How many steps extremum seeking takes in 2, 3 and 7 dimensions (the paper's figs. 8 to 11)."""

from functools import partial
from itertools import islice

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

from beamhelm.control.latent.costs import Cost
from beamhelm.control.latent.es import first_guess, make_seeker, seek
from beamhelm.core.arrays import Floats
from beamhelm.core.config.latent import SeekingConfig
from beamhelm.studies.executor import ordered_map
from beamhelm.studies.latent.beams import Supply
from beamhelm.studies.latent.gains import observed
from beamhelm.studies.latent.paper.workbench import Results, Workbench

STEPS, WITHIN = 600, 0.05
PAPER_STEPS = {2: 40, 3: 150, 7: 400}
_STARTS = {
    "warm": SeekingConfig(gain=8.0, amplitude=0.05, decay=0.997, start="nearest"),
    "cold": SeekingConfig(gain=8.0, amplitude=0.1, decay=0.997, start="mean"),
}


def study(bench: Workbench, samples: int, seed: int) -> tuple[Figure, Results]:
    """A run has converged when its cost first comes within 5% of the lowest that can be found."""
    figure, results = Figure(figsize=(13, 4.5), layout="constrained"), {}
    for axes, (size, paper) in zip(
        figure.subplots(1, 3, sharey=True), PAPER_STEPS.items(), strict=True
    ):
        supply = bench.supply(size, seed)
        supply.check(samples)
        runs = ordered_map(partial(_excesses, supply), range(samples), bench.workers, "Seeking")
        for start, excess in zip(_STARTS, np.stack(list(runs), axis=1), strict=True):
            steps = (excess > WITHIN).sum(axis=1)
            results[f"{size} dimensions, {start}"] = {
                "median_steps": float(np.median(steps)),
                "p90_steps": float(np.percentile(steps, 90, method="higher")),
                "stuck": int((steps == STEPS).sum()),
                "paper_steps": paper,
            }
            low, middle, high = np.percentile(1 + excess, (10, 50, 90), axis=0)
            axes.loglog(np.arange(STEPS) + 1, middle, label=f"{start} start")
            axes.fill_between(np.arange(STEPS) + 1, low, high, alpha=0.2)
        axes.axhline(1 + WITHIN, color="k", linestyle=":", label="converged")
        axes.axvline(paper, color="k", linestyle="--", label="the paper's steps")
        axes.set(title=f"{size} dimensions", xlabel="step", ylabel="lowest cost so far / best")
        axes.legend()
    return figure, results


def _excesses(supply: Supply, index: int) -> Floats:
    """By how much the lowest cost so far exceeds the best, [start, step]."""
    rig, decoder = supply.rig, supply.rig.model.decoder
    pulse = observed(supply, supply.truth(index), index, [*rig.cameras, *rig.spectra])
    cost = Cost(decoder, pulse, "shape")
    paths = [
        list(islice(seek(cost, first_guess(decoder, pulse, es), make_seeker(decoder, es)), STEPS))
        for es in _STARTS.values()
    ]
    _, lowest = min((step for path in paths for step in path), key=lambda step: step[0])
    best = minimize(cost, lowest, method="BFGS", options={"maxiter": 30, "eps": 1e-3}).fun
    costs = np.array([[reached for reached, _ in path] for path in paths])
    excess: Floats = np.minimum.accumulate(costs, axis=1) / best - 1
    return excess
