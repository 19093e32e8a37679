"""Reads a linac's description, and adds inputs for all that drifts or is poorly known."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Any

from beamhelm.core.config.toml_file import read_toml
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import read_file
from beamhelm.physics.linac.catalogue import BUILT_IN, Knob, Linac, built_in
from beamhelm.physics.linac.source import Source

MAX_LATTICE_BYTES = 20_000_000
MAX_ELEMENTS = 100_000

# Name, type of element, parameter, mode, unit, and the range's low end, design and high end.
_OF_ELEMENTS = (
    ("wakes", "Wake", "strength", "multiply", "", 0.8, 1.0, 1.2),
    ("csr", "Csr", "strength", "multiply", "", 0.5, 1.0, 1.5),
    ("other_rf_amplitude", "Cavity", "voltage", "multiply", "", 0.9925, 1.0, 1.0075),
    ("other_rf_phase", "Cavity", "phase", "add", "deg", -1.0, 0.0, 1.0),
    ("r56", "Compression", "r56", "multiply", "", 0.98, 1.0, 1.02),
    ("bend_angles", "Dipole", "angle", "multiply", "", 0.99, 1.0, 1.01),
)
_COMPRESSING = ("r56", "angle")


def load_linac(source: str) -> Linac:
    """A built-in linac by its name, or a user's by the path of its file."""
    path = BUILT_IN / f"{source}.toml" if source in built_in() else Path(source)
    if not path.is_file():
        raise BeamhelmError(f"{source} is neither a file nor one of {', '.join(built_in())}")
    linac = read_toml(path, Linac)
    if not linac.uncertain:
        return linac
    names = {knob.name for knob in linac.inputs}
    driven = {target for knob in linac.inputs for target in knob.targets}
    added = [
        knob
        for knob in (*_source_inputs(linac.beam), *_element_inputs(linac, driven))
        if knob.name not in names and driven.isdisjoint(knob.targets)
    ]
    return linac.model_copy(update={"inputs": (*linac.inputs, *added), "uncertain": False})


def selects(owner: str, name: str | None, kind: str) -> bool:
    """Whether the owner in an input's `sets` means the element of this name and type."""
    return owner in (name, kind) or (name is not None and fnmatchcase(name, owner))


def _source_inputs(beam: Source) -> Iterator[Knob]:
    def knob(name: str, key: str, unit: str, low: float, high: float, **more: Any) -> Knob:
        more |= {"design": beam.value(key), "sets": f"beam.{key}", "slow": True}
        return Knob(name=name[-40:], unit=unit, low=low, high=high, **more)

    def scaled(name: str, key: str, unit: str, low: float, high: float, **more: Any) -> Knob:
        return knob(name, key, unit, low * beam.value(key), high * beam.value(key), **more)

    def shifted(name: str, key: str, unit: str, low: float, high: float) -> Knob:
        return knob(name, key, unit, low + beam.value(key), high + beam.value(key))

    if len(beam.bunches) == 2:
        name, reach = beam.bunches[0].name, 0.2 * min(one.share for one in beam.bunches)
        yield shifted(f"{name}_share", f"{name}.share", "", -reach, reach)
        yield scaled("separation", "separation", "", 0.94, 1.06)
    for bunch in beam.bunches:
        yield scaled(f"{bunch.name}_length", f"{bunch.name}.length_m", "m", 0.88, 1.12)
    yield knob("flatness", "flatness", "", min(beam.flatness, -0.3), max(beam.flatness, 1.0))
    yield knob("skew", "skew", "", min(beam.skew, -0.12), max(beam.skew, 0.12))
    yield scaled("energy_spread", "energy_spread_ev", "eV", 0.3, 2.0)
    yield shifted(
        "energy_error", "energy_error_ev", "eV", *(k * beam.energy_ev for k in (-24e-4, 24e-4))
    )
    for plane in "xy":
        yield scaled(f"{plane}_emittance", f"{plane}_emittance_m", "m", 0.7, 1.45, transverse=True)


def _element_inputs(linac: Linac, driven: set[tuple[str, str]]) -> Iterator[Knob]:
    """One input for each kind of error, shared by all elements that no other input sets."""
    elements = _tracked_elements(linac)
    # Whoever varies one compressor has said how well the compressors are known.
    compressors = any(parameter in _COMPRESSING for _, parameter in driven)
    for name, kind, parameter, mode, unit, low, design, high in _OF_ELEMENTS:
        if compressors and parameter in _COMPRESSING:
            continue
        owners = [owner for owner, theirs in driven if theirs == parameter]
        mine = [element for element, theirs in elements if theirs == kind]
        free = [one for one in mine if not any(selects(owner, one, kind) for owner in owners)]
        chosen = [kind] if free == mine else [one for one in dict.fromkeys(free) if one]
        if free and chosen:
            keys = {"name": name, "unit": unit, "low": low, "design": design, "high": high}
            sets = [f"{owner}.{parameter}" for owner in chosen]
            yield Knob.model_validate(keys | {"sets": sets, "mode": mode, "slow": True})


def _tracked_elements(linac: Linac) -> list[tuple[str | None, str]]:
    """The name and type of each element up to the last place, found without loading Cheetah."""
    elements = read_names(linac.lattice) if linac.lattice else []

    def exit_of(name: str | None) -> int:
        return max((at + 1 for at, one in enumerate(elements) if one[0] == name), default=0)

    for entry in linac.elements:
        elements.insert(
            exit_of(entry.after) if entry.after else len(elements), (entry.name, entry.type)
        )
    return elements[: exit_of(linac.places[-1].name)]


def read_names(path: Path) -> list[tuple[str | None, str]]:
    """The name and type of each element of a lattice that Cheetah has saved."""
    content, members = read_file(path, MAX_LATTICE_BYTES), count(1)

    def flattened(name: str) -> Iterator[tuple[str | None, str]]:
        if name in saved["lattices"]:
            for member in saved["lattices"][name]:
                # Segments that repeat one another let a small file unfold without end.
                if next(members) > MAX_ELEMENTS:
                    raise BeamhelmError(f"{path}: it may unfold to at most {MAX_ELEMENTS} elements")
                yield from flattened(member)
        else:
            yield name, saved["elements"][name][0]

    try:
        saved = json.loads(content)
        return list(flattened(saved["root"]))
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise BeamhelmError(
            f"{path}: not a lattice as Cheetah's to_lattice_json writes it: {error!r:.200}"
        ) from error
