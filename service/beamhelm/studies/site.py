"""A ring's starting files: its configuration, devices, matrix, optics and lattice."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from beamhelm.core.config.file import load_config
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.loops.orbit.config import OrbitLoop, RingConfig
from beamhelm.physics.ring.devices import Devices, choose_correctors
from beamhelm.physics.ring.lattice import Ring, load_ring
from beamhelm.physics.ring.twiss import twiss
from beamhelm.store.devices import read_devices, write_devices
from beamhelm.store.response import write_response

PREFIX = "SIM:SR:"
LIMIT_RAD = 1e-3
MAX_STEP_RAD = 50e-6
FAST_LIMIT_RAD = 50e-6
RF_RANGE_HZ, RF_MAX_STEP_HZ = 200.0, 5.0

_SIMULATED = """\
# As written, this runs against `beamhelm sim`. For a real ring, put its own PVs and limits
# in devices.csv and in the conditions below, then run `beamhelm check`.
"""
_REAL = """\
# This names your ring's own PVs. Review the limits in devices.csv, fill in the conditions
# below, then run `beamhelm check`. `beamhelm sim` serves the same names on this computer only.
"""
_CONFIG = """\
[service]
prefix = "BH:"
state_dir = "state"
http_port = {http_port}

[loops.orbit]
kind = "orbit"
period_s = 0.1
controller = "{controller}"
devices = "devices.csv"
response = "response.csv"
optics = "optics.csv"
{permits}  # a failure trips the loop
{holds}  # a failure only pauses it

[loops.orbit.solver]
gain = "auto"  # or a number, such as 0.5
"""
_FAST_FEEDBACK = f"""\
[loops.orbit.fast_feedback]
devices = "fast.csv"
response = "fast-response.csv"
running = {{ pv = "{PREFIX}FAST_FEEDBACK", equals = 1 }}
"""


@dataclass(frozen=True)
class Site:
    """What `init` knows of a ring and its control system."""

    source: RingConfig
    ring: Ring
    wiring: Wiring
    """The BPMs and correctors, in the ring's order."""
    rf: Actuator | None
    current_pv: str
    """Empty if it is not known."""
    real: bool = False
    """The PVs are not the simulator's own."""
    fast_correctors: str | None = None
    """Patterns for the elements that a fast feedback drives."""
    hold_pv: str | None = None
    hand_over_pv: str | None = None
    """Flags that pause the loop unless they read zero. The second hands the correctors over."""


def simulated_site(source: RingConfig) -> Site:
    ring = load_ring(**dict(source))
    return Site(source, ring, ring_wiring(ring), rf_row(ring), f"{PREFIX}CURRENT")


def loop_ring(loop: OrbitLoop, wiring: Wiring | None = None) -> Ring:
    """The ring behind an orbit loop, with the devices and the names of its table."""
    ring, wiring = load_ring(**dict(loop.ring)), wiring or read_devices(loop.devices)
    try:
        return ring.of_table(wiring)
    except BeamhelmError as error:
        raise BeamhelmError(f"{loop.devices} does not fit {ring.name}: {error}") from error


def ring_wiring(ring: Ring) -> Wiring:
    """The BPMs and correctors, on simulated PVs and with stand-in limits."""
    sensors = tuple(
        Sensor(name, pv, "mm", 1e-3, plane, element=element)
        for name, pv, plane, element in _simulated(ring.bpms)
    )
    actuators = tuple(
        Actuator(
            *(name, f"{pv}:SP", "mrad", 1e-3, plane),
            element=element,
            low=-LIMIT_RAD,
            high=LIMIT_RAD,
            max_step=MAX_STEP_RAD,
            readback_pv=f"{pv}:RB",
        )
        for name, pv, plane, element in _simulated(ring.correctors)
    )
    return Wiring(sensors, actuators)


def _simulated(devices: Devices) -> list[tuple[str, str, str, str]]:
    return [
        (name, f"{PREFIX}{name.removesuffix(plane.upper())}:{plane.upper()}", plane, element)
        for name, plane, element in zip(
            devices.names, devices.planes, devices.elements, strict=True
        )
    ]


def rf_row(ring: Ring) -> Actuator | None:
    """The RF frequency's row. It is disabled, since only the site knows its value and limits."""
    if (frequency_hz := ring.rf_frequency_hz) is None:
        return None
    return Actuator(
        *("RF", f"{PREFIX}RF:SP", "Hz", 1.0, "x"),
        low=round(frequency_hz) - RF_RANGE_HZ,
        high=round(frequency_hz) + RF_RANGE_HZ,
        max_step=RF_MAX_STEP_HZ,
        readback_pv=f"{PREFIX}RF:RB",
        enabled=False,
    )


