"""How the error falls as the latent grows (the paper's fig. 7)."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from beamhelm.core.beam import ZE, E, Z
from beamhelm.loops.latent.pictures import picture, projections
from beamhelm.studies.latent.paper.workbench import Results, Workbench, show
from beamhelm.studies.latent.scoring import latent_errors


def study(bench: Workbench, sizes: Sequence[int]) -> tuple[Figure, Results]:
    """Errors of the test beams given their true inputs, and one beam as each model draws it."""
    data = bench.split
    models = [bench.supply(size).rig.model for size in sizes]
    beams, errors = data.test_beams, []
    for row in data.test_rows:
        truth, inputs = beams.beam(row), (beams.settings[[row]], beams.images([row]))
        latents = [model.encode(*inputs)[0] for model in models]
        errors.append([latent_errors(m, truth, z) for m, z in zip(models, latents, strict=True)])
    table = np.array(errors)
    groups = {"all projections": table.mean(axis=(2, 3)), "(z,E)": table[..., ZE].mean(axis=2)}
    figure = Figure(figsize=(2.6 * (len(sizes) + 1), 7), layout="constrained")
    (top,), (bottom,) = figure.subfigures(2, 1, squeeze=False, height_ratios=(3, 2))
    for axes, (name, values) in zip(top.subplots(1, 2), groups.items(), strict=True):
        axes.boxplot(values, tick_labels=[str(size) for size in sizes])
        axes.set(title=f"{name}, {len(table)} test beams", ylim=(0, None))
        axes.set(xlabel="latent dimensions", ylabel="total variation")
    first, *others = bottom.subplots(1, len(sizes) + 1, sharex=True, sharey=True)
    for axes, model, latent in zip(others, models, latents, strict=True):
        show(axes, projections(model, latent, -1)[ZE], f"{len(latent)} dimensions")
    window = truth.centroid[-1, [Z, E]], truth.size[-1, [Z, E]]
    show(first, picture("", truth.shapes[-1, ZE].astype(float), (Z, E), *window), "true")
    return figure, {
        f"{size} dimensions": {k: round(float(np.median(v[:, i])), 3) for k, v in groups.items()}
        for i, size in enumerate(sizes)
    }
