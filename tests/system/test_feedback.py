"""`feedback` loops on a real IOC, whose records hold the physics."""

import numpy as np
import pytest

from rig.ioc import Ioc, record
from rig.service import Service
from rig.waiting import until

LOOP = """
[loops.{name}]
kind = "feedback"
period_s = 0.1
devices = "{name}.csv"
{response}
permits = [{{ pv = "SR:CURRENT", min = 5.0 }}]
"""
TUNES = """name,kind,pv,readback_pv,unit,min,max,max_step,target
QX,sensor,SR:TUNE:X,,,,,,0.299
QY,sensor,SR:TUNE:Y,,,,,,0.160
QF,actuator,SR:QF:SP,SR:QF:RB,A,-20,20,0.2,
QD,actuator,SR:QD:SP,SR:QD:RB,A,-20,20,0.2,
"""


def supply(pv, unit):
    text = record("ao", f"{pv}:SP", VAL=0, PINI="YES", EGU=unit, FLNK=f"{pv}:RB")
    return text + record("calc", f"{pv}:RB", INPA=f"{pv}:SP", CALC="A", EGU=unit)


def monitor(pv, formula, inputs, unit=""):
    links = {f"INP{letter}": name for letter, name in zip("ABCDE", inputs, strict=False)}
    return record("calc", pv, SCAN=".1 second", CALC=formula, EGU=unit, **links)


@pytest.fixture
def start(tmp_path, stack):
    def begin(name, database, table, matrix):
        database += record("ao", "SR:CURRENT", VAL=200, PINI="YES")
        database += record("ao", "SR:DRIFT", VAL=0, PINI="YES")
        ioc = stack.enter_context(Ioc(tmp_path, database))
        (tmp_path / f"{name}.csv").write_text(table)
        (tmp_path / "matrix.csv").write_text(matrix or "")
        loop = LOOP.format(name=name, response='response = "matrix.csv"' * bool(matrix))
        return ioc, stack.enter_context(Service(tmp_path, loop, [ioc]))

    return begin


def tunes(start, matrix):
    inputs = ("SR:QF:RB", "SR:QD:RB", "SR:DRIFT")
    database = supply("SR:QF", "A") + supply("SR:QD", "A")
    database += monitor("SR:TUNE:X", ".31+.021*A-.006*B+.001*A*A+C+1e-5*RNDM", inputs)
    database += monitor("SR:TUNE:Y", ".15-.007*A+.018*B-C/2+1e-5*RNDM", inputs)
    return start("tune", database, TUNES, matrix)


def reaches(ioc, **wanted):
    until(lambda: all(abs(ioc.get(f"SR:TUNE:{p}") - v) < 1e-4 for p, v in wanted.items()))


def test_two_families_hold_two_tunes_through_a_drift_and_a_new_target(start):
    ioc, service = tunes(start, "name,QF,QD\nQX,0.02,-0.005\nQY,-0.008,0.02\n")
    assert service.cli("check").returncode == 0
    assert "QX from 0.31" in service.order("mode", "tune", mode="closed").message
    reaches(ioc, X=0.299, Y=0.16)
    ioc.put("SR:DRIFT", 0.004)
    service.ticks(3, "tune")
    reaches(ioc, X=0.299, Y=0.16)
    assert "--yes" in service.cli("set", "tune", "target.QX=0.49").stderr
    assert service.cli("set", "tune", "target.qx=0.305").returncode == 0
    reaches(ioc, X=0.305, Y=0.16)
    status = service.status("tune")
    assert (status.mode, status.trips, status.rms_m) == ("closed", 0, {})
    assert " 0 ticks differ" in service.cli("replay", "tune").stdout


def test_a_matrix_of_the_wrong_sign_trips_before_the_tunes_have_moved_far(start):
    ioc, service = tunes(start, "name,QF,QD\nQX,-0.02,0.005\nQY,0.008,-0.02\n")
    service.close_loop("tune")
    assert "worse" in service.wait(lambda status: status.mode == "tripped", "tune").reason
    assert abs(ioc.get("SR:TUNE:X") - 0.31) < 0.002


def test_a_transfer_line_is_steered_with_a_matrix_that_the_loop_measures_itself(start):
    """Drifts only, so each reading is the sum of the kicks upstream times their distance."""
    kickers_m, bpms_m, units = (0.0, 4.0, 9.0), (3.0, 8.0, 14.0), ("mm", "um", "mm")
    inputs = [*(f"TL:COR{i}:RB" for i in range(3)), "SR:DRIFT"]
    database = "".join(supply(f"TL:COR{i}", "mrad") for i in range(3))
    table = "name;kind;pv;readback_pv;unit;min;max;max_step;target\n"
    table += "".join(f"C{i};actuator;TL:COR{i}:SP;TL:COR{i}:RB;mrad;-2;2;0,1;\n" for i in range(3))
    for i, (at_m, unit) in enumerate(zip(bpms_m, units, strict=True)):
        kicks = "".join(f"+{max(at_m - s, 0)}*{k}" for s, k in zip(kickers_m, "ABC", strict=True))
        formula = f"{1000 if unit == 'um' else 1}*(0.5+{0.1 * at_m:.1f}{kicks}+1e-4*RNDM)"
        database += monitor(f"TL:BPM{i}", formula, inputs, unit)
        table += f"B{i};sensor;TL:BPM{i};;{unit};;;;0\n"
    ioc, service = start("line", database, table, None)

    refused = service.submit("mode", "line", mode="closed", confirm=True)
    assert "no response matrix" in refused.message
    out = service.folder / "measured.csv"
    measured = service.cli("response", "measure", "line", "--out", out, "--average", 1)
    assert measured.returncode == 0, measured.stderr
    service.order("load", "line", response=out)
    service.close_loop("line")
    positions_mm = lambda: np.array([ioc.get(f"TL:BPM{i}") for i in range(3)]) * (1, 1e-3, 1)  # noqa: E731
    until(lambda: np.abs(positions_mm()).max() < 2e-3)
    assert service.status("line").trips == 0
