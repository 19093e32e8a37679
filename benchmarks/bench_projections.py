"""The 75 projections of a FACET-II beam, against `numpy.histogram2d`."""

from collections.abc import Iterator

import numpy as np

from beamhelm.core.beam import PAIRS, WINDOW_SIGMAS, Cloud, Shapes
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.physics.linac.projections import observe
from benchmarks.harness import Comparison, compare

PARTICLES, PIXELS = 100_000, 128


def run(quick: bool) -> Iterator[Comparison]:
    plant = LinacPlant(load_linac("facet2"), PARTICLES)
    beamline = plant.beamline

    def ours(clouds: list[Cloud]) -> Shapes:
        """This also finds the covariances, the scalars and the incoming image."""
        return observe(clouds[0], clouds[1:], beamline.image_half_width_m, PIXELS).shapes

    yield compare(
        f"75 projections of {PARTICLES:,} particles",
        "`numpy.histogram2d`",
        ours,
        lambda clouds: np.array([histograms(cloud) for cloud in clouds[1:]]),
        [list(plant.track(settings)) for settings in (beamline.nominal, beamline.low)],
        # In single precision, a few particles on a bin's edge fall the other way.
        lambda one, other: np.abs(one - other).sum(axis=(2, 3)).max() < 1e-3,
        target=10,
        rounds=2 if quick else 7,
    )


def histograms(cloud: Cloud) -> list[Shapes]:
    values = cloud.coordinates
    reach = WINDOW_SIGMAS * values.std(axis=1)
    windows = np.transpose([values.mean(axis=1) - reach, values.mean(axis=1) + reach])
    counts = [np.histogram2d(values[j], values[i], PIXELS, windows[[j, i]])[0] for i, j in PAIRS]
    return [image / image.sum() for image in counts]
