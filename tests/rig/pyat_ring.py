"""A ring on pyAT's own `find_sync_orbit`, served by an EPICS base IOC. It imports no Beamhelm."""

import csv
import threading
import time
import warnings

import at
import numpy as np

from rig.ioc import record


class PyatRing:
    """Serves the device table that `init` wrote for a lattice, with misaligned quadrupoles."""

    def __init__(self, lattice_file, table, shift_m, seed=0, noise_m=0.2e-6):
        with warnings.catch_warnings(action="ignore"):
            self.lattice = at.load_lattice(lattice_file).disable_6d(copy=True).deepcopy()
        self._rng, self._noise_m = np.random.default_rng(seed), noise_m
        for quadrupole in self.lattice[at.Quadrupole]:
            at.shift_elem(quadrupole, *self._rng.normal(0, shift_m, 2))
        with table.open(newline="") as file:
            rows = list(csv.DictReader(file))
        self.bpms = [row for row in rows if row["kind"] == "bpm"]
        self.correctors = [row for row in rows if row["kind"] == "corrector"]
        self._bpm_places = tuple(np.transpose([self._place(row) for row in self.bpms]))
        self._corrector_places = [self._place(row) for row in self.correctors]
        self.kicks_rad = np.zeros(len(self.correctors))
        self.orbit_m = self._solve()
        self._stop = threading.Event()

    def _place(self, row):
        name, _, number = row["element"].partition("#")
        indices = [i for i, element in enumerate(self.lattice) if element.FamName == name]
        return indices[int(number or 1) - 1], "xy".index(row["plane"])

    def _solve(self):
        for (index, plane), kick in zip(self._corrector_places, self.kicks_rad, strict=True):
            element = self.lattice[index]
            angles = np.array(getattr(element, "KickAngle", [0.0, 0.0]))
            angles[plane] = kick
            element.KickAngle = angles
        return self.lattice.find_sync_orbit(0.0, at.All)[1][:, 0:4:2][self._bpm_places]

    def database(self):
        """The BPMs and the readbacks come from two arrays, so that each update is one put."""
        text = record("ai", "SIM:SR:CURRENT", VAL=300, PINI="YES")
        text += record("bi", "SIM:SR:INJECTING", VAL=0, PINI="YES")
        outputs = [(row["pv"], "mm") for row in self.bpms]
        outputs += [(row["readback_pv"], "mrad") for row in self.correctors]
        text += record("waveform", "OUT", FTVL="DOUBLE", NELM=len(outputs))
        for index, (pv, unit) in enumerate(outputs):
            text += record("ai", pv, INP=f"OUT.[{index}] CP", EGU=unit)
        return text + "".join(
            record("ao", row["pv"], EGU="mrad", VAL=0, PINI="YES") for row in self.correctors
        )

    def serve(self, ioc, period_s=0.1):
        """Until `stop`, from a thread that is then the only user of the IOC's console."""

        def follow():
            while not self._stop.is_set():
                kicks = 1e-3 * np.array([ioc.get(row["pv"]) for row in self.correctors])
                if (kicks != self.kicks_rad).any():
                    self.kicks_rad = kicks
                    self.orbit_m = self._solve()
                readings = self._rng.normal(self.orbit_m, self._noise_m)
                ioc.put("OUT", (1e3 * np.concatenate([readings, kicks])).tolist())
                time.sleep(period_s)

        self._thread = threading.Thread(target=follow)
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()
