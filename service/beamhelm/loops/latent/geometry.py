"""Where a stored frame lies on the camera's sensor, by the conventions of the camera's driver.

Most areaDetector drivers count MinX and MinY in unbinned pixels, and flip the region once it is
cut. ADGenICam hands them to the camera as offsets, which count binned pixels after the camera's own
flip, `GC_ReverseX`. It serves `ReverseX` too, but never uses it.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from beamhelm.core.camera import BadFrame
from beamhelm.loops.latent.diagnostics import Imager


class Geometry(NamedTuple):
    """A frame's origin, binning and flips, as `Calibration` takes them."""

    origin_px: tuple[int, int]
    binning: tuple[int, int]
    flip: tuple[bool, bool]


_X_KEYS, _Y_KEYS = (
    [f"{key}_{axis}" for key in (*Geometry._fields, "genicam_flip", "max_size")] for axis in "xy"
)


def genicam_pvs(camera: Imager) -> dict[str, str]:
    """By key, the PVs beside the configured ones that a GenICam driver would serve."""
    pvs = {}
    for axis, origin, flip in zip("XY", camera.origin_px, camera.flip, strict=True):
        for setting, ending in ((origin, f"Min{axis}"), (flip, f"Reverse{axis}")):
            stem = setting.removesuffix("_RBV") if isinstance(setting, str) else ""
            if camera.driver == "standard" or not stem.endswith(ending):
                continue
            prefix = stem.removesuffix(ending).removesuffix("GC_")
            pvs["genicam"] = f"{prefix}GC_Width_RBV"
            pvs[f"max_size_{axis.lower()}"] = f"{prefix}MaxSize{axis}_RBV"
            if setting is flip:
                pvs[f"genicam_flip_{axis.lower()}"] = f"{prefix}GC_Reverse{axis}_RBV"
    return pvs


def geometry(
    camera: Imager, values: Mapping[str, float], size_px: tuple[int, int]
) -> Geometry | BadFrame:
    """`values` holds the configured settings and those of `genicam_pvs`, each finite or NaN."""
    genicam = camera.driver == "genicam" or math.isfinite(values.get("genicam", math.nan))
    x = _axis(values, _X_KEYS, size_px[0], genicam)
    y = _axis(values, _Y_KEYS, size_px[1], genicam)
    if isinstance(x, BadFrame):
        return x
    return y if isinstance(y, BadFrame) else Geometry((x[0], y[0]), (x[1], y[1]), (x[2], y[2]))


def _axis(
    values: Mapping[str, float], keys: list[str], size_px: int, genicam: bool
) -> tuple[int, int, bool] | BadFrame:
    origin_key, binning_key, flip_key, own_flip_key, max_size_key = keys
    origin, binning, flip = values[origin_key], values[binning_key], values[flip_key]
    if genicam:
        # A camera that cannot flip has no such PV.
        flip = values.get(own_flip_key, flip) > 0
        if flip and own_flip_key in values:
            origin = values[max_size_key] - origin - size_px
        origin *= binning
    for key, value in ((origin_key, origin), (binning_key, binning), (flip_key, flip)):
        if not math.isfinite(value):
            return BadFrame("no calibration", f"{key} has no value")
    if round(binning) < 1:
        return BadFrame("no calibration", f"{binning_key} is {binning:g}")
    return round(origin), round(binning), bool(flip)
