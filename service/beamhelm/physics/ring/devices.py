"""Chooses a lattice's BPMs and correctors, and finds a device table's rows among them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

import at
import numpy as np

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Signal
from beamhelm.physics.ring.optics import Places

PLANES = "xy"

# The types of ELEGANT and MAD-X that act in one plane. pyAT keeps the type as `origin`.
_ONE_PLANE = {
    f"{letter}{kind}": plane
    for letter, plane in zip("hv", PLANES, strict=True)
    for kind in ("kick", "kicker", "mon", "monitor")
}


@dataclass(frozen=True, eq=False)
class Devices:
    """Every horizontal device in ring order, then every vertical one."""

    places: Places
    names: tuple[str, ...]
    elements: tuple[str, ...]
    """As `element_labels` gives them."""

    @classmethod
    def numbered(cls, prefix: str, lattice: at.Lattice, planes: Sequence[set[int]]) -> Self:
        """`planes` holds the elements of x, then those of y."""
        places = Places.in_planes(*(np.array(sorted(chosen)) for chosen in planes))
        names = tuple(
            f"{prefix}{number + 1:03}{plane}"
            for plane, chosen in zip(PLANES.upper(), planes, strict=True)
            for number in range(len(chosen))
        )
        labels = element_labels(lattice)
        return cls(places, names, tuple(labels[index] for index in places.indices))

    @property
    def planes(self) -> list[str]:
        return [PLANES[plane] for plane in self.places.planes]

    def of_table(self, rows: Sequence[Signal]) -> Self:
        """Only the devices that a table lists, under the table's names."""
        found = dict(sorted(zip(self._find(rows), (row.name for row in rows), strict=True)))
        kept = list(found)
        places = Places(self.places.indices[kept], self.places.planes[kept])
        return type(self)(places, tuple(found.values()), tuple(self.elements[at] for at in kept))

    def _find(self, rows: Sequence[Signal]) -> list[int]:
        """By element, or by name. A table with other labels must list every device in order."""
        by_element, by_name = (
            {(label.casefold(), plane): at for at, (label, plane) in enumerate(pairs)}
            for pairs in (
                zip(each, self.planes, strict=True) for each in (self.elements, self.names)
            )
        )
        found: dict[int, Signal] = {}
        for row in rows:
            place = by_element.get((row.element.casefold(), row.plane))
            place = by_name.get((row.name.casefold(), row.plane)) if place is None else place
            if place is None and Counter(row.plane for row in rows) == Counter(self.planes):
                order = np.argsort([row.plane for row in rows], kind="stable")
                return [int(place) for place in np.argsort(order)]
            if place is None:
                raise BeamhelmError(
                    f"the ring has no {row.name} in {row.plane}; give that row the `element` "
                    f"that it has in the lattice, such as {self.elements[0]}"
                )
            if found.setdefault(place, row) is not row:
                raise BeamhelmError(
                    f"{found[place].name} and {row.name} are both {self.elements[place]}"
                )
        return list(found)


def element_labels(lattice: at.Lattice) -> list[str]:
    """Each element's name. Those that recur are numbered as ELEGANT numbers them: `BPM#2`."""
    # pyAT makes a long monitor into a thin one between two drifts of the same name.
    keys = [(element.FamName, isinstance(element, at.Drift)) for element in lattice]
    totals, seen = Counter(keys), Counter[tuple[str, bool]]()
    labels = []
    for key in keys:
        seen[key] += 1
        labels.append(f"{key[0]}#{seen[key]}" if totals[key] > 1 else key[0])
    return labels


def choose_bpms(lattice: at.Lattice, globs: str | None) -> Devices:
    monitors = _indices(lattice, at.Monitor)
    # Older AT lattices have no monitors, and give their BPMs as markers.
    markers = {i for i in _indices(lattice, at.Marker) if lattice[i].FamName.upper()[:3] == "BPM"}
    fitting = monitors | markers if len(markers) > len(monitors) else monitors
    chosen = _matching(lattice, "--bpms", globs, fitting)
    chosen = chosen or {index for index in fitting if _origin(lattice[index]) != "instrument"}
    if not chosen:
        raise BeamhelmError(f"{lattice.name} marks no monitor; name them with --bpms")
    return Devices.numbered("BPM", lattice, [_acting(lattice, chosen, plane) for plane in PLANES])


def choose_correctors(
    lattice: at.Lattice, globs: str | None, plane_globs: Sequence[str | None], prefix: str = "COR"
) -> Devices:
    """`globs` names those of both planes, and `plane_globs` further ones for x and for y."""
    marked = _indices(lattice, at.Corrector)
    magnets = marked | _indices(lattice, at.ThinMultipole)
    shared, planes = _matching(lattice, "--correctors", globs, magnets), []
    for plane, own_globs in zip(PLANES, plane_globs, strict=True):
        option = f"--correctors-{plane}"
        own = _matching(lattice, option, own_globs, magnets)
        if own and not _acting(lattice, own, plane):
            raise BeamhelmError(f"{lattice.name}: {option} names only kickers of the other plane")
        planes.append(_acting(lattice, shared | own or marked, plane))
    if not any(planes):
        raise BeamhelmError(
            f"{lattice.name} marks no corrector; name them with --correctors"
            + _on_offer(lattice, magnets)
        )
    return Devices.numbered(prefix, lattice, planes)


def _matching(lattice: at.Lattice, option: str, globs: str | None, fitting: set[int]) -> set[int]:
    """The elements that the globs name, in any letter case.

    A glob that matches fitting elements passes over the rest, so that `S*` means the sextupoles
    and not also a drift named SPACE.
    """
    names, chosen = [element.FamName.lower() for element in lattice], set[int]()
    for glob in filter(None, map(str.strip, (globs or "").split(","))):
        matches = {index for index, name in enumerate(names) if fnmatchcase(name, glob.lower())}
        if not matches:
            raise BeamhelmError(
                f"{lattice.name}: {option} {glob!r} matches no element{_on_offer(lattice, fitting)}"
            )
        chosen |= matches & fitting or matches
    return chosen


def _on_offer(lattice: at.Lattice, indices: set[int]) -> str:
    families = list(dict.fromkeys(lattice[index].FamName for index in sorted(indices)))
    return f" (it has {', '.join(families[:20])}{', …' * (len(families) > 20)})" if families else ""


def _indices(lattice: at.Lattice, kind: type) -> set[int]:
    return {index for index, element in enumerate(lattice) if isinstance(element, kind)}


def _acting(lattice: at.Lattice, indices: set[int], plane: str) -> set[int]:
    return {index for index in indices if _ONE_PLANE.get(_origin(lattice[index]), plane) == plane}


def _origin(element: at.Element) -> str:
    return str(getattr(element, "origin", "")).lower()
