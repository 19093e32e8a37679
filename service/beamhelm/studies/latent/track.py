"""`track`: saved frames, shot by shot, as reports."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.config.file import load_config
from beamhelm.core.config.model import explain
from beamhelm.core.config.toml_file import parse_toml
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import Estimate, Quantity, instrument_of
from beamhelm.loops.latent.assembly import model_of
from beamhelm.loops.latent.calibrating import restore
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.diagnostics import Camera
from beamhelm.loops.latent.frames.spot import Spot, find_spot
from beamhelm.loops.latent.offline import FrameTracker
from beamhelm.store.frames import Shots

ShotReport = dict[str, Any]
_IN_PIXELS = (
    "; centroid {centroid_px[0]:.2f}, {centroid_px[1]:.2f} px, "
    "rms {rms_px[0]:.2f}, {rms_px[1]:.2f} px"
)
_SHOWN = {"bunch_length": (1e6, "um"), "bunch_spacing": (1e6, "um"), "peak_current": (1.0, "A")}
_TEXT_KEYS = ("place", "streak_axis", "dark", "driver")


class SavedFrames:
    """Their camera is that of `config`, or of the export, with `keys` (each `KEY=VALUE`) on top."""

    def __init__(
        self,
        shots: Shots,
        config: Path | None,
        camera: str | None,
        keys: Sequence[str],
        model: Path | None,
        use_model: bool = True,
    ) -> None:
        self._shots, self._export = shots, shots.stack.export
        loop, self._name, folder = self._find_camera(config, camera)
        changes = {"model": model or loop.model, "tracker": loop.tracker if use_model else "none"}
        trained = model_of(loop.model_copy(update=changes))
        table, given = loop.cameras[self._name].model_dump(), _parse(keys)
        self._last = ""
        if trained:
            line = trained.beamline
            self._last = line.place_names[-1]
            table["place"] = table["place"] or line.place_names[(line.tcavs or [-1])[-1]]
        if given.keys() & {"streak", "um_per_deg"}:
            table |= {"streak": None, "um_per_deg": None}
        try:
            self._camera = Camera.model_validate(table | given)
        except ValidationError as error:
            raise BeamhelmError(f"--set {explain(error)}") from error
        only = loop.model_copy(update={"cameras": {self._name: self._camera}})
        self.tracker = FrameTracker(trained, only, self._name)
        self.calibration_file = folder and restore(self.tracker.camera, folder)
        """The file of the loop's own calibrations, if they are used."""
        overridden = {"streak": "streak", "um_per_deg": "streak", "blur_px": "resolution"}
        for key in given.keys() & {*overridden, "dark"}:
            self.tracker.camera.calibrations.forget(overridden.get(key, key))

    def reports(self) -> Iterator[ShotReport]:
        for shot, frame in enumerate(self._shots):
            recorded = (self._export.wall_s(shot), self._export.pvs(shot)) if self._export else ()
            result = self.tracker.track(frame, *recorded)
            if isinstance(result, BadFrame):
                report = {"shot": shot, "tracked": False} | self._in_pixels(frame, result)
                yield report | self._measured(Estimate({}, 0.0))
                continue
            quantities = {
                key: _plain(one) | {"label": one.label}
                for key, one in result.quantities.items()
                if not instrument_of(key) and (key == "latent" or np.ndim(one.value) == 0)
            }
            report = {"shot": shot, "tracked": True, "reason": "", "alarm": result.alarm}
            yield report | {"quantities": quantities} | self._measured(result)

    def as_text(self, report: ShotReport) -> str:
        if not report["tracked"]:
            form = "shot {shot}: {reason}" + (_IN_PIXELS if "rms_px" in report else "")
            return form.format_map(report)
        parts = [f"ALARM, {report['alarm']}"] if report["alarm"] else []
        parts += _in_words(report["measured"], "")
        if modelled := report["quantities"]:
            parts.append(f"residual {modelled['residual']['value']:.3f}")
            parts += _in_words(modelled, f"{self._last}:")
        return f"shot {report['shot']}: {'; '.join(parts)}"

    def _measured(self, estimate: Estimate) -> ShotReport:
        """Every key is there, with null for what the frame did not show."""
        report: ShotReport = {"measured": {}, "profiles": {}}
        for key, spec in self.tracker.camera.specs.items():
            one = estimate.quantities.get(f"{self._name}:measured:{key}")
            if spec.length == 1:
                report["measured"][key] = _plain(one)
            else:
                report["profiles"][key] = _plain(one)["value"]
        return report

    def _in_pixels(self, frame: Frame, refusal: BadFrame) -> ShotReport:
        """What can be said without a calibration."""
        if refusal.fault != "no calibration":
            return {"reason": str(refusal)}
        spot = find_spot(frame, self._camera.bit_depth)
        if not isinstance(spot, Spot):
            return {"reason": str(spot)}
        reason = str(spot.flaw or f"{refusal} (give it with --set or --config)")
        return {"reason": reason, "centroid_px": spot.centroid_px, "rms_px": spot.rms_px}

    def _find_camera(
        self, config: Path | None, camera: str | None
    ) -> tuple[LatentLoop, str, Path | None]:
        """The loop, the camera's name, and the loop's state folder if it has one."""
        export = self._export
        if config is None and export and export.config:
            try:
                return LatentLoop.model_validate(export.config), export.name, None
            except ValidationError as error:
                raise BeamhelmError(f"{self._shots.path}: {explain(error)}") from error
        if config is None:
            if camera and not export:
                raise BeamhelmError("--camera names a camera of a configuration; give --config too")
            return LatentLoop(cameras={"camera": Camera(prefix="file:")}), "camera", None
        loaded = load_config(config)
        every = [
            (loop, name, loaded.service.state_dir / key)
            for key, loop in loaded.loops.items()
            if isinstance(loop, LatentLoop)
            for name in loop.cameras
        ]
        camera = camera or (export.name if export else None)
        chosen = [one for one in every if camera in (None, one[1])]
        if len(chosen) != 1:
            names = ", ".join(name for _, name, _ in every) or "none"
            raise BeamhelmError(f"{config}: name one camera with --camera; it has {names}")
        return chosen[0]


def _in_words(quantities: ShotReport, prefix: str) -> Iterator[str]:
    for name, (scale, unit) in _SHOWN.items():
        if (one := quantities.get(prefix + name)) and one["value"] is not None:
            ends = ""
            if one["low"] is not None:
                ends = f"{one['low'] * scale:.4g} to {one['high'] * scale:.4g}, "
            label = one.get("label", "measured")
            yield f"{prefix}{name} {one['value'] * scale:.4g} {unit} ({ends}{label})"


def _parse(keys: Sequence[str]) -> dict[str, Any]:
    """Values are TOML, except that text needs no quotes."""
    parsed = {}
    for pair in keys:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise BeamhelmError(f"--set takes KEY=VALUE, not {pair!r}")
        try:
            parsed[key] = text if key in _TEXT_KEYS else parse_toml(f"v={text}")["v"]
        except ValueError as error:
            why = f"{text[:40]!r} is not a number or a [pair]"
            raise BeamhelmError(f"--set {key}: {why}") from error
    return parsed


def _plain(quantity: Quantity | None) -> ShotReport:
    return {
        key: np.asarray(getattr(quantity, key, None)).tolist() for key in ("value", "low", "high")
    }
