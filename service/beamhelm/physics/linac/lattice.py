"""Builds a linac's Cheetah elements, and makes them ready for tracking many beams."""

import warnings
from itertools import groupby
from typing import Any

import cheetah
import torch
from cheetah.utils.warnings import DirtyNameWarning, PhysicsWarning

from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.catalogue import ElementEntry, Linac
from beamhelm.physics.linac.collective import Csr, Wake
from beamhelm.physics.linac.optics import Compression, DesignEnergy, Linear, Match, transport
from beamhelm.physics.linac.source import twiss
from beamhelm.physics.linac.space_charge import CentredSpaceCharge

MAX_LATTICE_BYTES = 20_000_000
OUR_ELEMENTS = {kind.__name__: kind for kind in (Compression, Csr, DesignEnergy, Match, Wake)}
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


def build_lattice(linac: Linac) -> list[cheetah.Element]:
    """The elements up to the last place, set to the middle of each input's range."""
    with warnings.catch_warnings():
        # Cheetah only warns of a misspelt tracking method, and then tracks by another.
        warnings.simplefilter("error", PhysicsWarning)
        warnings.simplefilter("ignore", DirtyNameWarning)
        elements = _read_lattice(linac)
        for number, entry in enumerate(linac.elements, 1):
            position = len(elements) if entry.after is None else _find(elements, entry.after) + 1
            elements.insert(position, _make(entry, number))
    places = [_find(elements, place.name) for place in linac.places]
    if places != sorted(places):
        raise BeamhelmError("the places must be listed in the beam's order")
    elements = [
        CentredSpaceCharge.like(e) if isinstance(e, cheetah.SpaceChargeKick) else e
        for e in elements[: places[-1] + 1]
    ]
    driven = linac.assign(linac.beamline.nominal)
    source = linac.beam.model_copy(update=driven.pop("beam", {}))
    for name, values in driven.items():
        set_parameters(elements[_find(elements, name)], values)
    try:
        designed = _design(elements, source.energy_ev, twiss(source), set(driven))
        return _merge(designed, {*driven, *linac.beamline.place_names})
    except CHEETAH_REFUSALS as error:
        raise BeamhelmError(f"Cheetah cannot track through this lattice: {error}") from error


def precision(elements: list[cheetah.Element]) -> torch.dtype:
    """Single is twice as fast, but space charge and exact tracking subtract near-equal numbers."""
    delicate = any(
        isinstance(element, cheetah.SpaceChargeKick)
        or element.tracking_method == "drift_kick_drift"
        for element in elements
    )
    return torch.float64 if delicate else torch.float32


def set_parameters(element: cheetah.Element, values: dict[str, float]) -> None:
    for parameter, value in values.items():
        present = getattr(element, parameter, None)
        if not isinstance(present, torch.Tensor) or present.ndim:
            raise BeamhelmError(f"{element.name} has no parameter {parameter} that is one number")
        setattr(element, parameter, present.new_tensor(value))


def _read_lattice(linac: Linac) -> list[cheetah.Element]:
    if linac.lattice is None:
        return []
    if not linac.lattice.is_file() or linac.lattice.stat().st_size > MAX_LATTICE_BYTES:
        raise BeamhelmError(f"{linac.lattice} is not a file of at most {MAX_LATTICE_BYTES} bytes")
    try:
        return list(cheetah.Segment.from_lattice_json(str(linac.lattice)).flattened().elements)
    except CHEETAH_REFUSALS as error:
        raise BeamhelmError(
            f"{linac.lattice}: not a lattice as Cheetah's to_lattice_json writes it: {error!r}"
        ) from error


def _find(elements: list[cheetah.Element], name: str) -> int:
    names = [element.name for element in elements]
    if (count := names.count(name)) != 1:
        raise BeamhelmError(f"{count or 'no'} elements up to the last place are named {name}")
    return names.index(name)


def _make(entry: ElementEntry, number: int) -> cheetah.Element:
    kind: Any = OUR_ELEMENTS.get(entry.type) or getattr(cheetah, entry.type, None)
    if not (isinstance(kind, type) and issubclass(kind, cheetah.Element)):
        raise BeamhelmError(f"element {number}: there is no type {entry.type}")
    try:
        # Cheetah takes words and a grid's shape as they are, and every other number as a tensor.
        parameters = {
            key: value if isinstance(value, str | bool) or key == "grid_shape" else _tensor(value)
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
    driven: set[str],
) -> list[tuple[cheetah.Element, cheetah.ParticleBeam]]:
    """Each element with the design particle that enters it. Matches learn their entrance optics."""
    probe = cheetah.ParticleBeam(torch.eye(7)[[6, 6]], torch.tensor(energy_ev))
    designed = []
    matches = sum(isinstance(element, Match) for element in elements)
    for element, following in zip(elements, [*elements[1:], None], strict=True):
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
        moved = element.name in driven and isinstance(element, cheetah.Cavity)
        probe = cheetah.ParticleBeam(probe.particles, energy)
        if moved and not isinstance(following, DesignEnergy):
            designed.append((DesignEnergy(energy), probe))
    return designed


def _matrix(element: cheetah.Element, probe: cheetah.ParticleBeam) -> torch.Tensor:
    matrix: torch.Tensor = element.first_order_transfer_map(probe.energy, probe.species)
    return matrix.detach().double()


def _merge(
    designed: list[tuple[cheetah.Element, cheetah.ParticleBeam]], kept: set[str]
) -> list[cheetah.Element]:
    """Replace each run of fixed linear elements with its matrix."""
    merged: list[cheetah.Element] = []
    for fixed, run in groupby(designed, lambda e: e[0].is_skippable and e[0].name not in kept):
        if not fixed:
            merged += [element for element, _ in run]
            continue
        product = torch.eye(7, dtype=torch.float64)
        for element, probe in run:
            product = _matrix(element, probe) @ product
        merged.append(Linear(product))
    return merged
