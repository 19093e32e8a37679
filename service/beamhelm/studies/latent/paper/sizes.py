"""How the error falls as the latent grows (the paper's fig. 7)."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import ZE, Beam, E, Z, total_variation
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.pictures import picture, projections
from beamhelm.studies.latent.paper.workbench import Results, Workbench, show

_ERRORS = ("all projections", "(z,E)", "shapes alone")


def study(bench: Workbench, sizes: Sequence[int]) -> tuple[Figure, Results]:
    """Errors of the test beams given their true inputs, and one beam as each model draws it."""
    beams, rows, kinds = bench.split.test_beams, bench.split.test_rows, bench.architectures
    truths, inputs = [beams.beam(row) for row in rows], (beams.settings[rows], beams.images(rows))
    figure = Figure(figsize=(max(2.6 * (len(sizes) + 1), 10), 8), layout="constrained")
    (top,), (bottom,) = figure.subfigures(2, 1, squeeze=False, height_ratios=(3, 2 * len(kinds)))
    panels, results = top.subplots(1, len(_ERRORS)), {}
    pictures = bottom.subplots(len(kinds), len(sizes) + 1, sharex=True, sharey=True, squeeze=False)
    window = truths[0].centroid[-1, [Z, E]], truths[0].size[-1, [Z, E]]
    for architecture, (first, *others) in zip(kinds, pictures, strict=True):
        quantiles = []
        for size, axes in zip(sizes, others, strict=True):
            model = bench.source(architecture, size).rig.model
            latents = model.encode(*inputs)
            errors = [_errors(model, *one) for one in zip(truths, latents, strict=True)]
            quantiles.append(np.quantile(errors, (0.1, 0.5, 0.9), axis=0))
            medians = dict(zip(_ERRORS, quantiles[-1][1].round(3).tolist(), strict=True))
            results[f"{architecture}, {size} dimensions"] = medians
            show(axes, projections(model, latents[0], -1)[ZE], f"{architecture}, {size}")
        show(first, picture("", truths[0].shapes[-1, ZE].astype(float), (Z, E), *window), "true")
        for axes, name, (low, median, high) in zip(
            panels, _ERRORS, np.transpose(quantiles), strict=True
        ):
            axes.semilogx(sizes, median, "o-", label=architecture)
            axes.fill_between(sizes, low, high, alpha=0.2)
            axes.set_xticks(sizes, map(str, sizes))
            axes.set(title=name, xlabel="latent dimensions", ylabel="total variation")
    panels[0].legend()
    return figure, results


def _errors(model: LatentModel, truth: Beam, latent: Floats) -> list[float]:
    """The last is with the true centroids and sizes."""
    (centroid, size, _), shapes = model.moments(latent), model.shapes(latent)
    errors = total_variation(truth, centroid, size, shapes)
    alone = total_variation(truth, truth.centroid, truth.size, shapes)
    return [errors.mean(), errors[:, ZE].mean(), alone.mean()]
