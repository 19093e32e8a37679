"""GenICam cameras: binned offsets, and a region that is cut after the flip."""

import numpy as np
import pytest

from rig.camera import COLUMNS, ROWS, camera_with, gaussian, photograph, read

PVS = {
    key: [f"CAM:cam1:{name}{axis}_RBV" for axis in "XY"]
    for key, name in (("origin_px", "Min"), ("binning", "Bin"), ("flip", "Reverse"))
}


@pytest.mark.parametrize("genicam", [False, True])
@pytest.mark.parametrize("flip", [0, 1])
def test_either_driver_gives_the_true_energy_and_chirp(genicam, flip, rng):
    z, energy = gaussian(rng, 30e-6, 1e7)
    sensor = photograph(z, energy + 2e7 + 5e11 * z, rng).astype(int)
    binned = sensor.reshape(ROWS // 2, 2, COLUMNS // 2, 2).sum(axis=(1, 3)) // 4
    mirror, region = slice(None, None, 1 - 2 * flip), (slice(6, 84), slice(10, 110))
    frame = binned[mirror, mirror][region] if genicam else binned[region][mirror, mirror]
    served = {"BinX": 2, "BinY": 2, "MinX": 20, "MinY": 12, "ReverseX": flip, "ReverseY": flip}
    if genicam:
        served |= {"MinX": 10, "MinY": 6, "ReverseX": 0, "ReverseY": 0, "GC_Width": 100}
        served |= {"GC_ReverseX": flip, "GC_ReverseY": flip}
        served |= {"MaxSizeX": COLUMNS // 2, "MaxSizeY": ROWS // 2}
    camera = camera_with(**PVS)
    values = {
        key: served.get(one.pv.removeprefix("CAM:cam1:").removesuffix("_RBV"), np.nan)
        for key, one in camera.sensors.items()
    }
    found = read(camera, frame, **values).measured
    assert found["energy"].value == pytest.approx(1.002e10, abs=3e5)
    assert found["chirp"].value == pytest.approx(5e11, rel=0.03)
