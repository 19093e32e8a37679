"""Builds a linac's Cheetah elements, and makes them ready for tracking many beams."""

import warnings
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import cheetah
import torch
from cheetah.utils.warnings import DirtyNameWarning, PhysicsWarning

from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.catalogue import ElementEntry, Linac
from beamhelm.physics.linac.collective import Csr, LineKick, Wake
from beamhelm.physics.linac.drives import Drive, apply, exit_of, find_drives
from beamhelm.physics.linac.loading import read_names
from beamhelm.physics.linac.optics import (
    Compression,
    DesignEnergy,
    FollowBeam,
    Linear,
    Match,
    transport,
)
from beamhelm.physics.linac.space_charge import CentredSpaceCharge

OUR_ELEMENTS = {
    kind.__name__: kind for kind in (Compression, Csr, DesignEnergy, FollowBeam, Match, Wake)
}
# What Cheetah's constructors and its reader raise on parameters that make no sense.
CHEETAH_REFUSALS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    PhysicsWarning,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Lattice:
    elements: list[cheetah.Element]
    """The elements up to the last place."""
    drives: list[Drive]
    places: dict[int, str]
    """Each place, by the `id` of the element at whose exit it is."""


def build_lattice(linac: Linac) -> Lattice:
    """The lattice at the inputs' nominal values."""
    with warnings.catch_warnings():
        # Cheetah only warns of a misspelt tracking method, and then tracks by another.
        warnings.simplefilter("error", PhysicsWarning)
        warnings.simplefilter("ignore", DirtyNameWarning)
        elements = _read_lattice(linac)
        for number, entry in enumerate(linac.elements, 1):
            position = len(elements) if entry.after is None else exit_of(elements, entry.after) + 1
            elements.insert(position, _make(entry, number))
    exits = [exit_of(elements, place.name) for place in linac.places]
    if exits != sorted(exits):
        raise BeamhelmError("the places must be listed in the beam's order")
    elements = [
        CentredSpaceCharge.like(e) if isinstance(e, cheetah.SpaceChargeKick) else e
        for e in elements[: exits[-1] + 1]
    ]
    places = {id(elements[index]): elements[index].name for index in exits}
    drives, nominal = find_drives(linac.inputs, elements), linac.beamline.nominal
    apply(drives, nominal)
    source, driven = linac.source(nominal), {id(drive.element) for drive in drives}
    try:
        designed = _design(elements, source.energy_ev, source.twiss, driven)
        return Lattice(_merge(designed, {*driven, *places}), drives, places)
    except CHEETAH_REFUSALS as error:
        raise BeamhelmError(f"Cheetah cannot track through this lattice: {error}") from error


def precision(elements: list[cheetah.Element]) -> torch.dtype:
    """The float type to track in. Single is twice as fast, but space charge and exact tracking
    subtract near-equal numbers."""
    delicate = any(
        isinstance(element, cheetah.SpaceChargeKick)
        or element.tracking_method == "drift_kick_drift"
        for element in elements
    )
    return torch.float64 if delicate else torch.float32


def _read_lattice(linac: Linac) -> list[cheetah.Element]:
    if linac.lattice is None:
        return []
    read_names(linac.lattice)  # Refuses a lattice that is too large, as Cheetah does not.
    try:
        return list(cheetah.Segment.from_lattice_json(str(linac.lattice)).flattened().elements)
    except CHEETAH_REFUSALS as error:
        raise BeamhelmError(
            f"{linac.lattice}: not a lattice as Cheetah's to_lattice_json writes it: {error!r}"
        ) from error


def _make(entry: ElementEntry, number: int) -> cheetah.Element:
    kind: Any = OUR_ELEMENTS.get(entry.type) or getattr(cheetah, entry.type, None)
    if not (isinstance(kind, type) and issubclass(kind, cheetah.Element)):
        raise BeamhelmError(f"element {number}: there is no type {entry.type}")
    try:
        # Cheetah takes words and a grid's shape as they are, and every other number as a tensor.
        words = () if entry.type in OUR_ELEMENTS else (str, bool)
        parameters = {
            key: value if isinstance(value, words) or key == "grid_shape" else _tensor(value)
            for key, value in entry.parameters.items()
        }
        return kind(name=entry.name, **parameters)
    except CHEETAH_REFUSALS as error:
        raise BeamhelmError(f"element {number}, a {entry.type}: {error}") from error


def _tensor(value: object) -> torch.Tensor:
    tensor = torch.tensor(value, dtype=torch.float32)
    if not tensor.isfinite().all():
        raise ValueError(f"{value} is not finite")
    return tensor


def _design(
    elements: list[cheetah.Element],
    energy_ev: float,
    optics: list[tuple[float, float]],
    driven: set[int],
) -> list[tuple[cheetah.Element, cheetah.ParticleBeam]]:
    """Each element with the design particle that enters it. Matches learn their entrance optics."""
    probe = cheetah.ParticleBeam(torch.eye(7)[[6, 6]], torch.tensor(energy_ev))
    designed = []
    matches = sum(isinstance(element, Match) for element in elements)
    for index, element in enumerate(elements):
        designed.append((element, probe))
        if isinstance(element, cheetah.SpaceChargeKick):
            continue
        if isinstance(element, Match):
            element.entrance, optics = optics, element.exit
            matches -= 1
        elif matches and (element.length > 0 or element.is_skippable):
            matrix = _matrix(element, probe).numpy()
            optics = [transport(optics[i // 2], matrix[i : i + 2, i : i + 2]) for i in (0, 2)]
        energy = element.track(probe).energy
        probe = cheetah.ParticleBeam(probe.particles, energy)
        if id(element) in driven and isinstance(element, cheetah.Cavity):
            following = next(
                (e for e in elements[index + 1 :] if not isinstance(e, LineKick)), None
            )
            if not isinstance(following, DesignEnergy | FollowBeam):
                designed.append((DesignEnergy(energy), probe))
    return designed


def _matrix(element: cheetah.Element, probe: cheetah.ParticleBeam) -> torch.Tensor:
    matrix: torch.Tensor = element.first_order_transfer_map(probe.energy, probe.species)
    return matrix.detach().double()


def _merge(
    designed: list[tuple[cheetah.Element, cheetah.ParticleBeam]], kept: set[int]
) -> list[cheetah.Element]:
    """Replace each run of fixed linear elements with its matrix."""
    merged: list[cheetah.Element] = []
    for fixed, run in groupby(designed, lambda e: e[0].is_skippable and id(e[0]) not in kept):
        if not fixed:
            merged += [element for element, _ in run]
            continue
        product = torch.eye(7, dtype=torch.float64)
        for element, probe in run:
            product = _matrix(element, probe) @ product
        merged.append(Linear(product))
    return merged
