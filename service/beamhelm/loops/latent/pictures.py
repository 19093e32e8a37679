"""Projections on physical axes, for display."""

from collections.abc import Iterable

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import COORDINATES, PAIRS, UNITS, ZE, E, Z, window_edges
from beamhelm.core.proposal import Picture
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.models.shapes import pooling
from beamhelm.loops.latent.observations import View
from beamhelm.loops.latent.trackers.costs import as_seen


def projections(model: LatentModel, latent: Floats, place: int) -> list[Picture]:
    centroid, size, _ = model.moments(latent)
    name = model.beamline.place_names[place]
    return [
        picture(
            f"({COORDINATES[pair[0]]}, {COORDINATES[pair[1]]}) at {name}",
            shape.astype(np.float64),
            pair,
            centroid[place, pair],
            size[place, pair],
        )
        for pair, shape in zip(PAIRS, model.shape(latent, place), strict=True)
    ]


def comparisons(model: LatentModel, frames: Iterable[tuple[View, Floats]]) -> list[Picture]:
    """For each frame and the latent that was fitted to it: as measured, then as predicted."""
    pictures = []
    for view, latent in frames:
        if view.z is None or view.energy is None:
            continue
        centroid, size, _ = (part[view.place] for part in model.moments(latent))
        pixels, pool = model.pixels, pooling(model.pixels, len(view.shape))
        up = pool @ as_seen(view.energy, pixels, size[E], centroid[E] - view.energy_ev)
        across = pool @ as_seen(view.z, pixels, size[Z])
        predicted = up @ model.shape(latent, view.place, [ZE])[0] @ across.T
        window = np.array([0.0, view.energy_ev]), np.array([view.z.rms, view.energy.rms])
        pictures.append(picture(f"{view.name} measured", view.shape, (Z, E), *window))
        pictures.append(picture(f"{view.name} predicted", predicted, (Z, E), *window))
    return pictures


def picture(
    title: str, pixels: Floats, pair: tuple[int, ...], centroid: Floats, size: Floats
) -> Picture:
    x_label, y_label = (f"{COORDINATES[axis]} ({UNITS[axis]})" for axis in pair)
    left, right, bottom, top = window_edges(centroid, size, 1).ravel().tolist()
    return Picture(title, pixels, x_label, y_label, (left, right, bottom, top))
