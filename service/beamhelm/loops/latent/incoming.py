"""A camera on the incoming beam. Its frames become the (x,y) images that a model encodes."""

import zlib

import numpy as np

from beamhelm.core.beam import Shapes, overlap
from beamhelm.core.camera import BadFrame, Calibration, Frame
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.diagnostics import IncomingCamera
from beamhelm.loops.latent.frames.spot import find_spot
from beamhelm.loops.latent.imager import FrameSource
from beamhelm.loops.latent.instruments import Reading, Values
from beamhelm.loops.latent.models.model import Card
from beamhelm.loops.latent.observations import IncomingImage

_LEAST_INSIDE = 0.98
"""The share of the spot that must lie in the model's window."""
_IMAGE, _REFUSAL = b"1", b"!"


class IncomingMonitor(FrameSource):
    pulsed = False

    def __init__(self, name: str, config: IncomingCamera, card: Card, dark: Frame | None) -> None:
        x_px, y_px = config.axis_px
        super().__init__(name, config, 0, {"axis_x": x_px, "axis_y": y_px})
        self._bit_depth, self._dark, self._pixels = config.bit_depth, dark, card.pixels
        self._edges_m = card.beamline.image_half_width_m * np.linspace(-1, 1, card.pixels + 1)

    def read(self, waveform: Waveform, values: Values) -> Reading:
        """The image is always taken from its summary, so that a replay gets the very same one."""
        summary = waveform.summary or _pack(self._image(waveform.data, values))
        if summary.startswith(_REFUSAL):
            fault, _, detail = summary[1:].decode().partition(": ")
            return Reading(BadFrame(fault, detail), summary=summary)  # type: ignore[arg-type]
        roots = np.frombuffer(zlib.decompress(summary[1:]), np.uint8).astype(np.float32)
        image = (roots**2 / (roots @ roots)).reshape(self._pixels, self._pixels)
        return Reading(IncomingImage(self.name, image), summary=summary)

    def _image(self, data: Frame, values: Values) -> Shapes | BadFrame:
        if isinstance(found := self.frame(data, values), BadFrame):
            return found
        pixel_m, axis_px = values["pixel_m"], (values["axis_x"], values["axis_y"])
        if not (pixel_m > 0 and np.isfinite(axis_px).all()):
            return BadFrame("no calibration", f"pixel_m is {pixel_m:g} and axis_px is {axis_px}")
        frame, where = found
        spot = find_spot(frame, self._bit_depth, self._dark)
        if isinstance(spot, BadFrame):
            return spot
        if spot.flaw:
            return spot.flaw
        sensor, sides = Calibration(pixel_m, 1, 1, 1, 0, "x", *where), []
        for axis, first in enumerate(spot.corner_px):
            edges_m = pixel_m * (sensor.sensor_px(axis, frame.shape) - axis_px[axis])
            mine = edges_m[first : first + spot.beam.shape[1 - axis] + 1]
            order = slice(None, None, -1 if where.flip[axis] else 1)
            sides.append(overlap(mine[order], self._edges_m)[:, order])
        lit = spot.lit_pixels()
        image: Shapes = sides[1] @ lit @ sides[0].T
        if (inside := image.sum() / lit.sum()) < _LEAST_INSIDE:
            return BadFrame("clipped", f"{1 - inside:.0%} of the spot is off the model's window")
        return image


def _pack(image: Shapes | BadFrame) -> bytes:
    if isinstance(image, BadFrame):
        return _REFUSAL + str(image).encode()
    roots = np.sqrt(image.clip(0))
    return _IMAGE + zlib.compress(np.rint(roots * (255 / roots.max())).astype(np.uint8).tobytes())
