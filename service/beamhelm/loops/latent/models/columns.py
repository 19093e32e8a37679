"""The order of the numbers that a model gives for each place."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.core.beam import Beamline, E, X, Y, Z
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.models.signature import WAVES

CENTROID, SIZE = 0, 6
_SCALARS = 12


class Columns:
    """Six centroids, six log sizes, the beamline's scalars, and the (z,E) signature.

    Scalars that cannot be negative are held as logarithms too, so that errors are relative.
    """

    def __init__(self, beamline: Beamline) -> None:
        self.beamline = beamline
        self.places = len(beamline.places)
        self.scalars = slice(_SCALARS, _SCALARS + len(beamline.scalars))
        self.signature = slice(self.scalars.stop, self.scalars.stop + len(WAVES))
        self.width = self.signature.stop

    @cached_property
    def quantities(self) -> dict[str, tuple[int, str]]:
        """What is published for each place: name to column and unit."""
        named = {"x": (X, "m"), "y": (Y, "m"), "energy": (E, "eV")}
        named |= {"size_x": (SIZE + X, "m"), "size_y": (SIZE + Y, "m")}
        for column, (name, unit) in enumerate(self.beamline.scalars.items(), _SCALARS):
            named["bunch_spacing" if name == "spacing" else name] = (column, unit)
        return named

    @cached_property
    def logged(self) -> Mask:
        """Which columns are held as logarithms."""
        logged = np.zeros(self.width, bool)
        logged[SIZE:_SCALARS] = True
        logged[self.scalars] = [name != "spacing" for name in self.beamline.scalars]
        return logged

    @cached_property
    def transverse(self) -> Mask:
        """Which columns are transverse, and so not shown by (z,E)."""
        transverse = np.zeros(self.width, bool)
        transverse[CENTROID : CENTROID + Z] = transverse[SIZE : SIZE + Z] = True
        transverse[self.scalars] = ["emittance" in name for name in self.beamline.scalars]
        return transverse

    def at(self, place: int, columns: Ints | list[int]) -> Ints:
        """Where a place's columns stand among those of all places."""
        return place * self.width + np.asarray(columns, np.int64)

    @cached_property
    def published(self) -> dict[str, int]:
        """The row of each quantity at each place, by keys such as `IP:bunch_length`."""
        return {
            f"{place}:{name}": index * self.width + column
            for index, place in enumerate(self.beamline.place_names)
            for name, (column, _) in self.quantities.items()
        }

    @cached_property
    def published_rows(self) -> Ints:
        return self.rows_of(list(self.published))

    @cached_property
    def extents(self) -> Mask:
        """Which published rows are an extent in z or in energy, which is what a frame shows."""
        return np.array([key.endswith(("_length", "spacing", "_spread")) for key in self.published])

    @cached_property
    def currents(self) -> Mask:
        """Which published rows are proportional to the charge."""
        return np.array([key.endswith((":charge", ":peak_current")) for key in self.published])

    @cached_property
    def peaks(self) -> Mask:
        """Which published rows are peak currents."""
        return np.array([key.endswith(":peak_current") for key in self.published])

    def rows_of(self, keys: Sequence[str]) -> Ints:
        for key in keys:
            if key not in self.published:
                raise BeamhelmError(
                    f"there is no quantity {key!r}; write one of the places "
                    f"{', '.join(self.beamline.place_names)}, a colon, and one of "
                    + ", ".join(self.quantities)
                )
        return np.array([self.published[key] for key in keys], np.int64)

    def code(self, centroid: Floats, size: Floats, scalars: Floats, signature: Floats) -> Floats:
        """[..., place, column]"""
        numbers = np.concatenate([centroid, size, scalars, signature], axis=-1)
        numbers[..., self.logged] = np.log(numbers[..., self.logged])
        return numbers

    def decode(self, numbers: Floats) -> tuple[Floats, Floats, Floats]:
        """The centroids, sizes and scalars in [..., place, column]."""
        plain = np.exp(numbers, where=self.logged, out=numbers.copy())
        return plain[..., CENTROID:SIZE], plain[..., SIZE:_SCALARS], plain[..., self.scalars]
