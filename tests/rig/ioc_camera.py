"""An areaDetector image plugin's PVs, on an EPICS base IOC."""

import json
import os
from unittest import mock

import numpy as np
from caproto.sync.client import write

from rig.ioc import Ioc, record


class CameraIoc(Ioc):
    """It posts the frame that it was last shown, with a new timestamp, at about any `rate_hz`."""

    def __init__(self, folder, shape, more="", rate_hz=10):
        rows, columns = shape
        image = {
            "FTVL": "SHORT",
            "NELM": rows * columns,
        }
        clock = {"CALC": "1", "ODLY": 1 / (rate_hz or 1), "OUT": "CAM:CLOCK.PROC CA"}
        database = (
            record("waveform", "CAM:image1:ArrayData", **image)
            + record("calcout", "CAM:CLOCK", FLNK="CAM:image1:ArrayData", **clock)
            + record("longin", "CAM:image1:ArraySize0_RBV", VAL=columns, PINI="YES")
            + record("longin", "CAM:image1:ArraySize1_RBV", VAL=rows, PINI="YES")
        )
        super().__init__(folder, database + more)
        self._shape, self._rate_hz = shape, rate_hz

    def __enter__(self):
        self.start()
        self.show(np.zeros(self._shape, np.uint16))
        if self._rate_hz:
            self.put("CAM:CLOCK.PROC", 1)
        return self

    def show(self, frame):
        with mock.patch.dict(os.environ, EPICS_CA_ADDR_LIST=f"127.0.0.1:{self.port}"):
            counts = frame.view(np.int16).ravel()
            write("CAM:image1:ArrayData", counts, notify=True, timeout=60, repeater=False)


def camera_table(keys):
    def toml(value):
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {toml(one)}" for key, one in value.items()) + " }"
        return json.dumps(value)

    lines = (f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None)
    return "[loops.latent.cameras.cam]\n" + "".join(lines)
