"""A linac as a `Plant`: settings in, the beam at every place out."""

from collections.abc import Iterator

import cheetah
import numpy as np
import torch
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beam, Cloud
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.catalogue import Linac
from beamhelm.physics.linac.drives import apply
from beamhelm.physics.linac.lattice import (
    CHEETAH_REFUSALS,
    build_lattice,
    precision,
)
from beamhelm.physics.linac.projections import observe
from beamhelm.physics.linac.sampling import draw_particles, leading_count
from beamhelm.physics.linac.source import Source

MIN_SURVIVORS = 100


class LinacPlant:
    """Tracks fresh particles on every call."""

    def __init__(
        self,
        linac: Linac,
        particles: int = 100_000,
        pixels: int = 128,
        seed: int = 0,
    ) -> None:
        self.linac, self.beamline = linac, linac.beamline
        self.particles, self.pixels = particles, pixels
        self._rng = np.random.default_rng(seed)
        try:
            self._lattice = build_lattice(linac)
        except BeamhelmError as error:
            raise BeamhelmError(f"{linac.name}: {error}") from error
        self._dtype = precision(self._lattice.elements)
        self._species = cheetah.Species("electron", dtype=self._dtype)
        for element in self._lattice.elements:
            element.to(self._dtype)

    def respond(self, settings: Floats, rng: np.random.Generator | None = None) -> Beam:
        """`settings` follow `beamline.inputs`. Given `rng`, the beam depends on nothing earlier."""
        incoming, *places = self.track(settings, rng)
        return observe(incoming, places, self.beamline.image_half_width_m, self.pixels)

    def track(self, settings: Floats, rng: np.random.Generator | None = None) -> Iterator[Cloud]:
        """The particles as they come in, and then at each place."""
        apply(self._lattice.drives, settings)
        source = self.linac.source(settings)
        leading = leading_count(source, self.particles)
        particles = self.draw(source, rng or self._rng)
        beam = cheetah.ParticleBeam(
            torch.from_numpy(particles).to(self._dtype).T,
            torch.tensor(source.energy_ev, dtype=self._dtype),
            torch.full((self.particles,), source.charge_c / self.particles, dtype=self._dtype),
            species=self._species,
        )
        yield self._cloud(beam, leading, "the source")
        for element in self._lattice.elements:
            try:
                beam = beam if isinstance(element, cheetah.Marker) else element.track(beam)
            except CHEETAH_REFUSALS as error:
                raise BeamhelmError(f"Cheetah cannot track {element.name}: {error}") from error
            if id(element) in self._lattice.places:
                yield self._cloud(beam, leading, element.name)

    def draw(self, source: Source, rng: np.random.Generator) -> NDArray[np.float32]:
        return draw_particles(source, self.particles, rng)

    def _cloud(self, beam: cheetah.ParticleBeam, leading: int, place: str) -> Cloud:
        particles = np.ascontiguousarray(beam.particles.detach().numpy().T)
        alive = beam.survival_probabilities.numpy() > 0.5
        if not alive.all():
            particles, leading = particles[:, alive], int(alive[:leading].sum())
        count = particles.shape[1]
        two = self.beamline.bunches is not None
        if (min(leading, count - leading) if two else count) < MIN_SURVIVORS:
            raise BeamhelmError(f"fewer than {MIN_SURVIVORS} particles of a bunch reach {place}")
        x, px, y, py, tau, delta, _ = particles
        speed, lorentz = float(beam.relativistic_beta), float(beam.relativistic_gamma)
        # A particle a kilometre away has long left the pipe. NaN fails this too.
        if not (np.abs(particles).max() < 1e3 and lorentz * (1 + speed * delta.min()) > 1):
            raise BeamhelmError(f"the beam is lost before {place}")
        # The longitudinal momentum over the reference's, in the paraxial limit.
        momentum = np.sqrt(1 + delta * (2 / speed + delta))
        coordinates = [x, px / momentum, y, py / momentum, -speed * tau, float(beam.p0c) * delta]
        charge_c = count * float(beam.particle_charges[0])
        return Cloud(
            np.stack(coordinates), float(beam.energy), charge_c, None, leading if two else None
        )
