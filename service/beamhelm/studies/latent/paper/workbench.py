"""The folder that the studies share: a small data set, its models, and their figures."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import Picture
from beamhelm.physics.linac.loading import load_linac
from beamhelm.store.atomic import is_vacant, write_atomically
from beamhelm.studies.executor import Workers
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.train import DataSplit, TrainingOptions, split, train

BEAMS, PARTICLES, PIXELS = 1000, 16_384, 32
LINAC, IMAGE_EPOCHS = "facet2-spots", 1.0
_LEFT = 0.1
Results = dict[str, Any]


@dataclass(frozen=True)
class Workbench:
    folder: Path
    study: str
    data: Path | None
    """Unset, a small FACET-II set is generated in the folder."""
    epochs: int
    workers: Workers
    architectures: Sequence[str]

    def prepare(self, overwrite: bool) -> None:
        for path in self._outputs:
            if path.exists() and not overwrite:
                raise BeamhelmError(f"{path} exists; name another folder or give --overwrite")
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def split(self) -> DataSplit:
        if self.data:
            return split(self.data, None, None)
        from beamhelm.studies.latent.generate import generate

        path = self.folder / "beams"
        # The paper varies the settings and the incoming spot, and nothing else.
        vary = [one.name for one in load_linac(LINAC).inputs if not one.slow]
        generate(
            path,
            LINAC,
            samples=BEAMS,
            particles=PARTICLES,
            pixels=PIXELS,
            vary=vary,
            workers=self.workers,
        )
        return split(path, None, None)

    def source(self, architecture: str, latent: int, seed: int = 0) -> BeamSource:
        """A model with this many dimensions, trained unless an earlier study left the same."""
        path, data = self.folder / f"{architecture}-{latent}", self.split
        if is_vacant(path):
            train(data, path, TrainingOptions(latent, self.epochs, 0, architecture, IMAGE_EPOCHS))
        source = BeamSource(path, seed)
        card = source.rig.model.card
        if (card.data, card.epochs) != (data.beams.fingerprint, self.epochs):
            raise BeamhelmError(f"{path} was trained on other beams or epochs; name another folder")
        return source

    def save(self, figure: Figure, results: Results) -> str:
        """Returns the results as text."""
        picture, numbers = self._outputs
        figure.savefig(png := BytesIO(), dpi=100)
        write_atomically(picture, png.getvalue())
        write_atomically(numbers, json.dumps(results, indent=1).encode())
        rows = [f"{name}: {json.dumps(row)}" for name, row in results.items()]
        return "\n".join([*rows, f"wrote {picture} and {numbers}"])

    @property
    def _outputs(self) -> tuple[Path, Path]:
        return self.folder / f"{self.study}.png", self.folder / f"{self.study}.json"


def step_counts(lowest: Floats, start: Floats, best: Floats) -> Results:
    """The steps that runs [run, step] take to go 90% of the way from `start` to `best`."""
    steps = (~(lowest <= np.maximum(best, best + _LEFT * (start - best)))).sum(axis=1)
    median, p90 = np.percentile(steps, (50, 90), method="higher").tolist()
    return {"median_steps": median, "p90_steps": p90, "stuck": int((steps == len(lowest.T)).sum())}


def show(axes: Axes, picture: Picture, title: str = "") -> None:
    axes.imshow(picture.pixels, origin="lower", extent=picture.extent, aspect="auto", cmap="magma")
    axes.set(title=title, xlabel=picture.x_label, ylabel=picture.y_label, facecolor="black")
    axes.ticklabel_format(scilimits=(-2, 3))
    axes.locator_params(nbins=3)
