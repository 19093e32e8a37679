"""The device table: one row per signal, in the row's own unit."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from beamhelm.core.config.guard import Condition
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.units import is_frequency, parse_unit, unit_ratio
from beamhelm.core.wiring import Actuator, Sensor, Terms, Wiring, split_element
from beamhelm.store.table import Row, Table, column_key, read_table, write_table

COLUMNS = ("name", "kind", "plane", "pv", "readback_pv", "unit", "min", "max", "max_step")
OPTIONAL = ("golden", "weight", "enabled", "calibration", "tolerance", "max_age_s", "element")
SENSOR_COLUMNS = ("target", "resolution")
AUXILIARY_COLUMNS = (
    "enable_pv",
    "enable_value",
    "status_pv",
    "status_value",
    "heartbeat_pv",
    "offset_pv",
)
MAX_KICK_RAD = 0.05
"""No corrector is this strong, so a calibration that says so is in the wrong unit."""

_UNITS = {
    "bpm": ("m", "m, mm, um or nm"),
    "corrector": ("rad", "rad, mrad or urad"),
    "rf": ("Hz", "Hz, kHz or MHz"),
}
_PV = re.compile(r"[!-~]{1,200}")
_PLANES = {"x": "x", "h": "x", "horizontal": "x", "y": "y", "v": "y", "vertical": "y"}


def read_devices(path: Path) -> Wiring:
    """BPMs, correctors and the RF frequency, converted to metres, radians and hertz."""
    table = _read(path, ("name", "kind", "plane", "pv", "unit"))
    kinds = [(row, _kind(row, tuple(_UNITS))) for row in table.rows]
    sensors = tuple(_bpm(row) for row, kind in kinds if kind == "bpm")
    actuators = tuple(
        _actuator(row, _scale(row, kind), "x" if kind == "rf" else _plane(row))
        for row, kind in kinds
        if kind != "bpm"
    )
    if not sensors or not actuators:
        raise BeamhelmError(f"{path}: no row is of kind {'corrector' if sensors else 'bpm'}")
    if blind := {one.plane for one in actuators} - {one.plane for one in sensors}:
        raise BeamhelmError(f"{path}: plane {blind.pop()} has correctors but no BPM")
    return Wiring(sensors, actuators, terms=Terms("BPM", "corrector"))


def read_signals(path: Path) -> Wiring:
    """Sensors with their targets, and actuators, in any units, which are not converted."""
    table = _read(path, ("name", "kind", "pv"), SENSOR_COLUMNS)
    kinds = [(row, _kind(row, ("sensor", "actuator"))) for row in table.rows]
    sensors = tuple(
        replace(
            _sensor(row, 1.0, row.text("plane").casefold(), row.required_number("target")),
            resolution=_positive(row, "resolution"),
        )
        for row, kind in kinds
        if kind == "sensor"
    )
    actuators = tuple(
        _actuator(row, 1.0, row.text("plane").casefold())
        for row, kind in kinds
        if kind == "actuator"
    )
    if not sensors or not actuators:
        raise BeamhelmError(f"{path}: no row is of kind {'actuator' if sensors else 'sensor'}")
    return Wiring(sensors, actuators)


def read_fast_correctors(path: Path) -> tuple[Actuator, ...]:
    """A fast feedback's correctors. They are only read, so they need no `max_step`."""
    table = _read(path, ("name", "plane", "pv", "unit", "min", "max"))
    correctors = tuple(
        _actuator(row, _scale(row, "corrector"), _plane(row), stepped=False)
        for row in table.rows
        if row.flag("enabled", True)
    )
    if not correctors:
        raise BeamhelmError(f"{path}: there are no rows")
    return correctors


def read_knobs(path: Path) -> tuple[Actuator, ...]:
    """Setpoints in any unit, which is not converted."""
    table = _read(path, ("name", "pv", "min", "max", "max_step"))
    if not table.rows:
        raise BeamhelmError(f"{path}: there are no rows")
    for row in table.rows:
        if row.text("kind"):
            _kind(row, ("knob",))
    return tuple(_actuator(row, 1.0, "") for row in table.rows)


