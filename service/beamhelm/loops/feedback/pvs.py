"""The waveform PVs of a loop with a matrix. Each is in the device table's order."""

import math
from collections.abc import Sequence
from functools import partial

from beamhelm.core.commands import Adjust
from beamhelm.core.errors import RefusedError
from beamhelm.core.pv import Pv, Sample, Severity, name_part
from beamhelm.core.status import Device, Layout, LoopStatus

ScaledIndices = Sequence[tuple[int, float]]
"""For each element of a waveform: its place in a status's list, and what to multiply that by."""


def feedback_pvs(layout: Layout) -> list[Pv]:
    sensors, actuators = (
        [(at, 1 / device.scale) for at, device in enumerate(devices)]
        for devices in (layout.sensors, layout.actuators)
    )
    own = "each in its own unit"
    planes = sorted({actuator.plane for actuator in layout.actuators})
    return [
        *waveform("Readings-Mon", f"The readings, {own}.", "sensors", sensors, "Readings"),
        *waveform("Targets-Mon", "Their targets.", "target", sensors, "Readings"),
        *waveform("Setpoints-Mon", f"The setpoints, {own}.", "setpoints", actuators, "Setpoints"),
        *mask_pvs("Sensor", "", "sensor", layout.sensors),
        *mask_pvs("Actuator", "", "actuator", layout.actuators),
        *(pv for plane in planes for pv in mode_pvs(layout, plane)),
    ]


def waveform(
    suffix: str, description: str, field: str, factors: ScaledIndices, plot: str, unit: str = ""
) -> list[Pv]:
    """Part of one of a status's lists. There is no PV if that part is empty."""
    read = partial(_values, field, factors)
    pv = Pv(suffix, "double", description, read, unit, 3, len(factors), plot=plot)
    return [pv] if factors else []


def _values(field: str, factors: ScaledIndices, status: LoopStatus) -> Sample | None:
    if not (listed := getattr(status, field)):
        return None
    values = [math.nan if listed[at] is None else listed[at] * factor for at, factor in factors]
    severity = Severity.INVALID if all(map(math.isnan, values)) else Severity.NONE
    return Sample(values, severity, status.stamp_s if field == "sensors" else None)


def mask_pvs(stem: str, plane: str, noun: str, devices: Sequence[Device]) -> list[Pv]:
    names = [device.name for device in devices]
    used = Pv(
        f"{stem}Used{plane.upper()}-Mon",
        "double",
        f"1 for each {noun} in use; 0 if it is left out, for whatever reason.",
        lambda status: Sample([float(name not in status.excluded) for name in names]),
        length=len(names),
        plot=f"Each {noun} in use",
    )
    enabled = Pv(
        f"{stem}Enable{plane.upper()}-SP",
        "double",
        f"0 for each {noun} that is masked, else 1. Put the whole waveform to change that.",
        lambda status: Sample(_enabled(names, status)),
        length=len(names),
        command=partial(_masking, names),
    )
    return [used, enabled] if names else []


def _enabled(names: Sequence[str], status: LoopStatus) -> list[float]:
    return [float(status.excluded.get(name) != "operator") for name in names]


def _masking(names: Sequence[str], put: list[float | str], status: LoopStatus) -> Adjust | None:
    if len(put) != len(names) or not set(put) <= {0, 1}:
        raise RefusedError(f"put {len(names)} numbers, each 0 or 1")
    states = zip(names, put, _enabled(names, status), strict=True)
    changed = {name: bool(wanted) for name, wanted, now in states if wanted != now}
    return Adjust(enabled=changed) if changed else None


def mode_pvs(layout: Layout, plane: str) -> list[Pv]:
    count = sum(actuator.plane == plane for actuator in layout.actuators)
    described = (
        ("SingularValues", "singular_values", "Singular values, as fractions of the largest"),
        ("ModeGains", "gains", "Each mode's gain, which is 0 below the cut"),
    )
    return [
        Pv(
            f"{stem}{name_part(plane).upper()}-Mon",
            "double",
            f"{description}.",
            partial(_of_modes, plane, field),
            precision=5,
            length=count,
            plot=description,
        )
        for stem, field, description in described
        if count
    ]


def _of_modes(plane: str, field: str, status: LoopStatus) -> Sample | None:
    values = getattr(status.spectrum.get(plane), field, None)
    return Sample(values) if values else None
