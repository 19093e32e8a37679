"""What all cameras share: the PVs of a frame, and where it lies on the sensor."""

from collections.abc import Mapping

from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.wiring import Sensor
from beamhelm.loops.latent.diagnostics import Imager, NumberOrPv
from beamhelm.loops.latent.frames.raw import as_frame
from beamhelm.loops.latent.geometry import Geometry, genicam_pvs, geometry
from beamhelm.loops.latent.instruments import Instrument, Values, absurd

Settings = Mapping[str, NumberOrPv | None]


class FrameSource(Instrument):
    def __init__(
        self, name: str, config: Imager, place: int, scales: Settings, more: Settings | None = None
    ) -> None:
        """Recordings hold the PVs' values in order, so `more` comes after the geometry."""
        # An NTNDArray carries its own size.
        plugin = None if config.image and config.image.startswith("pva://") else config.prefix
        settings: dict[str, NumberOrPv | None] = {
            "columns": config.columns or (plugin and f"{plugin}ArraySize0_RBV"),
            "rows": config.rows or (plugin and f"{plugin}ArraySize1_RBV"),
            "pixel_m": config.pixel_m,
            **scales,
        }
        for key in Geometry._fields:
            settings[f"{key}_x"], settings[f"{key}_y"] = getattr(config, key)
        super().__init__(name, config, place, {**settings, **(more or {})})
        for key, pv in genicam_pvs(config).items():
            self.sensors[key] = Sensor(f"{name}:{key}", pv, live=False, optional=True)
        self._imager, self.waveform = config, config.image or f"{config.prefix}ArrayData"

    def frame(self, data: Frame, values: Values) -> tuple[Frame, Geometry] | BadFrame:
        frame = absurd(values) or as_frame(data, values["columns"], values["rows"])
        if isinstance(frame, BadFrame):
            return frame
        where = geometry(self._imager, values, (frame.shape[1], frame.shape[0]))
        return where if isinstance(where, BadFrame) else (frame, where)
