"""A ring of any size on EPICS base IOCs, with a service to correct it.

Each BPM is a calc record that follows two correctors and a common disturbance, with 1 µm of noise.
The matrix on file has small errors everywhere, so it is as dense as a real one.
"""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.store.devices import write_devices
from beamhelm.store.response import write_response
from rig.ioc import Ioc, record
from rig.service import Service

BPMS_PER_CORRECTOR = 7
LOOP = """
[loops.orbit]
kind = "orbit"
period_s = {period_s}
devices = "devices.csv"
response = "response.csv"
solver = {{ gain = "auto" }}
permits = [{{ pv = "B0:CURRENT", min = 5.0 }}]
"""


class Site:
    def __init__(self, folder, correctors, iocs, shot_s, waveforms, pva):
        self.folder = folder
        self._rng = np.random.default_rng(0)
        self.response = self._rng.normal(0, 1e-3, (BPMS_PER_CORRECTOR * correctors, correctors))
        self._sensors, self._actuators = [], []
        devices = self._waveforms if waveforms else self._scalars
        self.iocs = [
            Ioc(folder, _clock(f"B{i}:", shot_s) + devices(f"B{i}:", correctors // iocs), pva)
            for i in range(iocs)
        ]
        self.wiring = Wiring(tuple(self._sensors), tuple(self._actuators))
        write_devices(folder / "devices.csv", self.wiring)
        write_response(folder / "response.csv", self.wiring, self.response)

    def service(self, period_s, keys=""):
        return Service(self.folder, LOOP.format(period_s=period_s), self.iocs, keys)

    def run_clock(self, running):
        """Stopped, the BPMs update only when `SHOT` is processed."""
        for index, ioc in enumerate(self.iocs):
            ioc.put(f"B{index}:CLOCK.A", running)

    def _scalars(self, prefix, count):
        text = ""
        for own, rows in self._add_devices(count, f"{prefix}BPM{{}}", f"{prefix}COR{{}}:{{}}"):
            setpoint, neighbour = (self._actuators[at] for at in (own, own ^ 1))
            limits = {"EGU": "mrad", "DRVL": -1, "DRVH": 1}
            text += record(
                "ao", setpoint.pv, VAL=0, PINI="YES", FLNK=setpoint.readback_pv, **limits
            )
            text += record("ai", setpoint.readback_pv, INP=setpoint.pv, EGU="mrad", MDEL=-1)
            for row in rows:
                near, far = self.response[row, [own, own ^ 1]]
                text += record(
                    *("calc", self._sensors[row].pv),
                    SCAN="Event",
                    EVNT=1,
                    EGU="mm",
                    INPA=setpoint.readback_pv,
                    INPB=neighbour.readback_pv,
                    INPC=f"{prefix}DISTURBANCE",
                    CALC=f"{near:.5f}*(A+C){far:+.5f}*(B+C)+.0035*(RNDM-.5)",
                )
        return text

    def _waveforms(self, prefix, count):
        """These BPMs read noise alone: base has no record that multiplies arrays."""
        self._add_devices(count, f"{prefix}BPMS[{{}}]", f"{prefix}CORS:{{1}}[{{0}}]")
        bpms, array = count * BPMS_PER_CORRECTOR, {"FTVL": "DOUBLE", "NELM": count, "EGU": "mrad"}
        fill = {"ALG": "Circular Buffer", "INP": f"{prefix}NOISE PP"}
        return (
            record("calc", f"{prefix}NOISE", CALC=".0035*(RNDM-.5)")
            + record("compress", f"{prefix}BPMS", SCAN="Event", EVNT=1, NSAM=bpms, EGU="mm", **fill)
            + record(
                *("waveform", f"{prefix}CORS:SP"),
                **{"INP": [0.0] * count, "PINI": "YES", "FLNK": f"{prefix}CORS:RB"} | array,
            )
            + record("waveform", f"{prefix}CORS:RB", INP=f"{prefix}CORS:SP", **array)
        )

    def _add_devices(self, count, bpm_pv, corrector_pv):
        """Each new corrector's column, with the rows of its BPMs."""
        added = []
        for index in range(count):
            own, plane = len(self._actuators), "xy"[2 * index // count]
            setpoint, readback = (corrector_pv.format(index, end) for end in ("SP", "RB"))
            limits = {"low": -1e-3, "high": 1e-3, "max_step": 5e-5, "readback_pv": readback}
            self._actuators.append(Actuator(f"C{own}", setpoint, "mrad", 1e-3, plane, **limits))
            rows = range(own * BPMS_PER_CORRECTOR, (own + 1) * BPMS_PER_CORRECTOR)
            for offset, row in enumerate(rows):
                pv = bpm_pv.format(index * BPMS_PER_CORRECTOR + offset)
                self._sensors.append(Sensor(f"M{row}", pv, "mm", 1e-3, plane))
                self.response[row, [own, own ^ 1]] = self._rng.uniform((3, -2), (8, 2))
            added.append((own, rows))
        return added


def _clock(prefix, shot_s):
    """A calcout that processes itself after a delay outruns the fastest periodic scan, 10 Hz."""
    return (
        record("ao", f"{prefix}CURRENT", VAL=200, PINI="YES")
        + record("ao", f"{prefix}DISTURBANCE", VAL=0, PINI="YES")
        + record("event", f"{prefix}SHOT", VAL=1)
        + record(
            *("calcout", f"{prefix}CLOCK"),
            CALC="A",
            A=0,
            OOPT="When Non-zero",
            ODLY=shot_s,
            OUT=f"{prefix}CLOCK.PROC CA",
            FLNK=f"{prefix}SHOT",
        )
    )


@contextmanager
def running_site(correctors=48, iocs=1, shot_s=0.005, waveforms=False, pva=False):
    with TemporaryDirectory() as folder, ExitStack() as stack:
        site = Site(Path(folder), correctors, iocs, shot_s, waveforms, pva)
        for ioc in site.iocs:
            stack.enter_context(ioc)
        site.run_clock(True)
        yield site
