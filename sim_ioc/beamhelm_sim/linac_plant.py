"""One pulse of the linac as its instruments see it, from a trained model or from Cheetah."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import ZE, Beamline, E, Shapes, Z, window_edges
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.models.columns import Columns
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.plant import Shot, load_plant
from beamhelm.physics.camera import Screen, shoot_spot
from beamhelm.physics.instruments import FACET2_SPANS, Span, spans
from beamhelm.physics.linac.catalogue import Linac
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.sampling import draw_particles
from beamhelm.physics.spectrometer import Spectrometer
from beamhelm_sim.options import PlantKind

PARTICLES = 32_768
"""About as many as one core can track ten times a second."""


@dataclass(frozen=True)
class LinacInfo:
    plant: str
    beamline: Beamline
    spans: Mapping[str, Span]


@dataclass(frozen=True, slots=True)
class Exposure:
    """One instrument on one pulse."""

    instrument: Screen | Spectrometer
    place: int | None
    """None is the incoming beam."""
    lit: bool = True
    streaked: bool = True


@dataclass(frozen=True, slots=True)
class SimulatedPulse:
    counts: list[NDArray[Any]]
    """The counts of each exposure."""
    quantities: dict[str, float]
    """Without noise, by `PLACE:name`, as a latent loop publishes them."""


class InstrumentedLinac:
    def __init__(self, model: Path | None, kind: PlantKind | None, seed: int) -> None:
        self._model, self._rng = model, np.random.default_rng(seed)
        if kind is PlantKind.PHYSICS:
            plant, (beamline, self._fire) = "in Cheetah", _physics(model, seed)
        else:
            learned = load_plant(model)
            plant, beamline, self._fire = "as a trained model", learned.beamline, learned.respond
        known = FACET2_SPANS if model is None else self._size_instruments(beamline)
        self._columns = Columns(beamline)
        self.about = LinacInfo(f"{beamline.name} {plant}", beamline, known)

    def respond(self, request: tuple[Floats, Sequence[Exposure]]) -> SimulatedPulse:
        settings, views = request
        shot = self._fire(settings)
        return SimulatedPulse(
            [self._see(shot, settings, view) for view in views], self._quantities(shot)
        )

    def _size_instruments(self, beamline: Beamline) -> dict[str, Span]:
        """Size the instruments to beams from the corners of the inputs' ranges."""
        corners = np.random.default_rng(0).random((12, len(beamline.inputs))) < 0.5
        shots = [
            self._fire(np.where(up, beamline.high, beamline.low)) for up in (*corners, *~corners)
        ]
        return spans(
            beamline, np.array([s.centroid for s in shots]), np.array([s.size for s in shots])
        )

    def _see(self, shot: Shot, settings: Floats, view: Exposure) -> NDArray[Any]:
        instrument, rng = view.instrument, self._rng
        if view.place is None:
            assert isinstance(instrument, Screen)
            image = self._incoming(settings) * view.lit
            return shoot_spot(instrument, image, self.about.beamline.image_half_width_m, rng)
        density = shot.phase_spaces[view.place] * view.lit
        edges = window_edges(shot.centroid[view.place], shot.size[view.place], len(density))
        if isinstance(instrument, Screen):
            return instrument.shoot_density(
                density, edges[Z], edges[E], rng, streaked=view.streaked
            )
        return instrument.shoot_density(density.sum(axis=1), edges[E], rng)

    def _incoming(self, settings: Floats) -> Shapes:
        """A trained model gives no such image, so it is drawn from the linac's source."""
        linac, line = self._linac, self.about.beamline
        given = dict(zip(line.input_names, settings, strict=True))
        source = linac.source(np.array([given.get(one.name, one.nominal) for one in linac.inputs]))
        x, _, y, *_ = draw_particles(source, PARTICLES, self._rng)
        edges_m = line.image_half_width_m * np.linspace(-1, 1, 129)
        return np.histogram2d(y, x, edges_m)[0].astype(np.float32)

    @cached_property
    def _linac(self) -> Linac:
        return _linac_of(self._model)

    def _quantities(self, shot: Shot) -> dict[str, float]:
        rows = np.hstack([shot.centroid, shot.size, shot.scalars]).tolist()
        return {
            f"{place}:{name}": row[column]
            for place, row in zip(self.about.beamline.place_names, rows, strict=True)
            for name, (column, _) in self._columns.quantities.items()
        }


def _linac_of(model: Path | None) -> Linac:
    source = load_model(model).card.source if model else "facet2"
    if source is None:
        raise BeamhelmError(f"{model} was trained on imported beams, so there is no physics to run")
    return load_linac(source)


def _physics(model: Path | None, seed: int) -> tuple[Beamline, Callable[[Floats], Shot]]:
    from beamhelm.physics.linac.plant import LinacPlant

    plant = LinacPlant(_linac_of(model), PARTICLES, seed=seed)

    def fire(settings: Floats) -> Shot:
        beam = plant.respond(settings)
        return Shot(beam.centroid, beam.size, beam.scalars, beam.shapes[:, ZE])

    return plant.beamline, fire