def _read(path: Path, required: Sequence[str], more: Sequence[str] = ()) -> Table:
    table = read_table(path, required)
    absent = {column_key(c): c for c in (*COLUMNS, *OPTIONAL, *more) if table.place(c) is None}
    absent_auxiliary = {column_key(c): c for c in AUXILIARY_COLUMNS if table.place(c) is None}
    for heading in table.headings:
        # Sites add columns of their own, but a misspelt `enabled` must not pass for one.
        key = column_key(heading)
        meant = get_close_matches(key, absent, 1, 0.8) or [k for k in absent if key.startswith(k)]
        # A site's own `status` or `offset` column differs from these by more than a typing error.
        meant = get_close_matches(key, absent_auxiliary, 1, 0.87) or meant
        if meant and key not in map(column_key, (*COLUMNS, *AUXILIARY_COLUMNS)):
            column = (absent | absent_auxiliary)[meant[0]]
            raise BeamhelmError(f"{path}: unknown column {heading!r:.60}; is it {column}?")
    _check_identities(table)
    return table


def _check_identities(table: Table) -> None:
    names: dict[str, int] = {}
    pvs: dict[tuple[str, int], int] = {}
    for row in table.rows:
        name = row.text("name")
        if not 0 < len(name) <= 100 or not name.isprintable():
            raise row.error(f"{name!r:.60} is not a device name" if name else "name is missing")
        if (first := names.setdefault(name.casefold(), row.line)) != row.line:
            raise row.error(f"the name {name} is already used in row {first}")
        for pv in (row.text("pv"), *filter(None, [row.text("readback_pv")])):
            if not _PV.fullmatch(pv):
                raise row.error(f"{pv!r:.60} is not a PV name" if pv else "pv is missing")
            channel, index = split_element(pv.removeprefix("pva://"))
            key = (channel.removesuffix(".VAL"), index or 0)
            if (first := pvs.setdefault(key, row.line)) != row.line:
                raise row.error(f"the PV {pv} is already used in row {first}")


def _kind(row: Row, kinds: Sequence[str]) -> str:
    if (kind := row.text("kind").casefold()) not in kinds:
        raise row.error(f"kind is {row.text('kind')!r:.40}, not {' or '.join(kinds)}")
    return kind


def _plane(row: Row) -> str:
    if (plane := _PLANES.get(row.text("plane").casefold())) is None:
        raise row.error(f"plane is {row.text('plane')!r:.40}, not x or y")
    return plane


def _scale(row: Row, kind: str) -> float:
    """Metres, radians or hertz in one of the row's units."""
    si, spelt = _UNITS[kind]
    text, calibration = row.text("unit"), _positive(row, "calibration")
    if (unit := parse_unit(text)) and unit.si == si:
        if calibration is not None:
            raise row.error(f"a {kind} in {text} takes no calibration")
        return unit.scale
    if kind == "rf" or is_frequency(text) or not text:
        raise row.error(f"unit is {text!r:.40}; for kind {kind} use {spelt}")
    if calibration is None:
        raise row.error(
            f"calibration is missing, and unit is {text!r:.40}; "
            f"give it in {si}/{text:.40}, or use {spelt}"
        )
    if kind == "corrector":
        reach = calibration * max(abs(row.required_number(limit)) for limit in ("min", "max"))
        if reach > MAX_KICK_RAD:
            raise row.error(f"the limits reach {reach:g} rad; is calibration in rad/{text}?")
    return calibration


def _positive(row: Row, column: str, scale: float = 1.0) -> float | None:
    value = row.number(column)
    if value is not None and value <= 0:
        raise row.error(f"{column} must be above zero")
    return None if value is None else value * scale


def _bpm(row: Row) -> Sensor:
    return _sensor(row, _scale(row, "bpm"), _plane(row), row.number("golden"))


def _sensor(row: Row, scale: float, plane: str, golden: float | None) -> Sensor:
    weight = row.number("weight")
    if weight is not None and not 0 <= weight <= 1e6:
        raise row.error("weight must be from 0 to 1e6")
    return Sensor(
        *(row.text("name"), row.text("pv"), row.text("unit"), scale, plane),
        element=row.text("element"),
        max_age_s=_positive(row, "max_age_s"),
        golden=None if golden is None else golden * scale,
        weight=1.0 if weight is None else weight,
        enabled=row.flag("enabled", True),
        switches=_switches(row),
        heartbeat_pv=_helper_pv(row, "heartbeat_pv"),
    )