def write_site(
    folder: Path,
    site: Site | None = None,
    *,
    controller: str = "least-squares",
    http_port: int = ServiceConfig.model_fields["http_port"].default,
    further_loops: Sequence[Callable[[Path], str]] = (),
) -> None:
    """Write `beamhelm.toml` and the files that it names, or if one exists already, nothing."""
    site = site or simulated_site(RingConfig())
    ring, wiring, response = site.ring, site.wiring, site.ring.response
    if site.rf and ring.rf_response is not None:
        wiring = replace(wiring, actuators=(*wiring.actuators, site.rf))
        response = np.column_stack([response, ring.rf_response])
    with TemporaryDirectory() as name:
        draft = Path(name)
        write_devices(draft / "devices.csv", wiring)
        write_response(draft / "response.csv", wiring, response)
        twiss(ring.lattice).write(draft / "optics.csv")
        tables = [
            _REAL if site.real else _SIMULATED,
            _CONFIG.format(controller=controller, http_port=http_port, **_conditions(site)),
            _ring_table(site.source, _keep_lattice(ring.source.files, folder, draft)),
            _write_fast_feedback(site, draft),
            *(loop(draft) for loop in further_loops),
        ]
        (draft / "beamhelm.toml").write_text("\n".join(filter(None, tables)), "utf-8")
        _check(draft)
        files = sorted(draft.iterdir())
        if taken := [file.name for file in files if (folder / file.name).exists()]:
            raise BeamhelmError(f"{folder} already holds {', '.join(taken)}; name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.move(file, folder)


def _write_fast_feedback(site: Site, folder: Path) -> str:
    """Its two files, on simulated PVs. Gives its table of the configuration."""
    if not site.fast_correctors:
        return ""
    magnets = choose_correctors(site.ring.lattice, site.fast_correctors, (None, None), "FAST")
    ring = replace(site.ring, correctors=magnets)
    limits: dict[str, Any] = {"low": -FAST_LIMIT_RAD, "high": FAST_LIMIT_RAD}
    correctors = tuple(
        replace(one, pv=one.readback_pv, readback_pv="", **limits)
        for one in ring_wiring(ring).actuators
    )
    write_devices(folder / "fast.csv", Wiring(actuators=correctors))
    wiring = Wiring(site.wiring.sensors, correctors)
    write_response(folder / "fast-response.csv", wiring, ring.response)
    return _FAST_FEEDBACK


def _check(draft: Path) -> None:
    try:
        load_config(draft / "beamhelm.toml")
        read_devices(draft / "devices.csv")
    except BeamhelmError as error:
        cause = str(error).replace(f"{draft}{os.sep}", "")
        raise BeamhelmError(f"that would give a faulty {cause}") from error


def _conditions(site: Site) -> dict[str, str]:
    """One whose PV is not known is written as a comment. A loop will not close without a permit."""
    current = json.dumps(site.current_pv or "BEAM:CURRENT")
    permits = f"permits = [{{ pv = {current}, min = 5.0 }}]"
    flags = (
        (site.hold_pv or ("" if site.real else f"{PREFIX}INJECTING"), ""),
        (site.hand_over_pv, ", hands_over = true"),
    )
    listed = ", ".join(f"{{ pv = {json.dumps(pv)}, equals = 0{more} }}" for pv, more in flags if pv)
    holds = f"holds = [{listed}]" if listed else '# holds = [{ pv = "INJECTING", equals = 0 }]'
    return {"permits": permits if site.current_pv else f"# {permits}", "holds": holds}


def _keep_lattice(files: Sequence[Path], folder: Path, draft: Path) -> dict[Path, Path]:
    """Each file's place within the site, so that the site can be moved.

    Files from elsewhere are copied in their own layout, since one may name another.
    """
    if all(file.is_relative_to(folder.resolve()) for file in files):
        return {file: file.relative_to(folder.resolve()) for file in files}
    root = os.path.commonpath([file.parent for file in files])
    places = {file: "lattice" / file.relative_to(root) for file in files}
    for file, place in places.items():
        (draft / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, draft / place)
    return places


def _ring_table(source: RingConfig, places: dict[Path, Path]) -> str:
    keys = source.model_dump() | {
        "lattice": source.lattice and places[source.lattice.resolve()].as_posix(),
        "strengths": [places[file.resolve()].as_posix() for file in source.strengths],
    }
    lines = [f"{key} = {json.dumps(one, ensure_ascii=False)}\n" for key, one in keys.items() if one]
    return "".join(["[loops.orbit.ring]\n", *lines]) if lines else ""
