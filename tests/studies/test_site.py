import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.assembly import assemble
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.store.devices import read_devices


def init(*arguments):
    return CliRunner().invoke(
        command_tree(), ["init", *map(str, arguments)], catch_exceptions=False
    )


def test_every_loop_of_the_default_site_assembles_on_simulated_pvs(tmp_path):
    init(tmp_path / "new" / "site")
    loops = load_config(tmp_path / "new" / "site" / "beamhelm.toml").loops
    parts = {name: assemble(loop) for name, loop in loops.items()}
    assert [loop.kind for loop in loops.values()] == ["orbit", "latent", "seek"]
    np.testing.assert_allclose(parts["orbit"].response, load_ring().response, rtol=1e-10)
    assert all(signal.pv.startswith("SIM:") for signal in parts["orbit"].wiring.signals)


def test_the_configuration_leads_back_to_the_same_ring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_ring().lattice.save("my ring.json")
    init("site", "--lattice", "my ring.json", "--bpms", "BPM_01,BPM_08", "--correctors", "QF_01")
    (loop,) = load_config(Path("site", "beamhelm.toml")).loops.values()
    ring = load_ring(loop.ring.lattice, loop.ring.bpms, loop.ring.correctors)
    parts = assemble(loop)
    np.testing.assert_allclose(parts.response, ring.response, rtol=1e-10)
    assert [one.element for one in parts.wiring.sensors[:3]] == ["BPM_01#1", "BPM_08#1", "BPM_01#2"]
    with pytest.raises(BeamhelmError, match="there is no 'lsq'; there are svd, least-squares"):
        assemble(loop.model_copy(update={"controller": "lsq"}))


def test_nothing_is_written_beside_a_file_that_exists(tmp_path):
    (tmp_path / "response.csv").write_text("mine")
    with pytest.raises(BeamhelmError, match=r"already holds response\.csv"):
        init(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_manuals_device_table_reads(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "orbit.md").read_text()
    (tmp_path / "devices.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    assert [one.scale for one in read_devices(tmp_path / "devices.csv").actuators] == [
        1e-3,
        1e-4,
        1e6,
    ]
