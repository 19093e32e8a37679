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
        # No plant has a cavity, so the RF frequency acts through its column of the matrix.
        self._rf = np.array([is_frequency(actuator.unit) for actuator in wiring.actuators])
        self._rf_response = response[:, self._rf]
        magnets = [a for a, rf in zip(wiring.actuators, self._rf, strict=True) if not rf]
        correctors = [magnet.name for magnet in magnets]
        ring = _choose(loop, bpms, correctors, kind, seed)
        if ring is None:
            steps = np.array([magnet.max_step for magnet in magnets])
            linear = _linear(response[:, ~self._rf], steps, np.random.default_rng(seed))
            ring = _Ring("the response matrix, for want of a lattice", linear, bpms, correctors)
        self.about, self._ring = ring.about, ring
        self._rows = _positions(bpms, ring.bpms, loop)
        self._columns = _positions(correctors, ring.correctors, loop)

    def respond(self, settings: Floats) -> Floats | None:
        kicks = np.zeros(len(self._ring.correctors))
        kicks[self._columns] = settings[~self._rf]
        orbit = self._ring.plant.respond(kicks)
        return None if orbit is None else orbit[self._rows] + self._rf_response @ settings[self._rf]


def _choose(
    loop: OrbitLoop, bpms: list[str], correctors: list[str], kind: PlantKind | None, seed: int
) -> _Ring | None:
    if kind is PlantKind.PHYSICS:
        return _physics(loop, seed)
    if loop.ring.lattice and not loop.model:
        if kind is PlantKind.LEARNED:
            raise BeamhelmError(
                f"no model is trained on {loop.ring.lattice.name}; set `model`, or use "
                "--plant physics"
            )
        return _physics(loop, seed)

    from beamhelm.loops.orbit.learned.model import load_model

    model = load_model(loop.model)
    # Every ring's devices are numbered alike, so only the whole set identifies one.
    fits = {*bpms, *correctors} == {*model.bpm_names, *model.corrector_names}
    if not fits and kind is None:
        return _physics(loop, seed) if loop.ring.lattice else None

    from beamhelm.loops.orbit.learned.plant import learned_plant

    plant = learned_plant(model, seed)
    return _Ring("the trained system model", plant, model.bpm_names, model.corrector_names)


def _physics(loop: OrbitLoop, seed: int) -> _Ring:
    from beamhelm.physics.ring.lattice import load_ring
    from beamhelm.physics.ring.plant import draw_plant

    ring = load_ring(loop.ring.lattice, loop.ring.bpms, loop.ring.correctors)
    plant = draw_plant(ring, seed)
    return _Ring(f"{ring.name} in pyAT", plant, ring.bpm_names, ring.corrector_names)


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
