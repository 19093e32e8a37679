"""From `init` to a closed loop, on physics and an IOC that share no code with Beamhelm."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rig.ioc import Ioc
from rig.pyat_ring import PyatRing
from rig.service import BEAMHELM, Service
from rig.waiting import until

FIXED_RF = Path(__file__).parents[1] / "data" / "lattices" / "fixed-rf.lte"


@contextmanager
def closed_on_pyat(folder, lattice, *options, shift_m):
    subprocess.run([*BEAMHELM, "init", folder, "--lattice", lattice, *options], check=True)
    written = (folder / "beamhelm.toml").read_text()
    ring = PyatRing(lattice, folder / "devices.csv", shift_m)
    with Ioc(folder, ring.database()) as ioc:
        ring.serve(ioc)
        try:
            with Service(folder, written[written.index("[loops.orbit]") :], [ioc]) as service:
                ring.uncorrected_m = ring.orbit_m
                until(lambda: service.submit("mode", mode="closed", confirm=True).ok)
                yield ring, service
        finally:
            ring.stop()


def test_the_loop_holds_a_ring_whose_rf_fixes_its_path_length(tmp_path):
    """A matrix at fixed momentum has a mode of the wrong sign here, which grows at every step."""
    with closed_on_pyat(tmp_path, FIXED_RF, shift_m=50e-6) as (ring, service):
        service.wait(lambda status: status.writes >= 30 or status.mode != "closed")
        settled_m, settled_rad = ring.orbit_m, ring.kicks_rad
        status = service.wait(lambda s: s.writes >= 50 or s.mode != "closed")
        assert status.mode == "closed", status.reason
        assert not status.unconnected, "the disabled RF row is no fault"
        assert np.std(settled_m) < 0.3 * np.std(ring.uncorrected_m)
        assert np.abs(ring.orbit_m - settled_m).max() < 2e-6
        assert np.abs(ring.kicks_rad - settled_rad).max() < 1e-6
