"""What `beamhelm set` can change of a loop with a matrix."""

from collections.abc import Mapping, Sequence

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.setting import Setting
from beamhelm.core.wiring import Wiring
from beamhelm.loops.feedback.config import CUTS, DAMPINGS, GAINS, StepConfig

STEP_KEYS = {
    "gain": (GAINS, "The fraction of the full correction in one step, or auto."),
    "cut": (CUTS, "Singular values below this fraction of the largest are left alone."),
    "tikhonov": (DAMPINGS, "Damps singular values up to about this fraction of the largest."),
}
"""The keys of `solver` that each plane has, with their bounds and description."""


def planes_of(wiring: Wiring) -> list[str]:
    return [actuator.plane for actuator in wiring.actuators]


def setting_key(key: str, plane: str) -> str:
    return f"{key}.{plane}" if plane else key


def plane_switches(wiring: Wiring) -> dict[str, Setting]:
    switch = Setting(
        configured="on", description="Whether it is corrected.", bounds=None, words=("on", "off")
    )
    return {f"plane.{plane}": switch for plane in sorted(set(planes_of(wiring)) - {""})}


def step_settings(
    solver: StepConfig,
    planes: Sequence[str],
    keys: Mapping[str, tuple[tuple[float, float], str]] = STEP_KEYS,
    spare_planes: Sequence[str] = (),
) -> dict[str, Setting]:
    """The configuration may also name `spare_planes`, which have no actuator."""
    known = {*planes, *spare_planes} - {""}
    for key in keys:
        if isinstance(table := getattr(solver, key), dict) and (unknown := table.keys() - known):
            others = f"there are {', '.join(sorted(known))}" if known else "the table names none"
            raise BeamhelmError(f"solver.{key}: there is no plane {min(unknown)!r:.40}; {others}")
    return {
        setting_key(key, plane): Setting(
            configured=solver.of_plane(key, plane),
            description=description,
            bounds=bounds,
            words=("auto",) if key == "gain" else (),
        )
        for key, (bounds, description) in keys.items()
        for plane in dict.fromkeys(planes)
    }
