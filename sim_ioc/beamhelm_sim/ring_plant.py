"""Chooses what stands in for a storage ring, and maps the device table onto it by name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import Plant
from beamhelm.core.units import is_frequency
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm_sim.options import PlantKind


@dataclass(frozen=True)
class _Ring:
    about: str
    plant: Plant[Floats | None]
    bpms: Sequence[str]
    correctors: Sequence[str]
    rf_response: Floats | None = None
    """In m/Hz, where the plant knows its own."""


@dataclass(frozen=True)
class _Linear:
    """For a device table that comes with no lattice."""

    response: Floats
    orbit: Floats

    def respond(self, settings: Floats) -> Floats:
        return self.orbit + self.response @ settings


class TableRing:
    """Kicks in, the orbit out, both in the order of the device table."""

    def __init__(
        self, loop: OrbitLoop, wiring: Wiring, response: Floats, kind: PlantKind | None, seed: int
    ) -> None:
        bpms = [sensor.name for sensor in wiring.sensors]
        self._rf = np.array([is_frequency(actuator.unit) for actuator in wiring.actuators])
        magnets = [a for a, rf in zip(wiring.actuators, self._rf, strict=True) if not rf]
        correctors = [magnet.name for magnet in magnets]
        ring = _choose(loop, wiring, {*bpms, *correctors}, kind, seed)
        if ring is None:
            steps = np.array([magnet.max_step for magnet in magnets])
            linear = _linear(response[:, ~self._rf], steps, np.random.default_rng(seed))
            ring = _Ring("the response matrix, since there is no lattice", linear, bpms, correctors)
        self.about, self._ring = ring.about, ring
        self._rows = _positions(bpms, ring.bpms, loop)
        self._columns = _positions(correctors, ring.correctors, loop)
        # The RF frequency adds the dispersion orbit: the lattice's, or else that of the matrix.
        self._rf_response = response[:, self._rf]
        if ring.rf_response is not None:
            self._rf_response[:] = ring.rf_response[self._rows, None]

    def respond(self, settings: Floats) -> Floats | None:
        kicks = np.zeros(len(self._ring.correctors))
        kicks[self._columns] = settings[~self._rf]
        orbit = self._ring.plant.respond(kicks)
        return None if orbit is None else orbit[self._rows] + self._rf_response @ settings[self._rf]


def _choose(
    loop: OrbitLoop, wiring: Wiring, names: set[str], kind: PlantKind | None, seed: int
) -> _Ring | None:
    if kind is PlantKind.PHYSICS:
        return _physics(loop, wiring, seed)
    if loop.ring.lattice and not loop.model:
        if kind is PlantKind.LEARNED:
            raise BeamhelmError(
                f"no model is trained on {loop.ring.lattice.name}; set `model`, or use "
                "--plant physics"
            )
        return _physics(loop, wiring, seed)

    from beamhelm.loops.orbit.learned.model import load_model

    model = load_model(loop.model)
    # Every ring's devices are numbered alike, so only the whole set identifies one.
    fits = names == {*model.bpm_names, *model.corrector_names}
    if not fits and kind is None:
        return _physics(loop, wiring, seed) if loop.ring.lattice else None

    from beamhelm.loops.orbit.learned.plant import LearnedRing

    plant = LearnedRing(model, seed)
    return _Ring("the trained system model", plant, model.bpm_names, model.corrector_names)


def _physics(loop: OrbitLoop, wiring: Wiring, seed: int) -> _Ring:
    from beamhelm.physics.ring.plant import draw_plant
    from beamhelm.studies.site import loop_ring

    ring = loop_ring(loop, wiring)
    names = (ring.bpm_names, ring.corrector_names)
    return _Ring(f"{ring.name} in pyAT", draw_plant(ring, seed), *names, ring.rf_response)


def _linear(response: Floats, max_step: Floats, rng: np.random.Generator) -> _Linear:
    """An orbit that a step or two would correct, seen through BPMs with offsets."""
    kicks = max_step * rng.uniform(-1, 1, len(max_step))
    return _Linear(response, response @ kicks + rng.normal(0, 20e-6, len(response)))


def _positions(names: list[str], known: Sequence[str], loop: OrbitLoop) -> list[int]:
    position = {name: index for index, name in enumerate(known)}
    for name in names:
        if name not in position:
            raise BeamhelmError(
                f"{loop.devices}: the simulated ring has no {name}; "
                f"its names run from {known[0]} to {known[-1]}"
            )
    return [position[name] for name in names]
