"""`track`: saved frames, shot by shot, as reports."""

import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.config.file import load_config
from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import Quantity
from beamhelm.loops.latent.config import Camera, LatentLoop
from beamhelm.loops.latent.frames.spot import Spot, find_spot
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.offline import FrameTracker

Report = dict[str, Any]
_IN_PIXELS = (
    "; centroid {centroid_px[0]:.2f}, {centroid_px[1]:.2f} px, "
    "rms {rms_px[0]:.2f}, {rms_px[1]:.2f} px"
)
_SHOWN = {"bunch_length": (1e6, "um"), "bunch_spacing": (1e6, "um"), "peak_current": (1.0, "A")}


class Tracking:
    """A camera of a configuration, or one described only by `keys`, each `KEY=VALUE`."""

    def __init__(
        self, config: Path | None, camera: str | None, keys: Sequence[str], model: Path | None
    ) -> None:
        loop, name = _find_camera(config, camera)
        trained = load_model(model or loop.model)
        line = trained.card.beamline
        self._last = line.place_names[-1]
        place = line.place_names[line.tcavs[-1]] if line.tcavs else self._last
        tables = loop.cameras[name].model_dump() | ({} if config else {"place": place})
        try:
            self._camera = Camera.model_validate(tables | _parse(keys))
        except ValidationError as error:
            raise BeamhelmError(f"--set {explain(error)}") from error
        only = {"cameras": {name: self._camera}, "spectra": {}, "measurements": {}}
        self._tracker = FrameTracker(trained, loop.model_copy(update=only), name)

    def reports(self, frames: Iterable[Frame]) -> Iterator[Report]:
        for shot, frame in enumerate(frames):
            result = self._tracker.track(frame)
            if isinstance(result, BadFrame):
                yield {"shot": shot, "tracked": False} | self._in_pixels(frame, result)
            else:
                quantities = {
                    key: _plain(one)
                    for key, one in result.quantities.items()
                    if key == "latent" or np.ndim(one.value) == 0
                }
                yield {
                    "shot": shot,
                    "tracked": True,
                    "reason": "",
                    "alarm": result.alarm,
                    "quantities": quantities,
                }

    def as_text(self, report: Report) -> str:
        if not report["tracked"]:
            return (
                "shot {shot}: {reason}" + (_IN_PIXELS if "rms_px" in report else "")
            ).format_map(report)
        parts = [f"residual {report['quantities']['residual']['value']:.3f}"]
        for name, (scale, unit) in _SHOWN.items():
            if one := report["quantities"].get(f"{self._last}:{name}"):
                ends = (
                    ""
                    if one["low"] is None
                    else f"{one['low'] * scale:.4g} to {one['high'] * scale:.4g}, "
                )
                value = f"{one['value'] * scale:.4g} {unit}"
                parts.append(f"{self._last}:{name} {value} ({ends}{one['label']})")
        alarm = f"ALARM, {report['alarm']}; " if report["alarm"] else ""
        return f"shot {report['shot']}: {alarm}{'; '.join(parts)}"

    def _in_pixels(self, frame: Frame, refusal: BadFrame) -> Report:
        """What can be said without a calibration."""
        if refusal.fault != "no calibration":
            return {"reason": str(refusal)}
        spot = find_spot(frame, self._camera.bit_depth)
        if not isinstance(spot, Spot):
            return {"reason": str(spot)}
        reason = str(spot.flaw or f"{refusal} (give it with --set or --config)")
        return {"reason": reason, "centroid_px": spot.centroid_px, "rms_px": spot.rms_px}


def _find_camera(config: Path | None, camera: str | None) -> tuple[LatentLoop, str]:
    if config is None:
        if camera:
            raise BeamhelmError("--camera names a camera of a configuration; give --config too")
        return LatentLoop(cameras={"camera": Camera(place="", prefix="file:")}), "camera"
    loops = [loop for loop in load_config(config).loops.values() if isinstance(loop, LatentLoop)]
    every = [(loop, name) for loop in loops for name in loop.cameras]
    chosen = [(loop, name) for loop, name in every if camera in (None, name)]
    if len(chosen) != 1:
        names = ", ".join(name for _, name in every) or "none"
        raise BeamhelmError(f"{config}: name one camera with --camera; it has {names}")
    return chosen[0]


def _parse(keys: Sequence[str]) -> dict[str, Any]:
    """Values are TOML, except that text needs no quotes."""
    parsed = {}
    for pair in keys:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise BeamhelmError(f"--set takes KEY=VALUE, not {pair!r}")
        try:
            parsed[key] = (
                text if key in ("place", "streak_axis", "dark") else tomllib.loads(f"v={text}")["v"]
            )
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BeamhelmError(
                f"--set {key}: {text[:40]!r} is not a number or a [pair]"
            ) from error
    return parsed


def _plain(quantity: Quantity) -> Report:
    numbers = {key: np.asarray(getattr(quantity, key)).tolist() for key in ("value", "low", "high")}
    return numbers | {"label": quantity.label}