def _helper_pv(row: Row, column: str) -> str:
    """The PV in one of the optional columns. Several rows may name the same one."""
    if (pv := row.text(column)) and not _PV.fullmatch(pv):
        raise row.error(f"{column} {pv!r:.60} is not a PV name")
    return pv


def _switches(row: Row) -> tuple[Condition, ...]:
    switches = []
    for name, default in (("enable", "1"), ("status", "")):
        pv, text = _helper_pv(row, f"{name}_pv"), row.text(f"{name}_value") or default
        if not pv:
            continue
        if not (values := [value.strip() for value in text.split("|") if value.strip()]):
            raise row.error(f"{name}_value is missing; give what {pv} reads when all is well")
        equals = tuple(float(v) if re.fullmatch(r"[+-]?\d+(\.\d*)?", v) else v for v in values)
        switches.append(Condition(pv=pv, equals=equals))
    return tuple(switches)


def _actuator(row: Row, scale: float, plane: str, stepped: bool = True) -> Actuator:
    low, high = row.required_number("min"), row.required_number("max")
    max_step = row.required_number("max_step") if stepped else high - low
    if low >= high:
        raise row.error(f"min ({low:g}) must be below max ({high:g})")
    _positive(row, "max_step")
    return Actuator(
        *(row.text("name"), row.text("pv"), row.text("unit"), scale, plane),
        element=row.text("element"),
        low=low * scale,
        high=high * scale,
        max_step=max_step * scale,
        readback_pv=row.text("readback_pv"),
        tolerance=_positive(row, "tolerance", scale),
        enabled=row.flag("enabled", True),
        switches=_switches(row),
        offset_pv=_helper_pv(row, "offset_pv"),
    )


def write_devices(path: Path, wiring: Wiring) -> None:
    """A new table, with the optional columns that some row needs."""
    rows = [*map(_sensor_cells, wiring.sensors), *map(_actuator_cells, wiring.actuators)]
    needed = (
        c for c in (*OPTIONAL, *AUXILIARY_COLUMNS) if any(row.get(c) is not None for row in rows)
    )
    header = [*COLUMNS, *needed]
    write_table(path, header, ([row.get(column) for column in header] for row in rows))


def _cells(device: Sensor | Actuator) -> dict[str, object]:
    switches: dict[str, object] = {}
    for name, switch in zip(("enable", "status"), device.switches, strict=False):
        values = (value if isinstance(value, str) else f"{value:.15g}" for value in switch.allowed)
        switches |= {f"{name}_pv": switch.pv, f"{name}_value": "|".join(values)}
    return switches | {
        **{column: getattr(device, column) for column in ("name", "plane", "pv", "unit")},
        "element": device.element or None,
        "enabled": None if device.enabled else "false",
    }


def _sensor_cells(bpm: Sensor) -> dict[str, object]:
    return _cells(bpm) | {
        "heartbeat_pv": bpm.heartbeat_pv or None,
        "kind": "bpm",
        "golden": None if bpm.golden is None else bpm.golden / bpm.scale,
        "weight": None if bpm.weight == 1 else bpm.weight,
        "max_age_s": bpm.max_age_s,
        "calibration": None if unit_ratio(bpm.unit, "m") else bpm.scale,
    }


def _actuator_cells(one: Actuator) -> dict[str, object]:
    kind = "knob" if not one.plane else "rf" if is_frequency(one.unit) else "corrector"
    calibrated = kind == "corrector" and not unit_ratio(one.unit, "rad")
    return _cells(one) | {
        "offset_pv": one.offset_pv or None,
        "kind": kind,
        "readback_pv": one.readback_pv,
        "min": one.low / one.scale,
        "max": one.high / one.scale,
        "max_step": one.max_step / one.scale,
        "tolerance": one.tolerance and one.tolerance / one.scale,
        "calibration": one.scale if calibrated else None,
    }
