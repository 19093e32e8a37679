"""The report of a trip, on pyAT's own closed orbit."""

import re
import shutil

import at
import pytest

from beamhelm.studies.postmortem.diagnosis import diagnose
from beamhelm.studies.postmortem.incident import find_incident
from rig.recorded import RecordedLoop


def test_the_report_names_the_quadrupole_that_moved(on_pyat, small_site, tmp_path):
    folder = shutil.copytree(small_site, tmp_path / "site")
    with RecordedLoop(folder, on_pyat.sense, (folder / "beamhelm.toml").read_text()) as run:
        run.machine.conditions[:] = [100.0, 0.0]
        run.ticks(12).closed().ticks(30)
        at.shift_elem([one for one in on_pyat.lattice if one.FamName == "QD"][6], 0, 20e-6)
        run.ticks(5).machine.conditions[0] = 0
        run.ticks(1)
    diagnosis = diagnose(find_incident(run.folder, None, pytest.fail))
    assert (diagnosis.cause.culprit, diagnosis.first.source) == ("outside", "motion")
    kick_urad = re.match(r"in y, a kick of (\S+) urad at QD#7 ", diagnosis.kick[0])[1]
    assert float(kick_urad) == pytest.approx(1.9 * 0.3 * 20, rel=0.08)
