"""The manual's kind of loop, installed as a package of its own and run on a real IOC."""

import os
import re
import tomllib
from pathlib import Path

import numpy as np

from rig.ioc import Ioc, record
from rig.service import Service
from rig.waiting import until

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
DATABASE = (
    record("ao", "RF:WATER:FLOW", VAL=5, PINI="YES")
    + record("ao", "RF:HEATER:SP", VAL=20, PINI="YES", EGU="W", FLNK="RF:HEATER:LOG")
    + record("compress", "RF:HEATER:LOG", ALG="Circular Buffer", NSAM=1000, INP="RF:HEATER:SP")
    + record(
        "calc", "RF:CAVITY:TEMP", SCAN=".1 second", INPA="RF:HEATER:SP", CALC="25+A/5", EGU="C"
    )
)


def blocks(language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGE)


def install(folder):
    """What pip would leave: the module, and the entry point in its metadata."""
    metadata = folder / "thermostat-1.0.dist-info"
    metadata.mkdir(parents=True)
    (folder / "thermostat.py").write_text(blocks("python")[0])
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: thermostat\nVersion: 1.0\n")
    ((group, entries),) = tomllib.loads(blocks("toml")[0])["project"]["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def test_a_kind_from_another_package_runs_under_the_guard(tmp_path, stack):
    install(tmp_path / "site-packages")
    ioc = stack.enter_context(Ioc(tmp_path, DATABASE))
    service = Service(tmp_path, blocks("toml")[1], [ioc])
    paths = [str(tmp_path / "site-packages"), *filter(None, [os.environ.get("PYTHONPATH")])]
    service.environment["PYTHONPATH"] = os.pathsep.join(paths)
    stack.enter_context(service)

    for line in blocks("sh")[0].splitlines():
        result = service.cli(*line.split()[1:])
        assert result.returncode == 0, result.stderr
    until(lambda: abs(ioc.get("RF:CAVITY:TEMP") - 36) <= 0.1)
    assert 4.9 < np.abs(np.diff(ioc.get_all("RF:HEATER:LOG"))).max() <= 5
    assert "from 20 to 60" in service.cli("set", "cavity", "target=90").stderr

    ioc.put("RF:WATER:FLOW", 0)
    assert "RF:WATER:FLOW" in service.wait(lambda s: s.mode == "tripped", "cavity").reason
    assert " 0 ticks differ" in service.cli("replay", "cavity").stdout
