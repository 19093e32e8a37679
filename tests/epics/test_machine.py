"""One suite for both protocols' clients, against a real IOC."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.core.snapshot import DISCONNECTED, TOO_SHORT
from beamhelm.core.tick import Approved
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.epics.machine import EpicsMachine
from rig.ioc import Ioc, record
from rig.waiting import until

DATABASE = (
    record("ao", "FAST")
    + record("longout", "WHOLE")
    + record("ao", "SLOW", OUT="SUPPLY.A PP")
    + record("calcout", "SUPPLY", CALC="A", ODLY=1000)
    + record("waveform", "ARRAY", FTVL="DOUBLE", NELM=4, INP=[1.0, 2.0], PINI="YES")
)


def exercise(folder, prefix):
    def write(*moved):
        machine.read()
        machine.write(Approved(np.array([0.5, 2.9, 0.25]), moved))

    def failures():
        return until(lambda: dict(machine.read().puts_failed))

    limits = {"low": -9, "high": 9, "max_step": 9}
    wiring = Wiring(
        tuple(Sensor(f"E{n}", f"{prefix}ARRAY[{n}]", scale=10) for n in (1, 2)),
        tuple(Actuator(name, prefix + name, **limits) for name in ("FAST", "WHOLE", "SLOW")),
    )
    with Ioc(Path(folder), DATABASE, pva=bool(prefix)) as ioc:
        os.environ.update(loopback_environment(free_port(), ioc.port))
        os.environ["EPICS_PVA_ADDR_LIST"] = f"127.0.0.1:{ioc.search_port}"
        machine = EpicsMachine(wiring, 5.0)
        until(lambda: (machine.read().severities <= TOO_SHORT).all())
        assert len(machine.describe()) == 4
        snapshot = machine.read()
        np.testing.assert_array_equal(snapshot.values[wiring.sensor_rows], [20, np.nan])
        assert snapshot.severities[wiring.sensor_rows].tolist() == [0, TOO_SHORT]

        write(0, 1, 2)
        until(lambda: machine.read().puts_pending == (f"{prefix}SLOW",))
        assert (ioc.get("FAST"), ioc.get("WHOLE")) == (0.5, 3)
        if not prefix:  # Over pvAccess an IOC does not report this refusal.
            ioc.put("FAST.DISP", 1)
            write(0, 2)
            assert list(failures()) == ["FAST"]
            ioc.put("FAST.DISP", 0)
            write(0)
            until(lambda: machine.read().puts_pending == ("SLOW",))

        ioc.stop()
        assert list(failures()) == [f"{prefix}SLOW"]
        until(lambda: (machine.read().severities == DISCONNECTED).all())
        assert machine.read().puts_pending == ()
        machine.close()


@pytest.mark.parametrize("prefix", ["", "pva://"])
def test_puts_complete_stay_pending_or_fail(tmp_path, prefix):
    # libca reads the environment only once in a process.
    script = f"import runpy, sys; runpy.run_path({__file__!r})['exercise'](*sys.argv[1:])"
    tests = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", script, tmp_path, prefix], cwd=tests, check=True)
