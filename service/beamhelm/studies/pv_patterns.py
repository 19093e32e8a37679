"""Gives a new device table the site's own PV names, from a pattern for each type of signal."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from string import Formatter

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.units import parse_unit
from beamhelm.core.wiring import Actuator, Sensor
from beamhelm.loops.orbit.config import RingConfig
from beamhelm.physics.ring.devices import Devices
from beamhelm.physics.ring.lattice import Ring
from beamhelm.studies.site import Site, simulated_site

Fields = dict[str, int | str]


@dataclass(frozen=True)
class PvPatterns:
    """Each attribute is the option of `init` with the same name."""

    bpm_pv: str | None
    corrector_pv: str | None
    readback_pv: str | None
    rf_pv: str | None
    current_pv: str | None
    bpm_unit: str
    corrector_unit: str
    calibration: float | None
    cells: int | None

    def site(self, source: RingConfig) -> Site:
        if not (self.bpm_pv and self.corrector_pv):
            raise BeamhelmError("give both --bpm-pv and --corrector-pv")
        site = simulated_site(source)
        ring, wiring = site.ring, site.wiring
        bpms = zip(wiring.sensors, _fields(ring, ring.bpms, self.cells), strict=True)
        magnets = zip(wiring.actuators, _fields(ring, ring.correctors, self.cells), strict=True)
        wiring = replace(
            wiring,
            sensors=tuple(self._bpm(*pair) for pair in bpms),
            actuators=tuple(self._corrector(*pair) for pair in magnets),
        )
        rf = replace(site.rf, pv=self.rf_pv, readback_pv="") if site.rf and self.rf_pv else site.rf
        return replace(site, wiring=wiring, rf=rf, current_pv=self.current_pv or "", real=True)

    def _bpm(self, bpm: Sensor, fields: Fields) -> Sensor:
        unit = parse_unit(self.bpm_unit)
        if unit is None or unit.si != "m":
            raise BeamhelmError(f"--bpm-unit is {self.bpm_unit!r}, not m, mm, um or nm")
        pv = fill("--bpm-pv", self.bpm_pv or "", fields)
        return replace(bpm, pv=pv, unit=self.bpm_unit, scale=unit.scale)

    def _corrector(self, corrector: Actuator, fields: Fields) -> Actuator:
        unit = parse_unit(self.corrector_unit)
        scale = unit.scale if unit and unit.si == "rad" else None
        if (scale is None) == (self.calibration is None) or not (
            self.calibration or scale or 0
        ) > 0:
            raise BeamhelmError(
                "give a --corrector-unit of rad, mrad or urad, or a --calibration above zero"
            )
        return replace(
            corrector,
            pv=fill("--corrector-pv", self.corrector_pv or "", fields),
            readback_pv=fill("--readback-pv", self.readback_pv or "", fields),
            unit=self.corrector_unit,
            scale=scale or self.calibration or 1.0,
        )


def fill(option: str, pattern: str, fields: Fields) -> str:
    """`str.format`, with plain fields and widths only."""
    try:
        for _, field, width, conversion in Formatter().parse(pattern):
            plain = field in fields and not conversion and re.fullmatch(r"(0?\dd?)?", width or "")
            if field is not None and not plain:
                raise ValueError(f"{{{field}{':' * bool(width)}{width}}} is not known")
        return pattern.format_map(fields)
    except ValueError as error:
        raise BeamhelmError(
            f"{option} {pattern!r:.200}: {error}. The fields are {', '.join(fields)} (cell and "
            "index need --cells), with a width as in {number:03}; write a brace as two"
        ) from error


def _fields(ring: Ring, devices: Devices, cells: int | None) -> list[Fields]:
    lattice, counts, found = ring.lattice, Counter[object](), []
    s_m = lattice.get_s_pos(range(len(lattice)))[devices.places.indices]
    for label, plane, place_m in zip(devices.elements, devices.planes, s_m, strict=True):
        element, _, occurrence = label.partition("#")
        letter = {"x": "h", "y": "v"}[plane]
        counts[plane] += 1
        fields: Fields = {
            "element": element,
            "occurrence": int(occurrence or 1),
            "number": counts[plane],
            "row": counts[plane] - 1,
            "plane": plane,
            "PLANE": plane.upper(),
            "hv": letter,
            "HV": letter.upper(),
        }
        if cells:
            # A device on the boundary belongs to the cell that begins there, despite rounding.
            cell = min(int(cells * place_m / lattice.circumference + 1e-6) + 1, cells)
            counts[plane, cell] += 1
            fields |= {"cell": cell, "index": counts[plane, cell]}
        found.append(fields)
    return found
