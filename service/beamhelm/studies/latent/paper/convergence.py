"""How many steps extremum seeking takes in 2, 3 and 7 dimensions (the paper's figs. 8 to 11)."""

from functools import partial
from itertools import islice

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

from beamhelm.core.arrays import Floats
from beamhelm.loops.latent.config import PAPER_SEEKING, SeekingConfig
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.es import seek
from beamhelm.studies.executor import ordered_map
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.gains import observed
from beamhelm.studies.latent.paper.workbench import Results, Workbench, step_counts

STEPS = 500
PAPER_STEPS = {2: 40, 3: 150, 7: 400}
_SEEKING = PAPER_SEEKING | {"decay": 0.996}
_COSTS = {
    "the paper's cost": SeekingConfig.model_validate(_SEEKING),
    "moments and shapes": SeekingConfig.model_validate(_SEEKING | {"cost": "shape"}),
    "the paper's cost on principal axes": SeekingConfig.model_validate(
        _SEEKING | {"axes": "principal", "amplitude": 1.0}
    ),
}


def study(bench: Workbench, samples: int, seed: int) -> tuple[Figure, Results]:
    """Each run starts from the encoder's output for another beam's image and settings."""
    figure, results = Figure(figsize=(13, 4.5), layout="constrained"), {}
    panels = figure.subplots(1, len(PAPER_STEPS), sharey=True)
    for axes, (size, paper) in zip(panels, PAPER_STEPS.items(), strict=True):
        for colour, architecture in enumerate(bench.architectures):
            source = bench.source(architecture, size, seed)
            source.check(samples)
            runs = ordered_map(partial(_runs, source), range(samples), bench.workers, "Seeking")
            by_cost = np.stack(list(runs), axis=1)
            for cost, style, run in zip(_COSTS, ("-", "--", "-."), by_cost, strict=True):
                lowest, start, best = run[:, :-1], run[:, :1], run[:, -1:]
                row = step_counts(lowest, start, best) | {"paper_steps": paper}
                row["lowest_cost"] = round(float(np.median(best)), 3)
                results[f"{architecture}, {size} dimensions, {cost}"] = row
                left = np.median((lowest - best) / (start - best + 1e-12), axis=0)
                axes.plot(left, f"C{colour}{style}", label=f"{architecture}, {cost}")
        axes.axvline(paper, color="k", linestyle=":", label="the paper's steps")
        axes.set(title=f"{size} dimensions", xlabel="step")
    panels[0].set(ylabel="share of the way to the lowest cost that is left")
    panels[0].legend()
    return figure, results


def _runs(source: BeamSource, index: int) -> Floats:
    """For each cost: the lowest so far at each step, and last the lowest that can be found."""
    rig, model = source.rig, source.rig.model
    pulse = observed(source, source.truth(index), index, [*rig.cameras, *rig.spectra])
    start, rows = source.rng(index, 4).choice(model.examples), []
    for config in _COSTS.values():
        cost = Cost(model, pulse, config.cost)
        path = list(islice(seek(cost, start, config), STEPS))
        # Training beams are tried too, so that a local minimum does not pass for the best.
        others = [(cost(latent), latent) for latent in cost.nearest()[:40]]
        _, lowest = min([*others, *path], key=lambda step: step[0])
        best = minimize(cost, lowest, method="BFGS", options={"maxiter": 10, "eps": 1e-3}).fun
        rows.append([*np.minimum.accumulate([reached for reached, _ in path]), best])
    return np.array(rows)
