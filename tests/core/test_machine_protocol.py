"""What the guard may assume of any `Machine`. A replay's own is held to its recording instead."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from beamhelm.core.config.guard import Condition
from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.core.snapshot import INVALID, NO_ALARM
from beamhelm.core.tick import Approved
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.engine.memory import MemoryMachine
from beamhelm.epics.machine import EpicsMachine
from rig.ioc import Ioc, record
from rig.waiting import until

DATABASE = (
    record("ao", "A", VAL=0, PINI="YES")
    + record("ao", "B", VAL=0, PINI="YES", FLNK="B:RB")
    + record("calc", "B:RB", INPA="B", CALC="A", PINI="YES")
    + record("calc", "SUM", INPA="A", INPB="B", CALC="A+2*B+7", SCAN=".1 second")
    + record("ai", "NEVER")
    + record("ao", "BEAM", VAL=3, PINI="YES")
    + record("ao", "ON", VAL=4, PINI="YES")
    + record("ao", "OUT")
)


def wiring_of(prefix):
    limits = {"unit": "mm", "scale": 1e-3, "low": -1, "high": 1, "max_step": 1}
    switches = (Condition(pv=f"{prefix}ON", equals=4),)
    return Wiring(
        (Sensor("sum", f"{prefix}SUM", "mm", 1e-3), Sensor("never", f"{prefix}NEVER")),
        (
            Actuator("a", f"{prefix}A", **limits, switches=switches),
            Actuator("b", f"{prefix}B", **limits, readback_pv=f"{prefix}B:RB"),
        ),
        (Condition(pv=f"{prefix}BEAM", min=1),),
        outputs={"size": f"{prefix}OUT"},
    )


def keeps_the_protocol(machine, wiring, output):
    def read_with_sum(value):
        snapshot = machine.read()
        return np.isclose(snapshot.values[wiring.sensor_rows][0], value) and snapshot

    def groups(snapshot):
        return {name: snapshot.values[rows].tolist() for name, rows in wiring.rows.items()}

    until(lambda: (machine.read().severities <= INVALID).all())
    first = until(lambda: read_with_sum(7e-3))
    assert set(machine.describe()) == set(wiring.channels)
    assert machine.describe() is machine.describe()
    assert first.values.shape == first.stamps_s.shape == (len(wiring.signals),)
    assert first.severities[wiring.sensor_rows].tolist() == [NO_ALARM, INVALID]
    assert (groups(first)["conditions"], groups(first)["helpers"]) == ([3], [4])

    # Only what is named as moved is put, in the PV's own unit.
    machine.write(Approved(np.array([0.5, 2e-3]), (1,), {"size": np.array([6.0])}))
    later = until(lambda: read_with_sum(11e-3))
    assert groups(later)["setpoints"] == groups(later)["readbacks"] == pytest.approx([0, 2e-3])
    until(lambda: output() == 6 and not machine.read().puts_pending)
    assert not later.puts_failed
    assert later.time_s > first.time_s
    assert later.stamps_s[wiring.sensor_rows][0] > first.stamps_s[wiring.sensor_rows][0]
    # The recorder and the guard keep earlier snapshots.
    assert groups(first)["setpoints"] == [0, 0]


def test_in_memory():
    wiring = wiring_of("")
    machine = MemoryMachine(wiring, lambda at, _: (np.array([at @ [1, 2] + 7e-3, np.nan]), {}))
    machine.conditions[:], machine.helpers[:] = 3, 4
    keeps_the_protocol(machine, wiring, lambda: machine.outputs["size"])


def over_epics(folder, prefix):
    with Ioc(folder, DATABASE, pva=bool(prefix)) as ioc:
        os.environ.update(loopback_environment(free_port(), ioc.port))
        os.environ["EPICS_PVA_ADDR_LIST"] = f"127.0.0.1:{ioc.search_port}"
        wiring = wiring_of(prefix)
        machine = EpicsMachine(wiring, 5.0)
        try:
            keeps_the_protocol(machine, wiring, lambda: ioc.get("OUT"))
        finally:
            machine.close()


@pytest.mark.parametrize("prefix", ["", "pva://"], ids=["ca", "pva"])
def test_over_epics(tmp_path, prefix):
    # libca reads the environment only once in a process.
    script = (
        "import pathlib, runpy, sys; "
        f"runpy.run_path({__file__!r})['over_epics'](pathlib.Path(sys.argv[1]), sys.argv[2])"
    )
    tests = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", script, tmp_path, prefix], cwd=tests, check=True)
