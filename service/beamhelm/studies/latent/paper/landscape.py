"""The cost over a 2D latent, and a walk across it (the paper's figs. 4 and 8)."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from matplotlib.figure import Figure, SubFigure
from scipy.ndimage import minimum_filter

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import PAIRS, YP, ZE, X, Y
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.config import PAPER_SEEKING, SeekingConfig
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.pictures import projections
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.es import seek
from beamhelm.studies.executor import ordered_map
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.gains import observed
from beamhelm.studies.latent.paper.workbench import Results, Workbench, show

_GRID, _WALK = 25, 7
_SEEKING = SeekingConfig(**PAPER_SEEKING).model_copy(
    update={"amplitude": 1.0, "decay": 0.995, "steps": 400}
)


@dataclass(frozen=True)
class Landscape:
    costs: Floats
    """[second axis, first axis]"""
    path: Floats
    """The path of extremum seeking, from the training beam furthest from the minimum."""
    lowest: Floats
    minima: int
    arrived: bool


def study(bench: Workbench, samples: int, seed: int) -> tuple[Figure, Results]:
    kinds, results = bench.architectures, {}
    figure = Figure(figsize=(15, 6 + 3.5 * len(kinds)), layout="constrained")
    (top,), (bottom,) = figure.subfigures(2, 1, squeeze=False, height_ratios=(3.5 * len(kinds), 6))
    for architecture, row in zip(kinds, top.subplots(len(kinds), 3, squeeze=False), strict=True):
        source = bench.source(architecture, 2, seed)
        source.check(samples)
        mapped = ordered_map(
            partial(_landscapes, source), range(samples), bench.workers, "Mapping the cost"
        )
        beams, model = [one for one in mapped if one], source.rig.model
        if not beams:
            raise BeamhelmError("no beam gave a usable frame at every TCAV")
        right, up = model.half_range
        for axes, (name, one) in zip(row, beams[0].items(), strict=True):
            extent = (-right, right, -up, up)
            shown = axes.imshow(one.costs, origin="lower", extent=extent, aspect="auto")
            axes.plot(*one.path.T, "w", linewidth=0.7)
            axes.plot(*one.path[0], "ro", *one.path[-1], "w*", markersize=10)
            axes.set(title=f"{architecture}: {name}", xlabel="latent 1", ylabel="latent 2")
            top.colorbar(shown, label="cost")
            results[f"{architecture}, {name}"] = {
                "local_minima": round(float(np.mean([beam[name].minima for beam in beams])), 1),
                "arrived": sum(beam[name].arrived for beam in beams),
                "beams": len(beams),
            }
        if architecture == kinds[0]:
            _draw_walk(bottom, model, np.linspace(one.path[0], one.lowest, _WALK))
    return figure, results


def _landscapes(source: BeamSource, index: int) -> dict[str, Landscape]:
    model, cameras = source.rig.model, list(source.rig.cameras)
    pulse = observed(source, source.truth(index), index, cameras)
    if len(pulse) < len(cameras):
        return {}
    first = [view for view in pulse if view.name == cameras[0]]
    return {
        "first TCAV, eq. 4.4": _landscape(model, Cost(model, first, "overlap")),
        "all TCAVs, eq. 4.4": _landscape(model, Cost(model, pulse, "overlap")),
        "all TCAVs, moments and shapes": _landscape(model, Cost(model, pulse, "shape")),
    }


def _landscape(model: LatentModel, cost: Cost) -> Landscape:
    line = np.linspace(-1, 1, _GRID)
    points = np.stack(np.meshgrid(line, line), axis=-1) * model.half_range
    costs = np.apply_along_axis(cost, -1, points)
    lowest = points.reshape(-1, 2)[costs.argmin()]
    start = model.examples[np.linalg.norm(model.examples - lowest, axis=1).argmax()]
    steps = list(islice(seek(cost, start, _SEEKING), _SEEKING.steps))
    goal = costs.min() + 0.1 * (np.median(costs) - costs.min())
    around = minimum_filter(
        costs, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]], mode="constant", cval=np.inf
    )
    path = np.array([latent for _, latent in steps])
    return Landscape(
        costs,
        path,
        lowest,
        int((costs < around - 1e-3).sum()),
        bool(min(c for c, _ in steps) <= goal),
    )


def _draw_walk(figure: SubFigure, model: LatentModel, latents: Floats) -> None:
    figure.suptitle("A straight walk, from the red start to the lowest cost, at the top right")
    shown = ((0, PAIRS.index((X, Y))), (0, PAIRS.index((X, YP))), (-1, ZE))
    for row, (place, pair) in zip(figure.subplots(3, len(latents)), shown, strict=True):
        pictures = [projections(model, latent, place)[pair] for latent in latents]
        edges = np.array([one.extent for one in pictures])
        for axes, one in zip(row, pictures, strict=True):
            show(axes, one, one.title)
            axes.set(
                xlim=(edges[:, 0].min(), edges[:, 1].max()),
                ylim=(edges[:, 2].min(), edges[:, 3].max()),
            )
