"""An orbit loop's own PVs."""

from collections.abc import Iterator
from functools import partial

from beamhelm.core.errors import RefusedError
from beamhelm.core.pv import Pv, Sample
from beamhelm.core.status import Layout, LoopStatus
from beamhelm.core.units import is_frequency
from beamhelm.loops.feedback.pvs import mask_pvs, mode_pvs, waveform
from beamhelm.loops.orbit.commands import SetBump, bump_sizes

BUMP_FORMS = "`NAME BPM=MM ...`, or `NAME at=PLACE` with `x`, `y` in mm and `xp`, `yp` in mrad"


def orbit_pvs(layout: Layout) -> Iterator[Pv]:
    for plane in "xy":
        yield from _plane_pvs(layout, plane)
    rf = [(at, 1.0) for at, one in enumerate(layout.actuators) if is_frequency(one.unit)]
    yield from waveform("Rf-Mon", "The RF frequency's setpoint.", "setpoints", rf, "", "Hz")
    description = f"Put {BUMP_FORMS}. The name alone removes the bump."
    yield Pv("Bump-Cmd", "text", description, command=_bump)


def _plane_pvs(layout: Layout, plane: str) -> list[Pv]:
    bpms = {at: one for at, one in enumerate(layout.sensors) if one.plane == plane}
    correctors = {
        at: one
        for at, one in enumerate(layout.actuators)
        if one.plane == plane and not is_frequency(one.unit)
    }
    in_um, in_urad = ([(at, 1e6) for at in devices] for devices in (bpms, correctors))
    letter, orbit, kicks = plane.upper(), f"Orbit in {plane}", f"Kicks in {plane}"
    rms = f"The orbit's rms distance from its target in {plane}."
    read = "Each BPM's reading; NaN where it has none."
    target = "The golden orbit, with offsets and bumps."
    return [
        Pv(f"Rms{letter}-Mon", "double", rms, partial(_rms, plane), unit="um", precision=2),
        *waveform(f"Orbit{letter}-Mon", read, "sensors", in_um, orbit, "um"),
        *waveform(f"Target{letter}-Mon", target, "target", in_um, orbit, "um"),
        *waveform(
            f"Kick{letter}-Mon", "Each corrector's kick.", "setpoints", in_urad, kicks, "urad"
        ),
        *mask_pvs("Bpm", plane, "BPM", list(bpms.values())),
        *mask_pvs("Corrector", plane, "corrector", list(correctors.values())),
        *mode_pvs(layout, plane),
    ]


def _rms(plane: str, status: LoopStatus) -> Sample | None:
    rms_m = status.rms_m.get(plane)
    return None if rms_m is None else Sample(1e6 * rms_m, stamp_s=status.stamp_s)


def _bump(text: str, _: LoopStatus) -> SetBump:
    name, *words = text.split()
    places = [word for word in words if word.lower().startswith("at=")]
    if "=" in name or len(places) > 1:
        raise RefusedError(f"put {BUMP_FORMS}")
    at = places[0].partition("=")[2] if places else ""
    sizes = bump_sizes([word for word in words if word not in places], at_source=bool(at))
    return SetBump.model_validate({"name": name, "at": at, **sizes})
