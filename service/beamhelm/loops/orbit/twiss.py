"""A ring's lattice functions, from the table that `init` writes, and the orbits that follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.core.errors import BeamhelmError, RefusedError
from beamhelm.core.wiring import Signal
from beamhelm.store.table import read_table, write_table

PLANES = ("x", "y")
_END = "end of ring"
_NUMBERS = (
    *("s_m", "drift_m", "beta_x_m", "beta_y_m", "alpha_x", "alpha_y", "phase_x_rad", "phase_y_rad"),
    *("dispersion_m", "dispersion_slope"),
)


class Point(NamedTuple):
    """The lattice functions of one plane, at one place or at several."""

    beta_m: Floats
    alpha: Floats
    phase: Floats
    dispersion_m: Floats
    dispersion_slope: Floats


@dataclass(frozen=True)
class Twiss:
    """One row for the middle of each element, without coupling. Columns are x and y."""

    elements: Sequence[str]
    magnets: Mask
    drifts_m: Floats
    """The element's length if it has no field, and otherwise zero."""
    s_m: Floats
    beta_m: Floats
    alpha: Floats
    phase: Floats
    dispersion: Floats
    """The horizontal dispersion in m, and its slope."""
    circumference_m: float
    turn_phase: Floats
    compaction: float

    def write(self, path: Path) -> None:
        parts = (self.s_m, self.drifts_m, self.beta_m, self.alpha, self.phase, self.dispersion)
        numbers = np.column_stack(parts).round(7).tolist()
        rows = [
            [element, str(magnet).lower(), *row, None]
            for element, magnet, row in zip(self.elements, self.magnets, numbers, strict=True)
        ]
        phases = self.turn_phase.tolist()
        end = [_END, None, self.circumference_m, *[None] * 5, *phases, None, None, self.compaction]
        write_table(path, ["element", "magnet", *_NUMBERS, "momentum_compaction"], [*rows, end])

    @classmethod
    def read(cls, path: Path) -> Self:
        table = read_table(path, ("element", "magnet", *_NUMBERS, "momentum_compaction"))
        rows = [row for row in table.rows if row.text("element").casefold() != _END]
        ends = [row for row in table.rows if row.text("element").casefold() == _END]
        if len(ends) != 1 or not rows:
            raise BeamhelmError(f"{path}: it needs a row for each element, and one {_END!r}")
        places = [table.place(column) or 0 for column in _NUMBERS]
        numbers = np.array([row.numbers_at(places) for row in rows])
        s_m, drifts_m, beta_m, alpha, phase, dispersion = np.split(numbers, [1, 2, 4, 6, 8], axis=1)
        if (beta_m <= 0).any():
            raise rows[int(beta_m.min(axis=1).argmin())].error("beta must be above zero")
        whole = ("s_m", "momentum_compaction", "phase_x_rad", "phase_y_rad")
        length_m, compaction, *phases = map(ends[0].required_number, whole)
        if not all((length_m, compaction, *phases)):
            raise ends[0].error(f"none of {', '.join(whole)} may be zero")
        if (outside := (s_m < 0) | (s_m > length_m + 1e-6)).any():
            raise rows[int(outside.argmax())].error(f"s_m must be from 0 to {length_m:g}")
        return cls(
            [row.text("element") for row in rows],
            np.array([row.flag("magnet", False) for row in rows]),
            *(drifts_m[:, 0], s_m[:, 0], beta_m, alpha, phase, dispersion),
            circumference_m=length_m,
            turn_phase=np.array(phases),
            compaction=compaction,
        )

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {label.casefold().removesuffix("#1"): at for at, label in enumerate(self.elements)}

    def rows_of(self, devices: Sequence[Signal]) -> Ints:
        """The table's rows for these devices, found by their `element`."""
        keys = [one.element.casefold().removesuffix("#1") for one in devices]
        for device, key in zip(devices, keys, strict=True):
            if key not in self._rows:
                raise RefusedError(
                    f"the optics table has no element {device.element!r} for {device.name}; "
                    "fill in the device table's `element` column"
                )
        return np.array([self._rows[key] for key in keys], int)

    def at(self, rows: Ints | slice, plane: int, further_m: float = 0.0) -> Point:
        """The lattice functions at these rows, or this much further along a drift."""
        beta, alpha = self.beta_m[rows, plane], self.alpha[rows, plane]
        dispersion, slope = self.dispersion[rows].T * (plane == 0)
        gamma = (1 + alpha**2) / beta
        return Point(
            beta - 2 * alpha * further_m + gamma * further_m**2,
            alpha - gamma * further_m,
            self.phase[rows, plane] + np.arctan2(further_m, beta - alpha * further_m),
            dispersion + slope * further_m,
            slope,
        )

    def find(self, place: str, plane: int) -> Point:
        """`place` is an element, or a distance in metres that lies in a drift."""
        key = place.casefold()
        if f"{key}#2" in self._rows:
            raise RefusedError(f"there are several {place}; give its number, as in {place}#2")
        if (row := self._rows.get(key.removesuffix("#1"))) is not None:
            return self.at(np.array([row]), plane)
        try:
            beyond_m = float(place) - self.s_m
        except ValueError:
            raise RefusedError(f"the optics table has no element {place!r}") from None
        if not len(rows := np.flatnonzero(np.abs(beyond_m) <= self.drifts_m / 2 + 1e-6)):
            raise RefusedError(f"s = {place} m is in no drift; name a magnet to take its middle")
        return self.at(rows[:1], plane, beyond_m[rows[0]])

    def advance(self, start: Floats, end: Floats, plane: int) -> Floats:
        """The phase advance from one phase forwards to the other, within one turn."""
        return np.asarray((end - start) % self.turn_phase[plane])

    def response(self, seen: Point, kicked: Point, plane: int) -> Floats:
        """The closed orbit's position and angle at a fixed RF frequency: [2, seen, kicked]."""
        half_turn = self.turn_phase[plane] / 2
        beta, alpha, phase, *dispersion = (one[:, None] for one in seen)
        wave = self.advance(kicked.phase, phase, plane) - half_turn
        size = np.sqrt(kicked.beta_m / beta) / (2 * np.sin(half_turn))
        betatron = size * np.array([beta * np.cos(wave), -np.sin(wave) - alpha * np.cos(wave)])
        momentum = -kicked.dispersion_m / (self.compaction * self.circumference_m)
        return np.asarray(betatron + np.array(dispersion) * momentum)
