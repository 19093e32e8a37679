"""A device table from the CSV files that describe one mode of a ring to pytac."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import at
import numpy as np

from beamhelm.core.config.guard import Condition
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.spelling import meant
from beamhelm.core.wiring import Actuator, Sensor, Signal, Wiring
from beamhelm.loops.orbit.config import RingConfig
from beamhelm.physics.ring.devices import element_labels
from beamhelm.physics.ring.files import read_lattice
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.store.table import Row, read_table
from beamhelm.studies.site import LIMIT_RAD, MAX_STEP_RAD, Site, rf_row

_STEERERS = {"x": "hstr", "y": "vstr"}
_FIELDS = {"x_kick", "y_kick", "enabled", "beam_current"}
"""Those that are read, and are long enough for a misspelling to be recognised."""
# pytac's conversions give a field for these families, which it divides by the beam's rigidity.
_BY_RIGIDITY = {"hstr", "vstr", "quadrupole", "sextupole", "multipole", "bend"}
_LENGTH_UNITS = {1.0: "m", 1e-3: "mm", 1e-6: "um", 1e-9: "nm"}
_SAME_PLACE_M = 5e-3
_LEAST_ENERGY_MEV = 20
"""A smaller number is an energy in GeV."""


def pytac_site(folder: Path, source: RingConfig) -> Site:
    """The BPMs, the families HSTR and VSTR, the RF frequency and the beam current."""
    if source.lattice is None:
        raise BeamhelmError("--pytac needs a --lattice too, since pytac's files hold no strengths")
    if source.bpms or source.correctors or source.correctors_x or source.correctors_y:
        raise BeamhelmError("--pytac chooses the BPMs and correctors, so do not name them too")
    files = _Files(folder, read_lattice(source.lattice, source.use, source.strengths)[0])
    bpms = [files.bpm(row, plane) for plane in "xy" for row in files.devices[plane]]
    correctors = [files.corrector(row, plane) for plane in "xy" for row in files.steerers(plane)]
    if not bpms or not correctors:
        raise BeamhelmError(f"{folder}: it has no BPM, or no corrector of the family HSTR or VSTR")
    names = {f"correctors_{p}": _families([c for c in correctors if c.plane == p]) for p in "xy"}
    source = source.model_copy(update={"bpms": _families([*bpms]), **names})
    wiring = Wiring(tuple(bpms), tuple(correctors))
    ring = load_ring(**dict(source)).of_table(wiring)
    rf = rf_row(ring)
    for row in files.devices["f"][:1]:
        rf = rf and replace(rf, pv=row.text("set_pv"), readback_pv=row.text("get_pv"))
    current = next((row.text("get_pv") for row in files.devices["beam_current"]), "")
    return Site(source, ring, wiring, rf, current, real=True)


def _families(devices: list[Signal]) -> str:
    return ",".join(dict.fromkeys(one.element.partition("#")[0] for one in devices))


def _element_id(row: Row) -> int:
    return _id(row, "el_id")


def _id(row: Row, column: str) -> int:
    if not (number := row.required_number(column)).is_integer():
        raise row.error(f"{column} is {number:g}, which is not a whole number")
    return int(number)


def _field(row: Row) -> str:
    return row.text("field").casefold()


def _check_spelling(row: Row, column: str, names: set[str]) -> None:
    if name := meant(row.text(column).casefold(), names):
        raise row.error(
            f"the {column} {row.text(column)} would be passed over; if it is not meant to be "
            f"{name}, give it a name that is less alike"
        )


class _Files:
    def __init__(self, folder: Path, lattice: at.Lattice) -> None:
        self._folder, self._lattice, self._labels = folder, lattice, element_labels(lattice)
        devices = self._rows("epics_devices", "el_id", "name", "field", "get_pv", "set_pv")
        self.devices = defaultdict[str, list[Row]](list)
        """By pytac's field, in ring order."""
        for row in sorted(devices, key=_element_id):
            _check_spelling(row, "field", _FIELDS)
            self.devices[_field(row)].append(row)
        elements = self._rows("elements", "type", "length")
        self._families = defaultdict[int, set[str]](set)
        for number, row in enumerate(elements, 1):
            self._families[number].add(row.text("type").casefold())
        self._members = self._rows("families", "el_id", "family")
        for row in self._members:
            self._families[_element_id(row)].add(row.text("family").casefold())
        self._ends_m = np.cumsum([0.0, *(row.required_number("length") for row in elements)])
        self._lattice_ends_m = lattice.get_s_pos(at.All)
        conversions = self._rows("unitconv", "el_id", "field", "uc_type", "uc_id", "eng_units")
        self._conversions = {(_element_id(row), _field(row)): row for row in conversions}
        self._slopes = self._read_slopes()
        self._rigidity = self._read_energy_ev() / at.clight

    def _rows(self, name: str, *columns: str) -> list[Row]:
        return read_table(self._folder / f"{name}.csv", columns).rows

    def _read_energy_ev(self) -> float:
        """The lattice's own will not do: a deck that gives none is taken to be at 1 GeV."""
        rows = [r for r in self._rows("simple_devices", "field", "value") if _field(r) == "energy"]
        if not rows:
            raise BeamhelmError(f"{self._folder / 'simple_devices.csv'}: no row's field is energy")
        if (energy := rows[0].required_number("value")) < _LEAST_ENERGY_MEV:
            raise rows[0].error(f"the energy is {energy:g}; give it in MeV")
        # pytac has given the energy in eV, and later in MeV.
        return energy * (1e6 if energy < 1e6 else 1)

    def _read_slopes(self) -> dict[tuple[str, int], float]:
        """Each conversion's physics units for one engineering unit, by its type and number."""
        slopes, curves = {}, defaultdict(list)
        if (self._folder / "uc_poly_data.csv").exists():
            for row in self._rows("uc_poly_data", "uc_id", "coeff", "val"):
                if row.required_number("coeff") == 1:
                    slopes["poly", _id(row, "uc_id")] = row.required_number("val")
        if (self._folder / "uc_pchip_data.csv").exists():
            for row in self._rows("uc_pchip_data", "uc_id", "eng", "phy"):
                curves[_id(row, "uc_id")].append([*map(row.required_number, ("eng", "phy"))])
        for number, points in curves.items():
            (least, first), (most, last) = min(points), max(points)
            slopes["pchip", number] = (last - first) / (most - least) if most > least else 0.0
        return slopes

    def steerers(self, plane: str) -> list[Row]:
        kicks = self.devices[f"{plane}_kick"]
        others = {i for i in map(_element_id, kicks) if _STEERERS[plane] not in self._families[i]}
        for row in self._members:
            if _element_id(row) in others:
                _check_spelling(row, "family", set(_STEERERS.values()))
        return [row for row in kicks if _element_id(row) not in others]

    def bpm(self, row: Row, plane: str) -> Sensor:
        scale = self._conversion(row)[1]
        if scale not in _LENGTH_UNITS:
            raise row.error(f"one unit of {row.text('name')} is {scale:g} m, not 1 m, mm, um or nm")
        name, element = f"{row.text('name')}:{plane.upper()}", self._element(row)
        flags = (one for one in self.devices["enabled"] if _element_id(one) == _element_id(row))
        return Sensor(
            *(name, row.text("get_pv"), _LENGTH_UNITS[scale], scale, plane),
            element=element,
            switches=tuple(Condition(pv=flag.text("get_pv"), equals=1) for flag in flags),
        )

    def corrector(self, row: Row, plane: str) -> Actuator:
        conversion, scale = self._conversion(row)
        converted = conversion.text("uc_type").casefold() != "null"
        if converted and self._families[_element_id(row)] & _BY_RIGIDITY:
            scale /= self._rigidity
        low, high = (conversion.number(column) for column in ("lower_lim", "upper_lim"))
        low_rad = -LIMIT_RAD if low is None else low * scale
        high_rad = LIMIT_RAD if high is None else high * scale
        return Actuator(
            *(row.text("name"), row.text("set_pv"), conversion.text("eng_units"), scale, plane),
            element=self._element(row),
            low=low_rad,
            high=high_rad,
            max_step=scale * float(f"{min(MAX_STEP_RAD, (high_rad - low_rad) / 20) / scale:.2g}"),
            readback_pv=row.text("get_pv") if row.text("get_pv") != row.text("set_pv") else "",
        )

    def _conversion(self, device: Row) -> tuple[Row, float]:
        row = self._conversions.get((_element_id(device), _field(device)))
        if row is None:
            raise device.error(f"unitconv.csv has no row for {device.text('name')}")
        kind, number = row.text("uc_type").casefold(), _id(row, "uc_id")
        slope = 1.0 if kind == "null" else self._slopes.get((kind, number), 0.0)
        if slope <= 0:
            raise row.error(f"the {kind} conversion {number} is missing, or does not rise")
        return row, slope

    def _element(self, device: Row) -> str:
        """The lattice's element at the same place. The two may divide their drifts differently."""
        number, ends_m = _element_id(device), self._lattice_ends_m
        if not 0 < number < len(self._ends_m):
            raise device.error(f"elements.csv has no element {number}")
        start_m, end_m = self._ends_m[number - 1 : number + 1]
        misses_m = np.maximum(np.abs(ends_m[:-1] - start_m), np.abs(ends_m[1:] - end_m))
        there = np.flatnonzero(misses_m < _SAME_PLACE_M).tolist()
        if not there:
            raise device.error(
                f"{self._lattice.name} has no element from {start_m:.3f} to {end_m:.3f} m for "
                f"{device.text('name')}; give the lattice of the same mode"
            )
        # Thin elements share a place, so go by name, and failing that by type.
        kind = at.Corrector if _field(device).endswith("kick") else at.Monitor
        named = [i for i in there if self._lattice[i].FamName.casefold() in self._families[number]]
        typed = [i for i in there if isinstance(self._lattice[i], kind)]
        return self._labels[(named or typed or there)[0]]
