"""Corrected machines from ELEGANT's `&correct`: `trajectory_output` and `corrector_output`.

ELEGANT keeps the orbit before and after its iterations, and not those between.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Signal, Wiring
from beamhelm.store.sdds import SddsPage, read_sdds

_SUFFIXES = (".orb", ".cor", ".clo", ".stats", ".ele")
_ELEMENTS = ("ElementName", "ElementOccurence")


def orbit_files(source: Path) -> list[Path]:
    """The `.orb` files of a folder, or that of the run which any one file or a root name names."""
    if source.is_dir():
        return sorted(source.glob("*.orb"))
    known = source.suffix in _SUFFIXES
    orbits = source.with_suffix(".orb") if known else source.with_name(f"{source.name}.orb")
    return [orbits] if known or orbits.exists() else []


def elegant_corrections(path: Path, wiring: Wiring) -> Iterator[tuple[Floats, Floats]]:
    """Each machine's two orbits and two sets of kicks. One whose correction failed is left out."""
    kicks_path = path.with_suffix(".cor")
    orbits = _pages(path, "trajectory_output", "Stage", ("x", "y"))
    kicks = _pages(kicks_path, "corrector_output", "Plane", ("Kick",))
    for step in sorted({step for step, _ in orbits}):
        stages = [orbits.get((step, stage)) for stage in ("uncorrected", "corrected")]
        across, up = (kicks.get((step, plane)) for plane in ("horizontal", "vertical"))
        if not (all(stages) and across and up):
            continue
        readings = [
            _pick(path, wiring.sensors, {plane: (page, plane) for plane in "xy"})
            for page in stages
            if page
        ]
        last = _pick(kicks_path, wiring.actuators, {"x": (across, "Kick"), "y": (up, "Kick")})
        if np.isfinite(readings).all() and np.isfinite(last).all():
            yield np.array(readings), np.array([np.zeros_like(last), last])


def _pages(
    path: Path, option: str, label: str, columns: Sequence[str]
) -> dict[tuple[int, str], SddsPage]:
    """By step and label. With several cycles, the last page of each stands."""
    if not path.is_file():
        raise BeamhelmError(f"{path}: no such file; ELEGANT writes it for &correct's {option}")
    pages = read_sdds(path)
    for page in pages[:1]:
        found = page.parameters.keys() | page.columns.keys()
        if absent := [name for name in ("Step", label, *columns, *_ELEMENTS) if name not in found]:
            raise BeamhelmError(f"{path} is not ELEGANT's {option}: it has no {absent[0]}")
    return {(int(page.parameters["Step"]), str(page.parameters[label])): page for page in pages}


def _pick(
    path: Path, devices: Sequence[Signal], sources: dict[str, tuple[SddsPage, str]]
) -> Floats:
    """Each device's value from its plane's page and column, found by its element's name."""
    values: dict[tuple[str, str], float] = {}
    for plane, (page, column) in sources.items():
        names, counts, numbers = (page.columns[key].tolist() for key in (*_ELEMENTS, column))
        for name, count, number in zip(names, counts, numbers, strict=True):
            values[plane, f"{name}#{count}".casefold()] = number
    picked = []
    for device in devices:
        label = device.element or device.name
        key = (device.plane, (label if "#" in label else f"{label}#1").casefold())
        if key not in values:
            raise BeamhelmError(
                f"{path} has no {label} for {device.name}; give the --config of the same ring"
            )
        picked.append(values[key])
    return np.array(picked)
