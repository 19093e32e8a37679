import json
import re
import shutil
from pathlib import Path

import at
import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.assembly import assemble
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.store.devices import read_devices
from beamhelm.studies.site import loop_ring

CASES = Path(__file__).parents[1] / "data" / "lattices"


def run(*arguments):
    return CliRunner().invoke(command_tree(), list(map(str, arguments)), catch_exceptions=False)


def init(*arguments):
    return run("init", *arguments)


def test_every_loop_of_the_default_site_assembles_on_simulated_pvs(tmp_path):
    init(tmp_path / "new" / "site")
    loops = load_config(tmp_path / "new" / "site" / "beamhelm.toml").loops
    parts = {name: assemble(loop) for name, loop in loops.items()}
    assert [loop.kind for loop in loops.values()] == ["orbit", "latent", "feedback"]
    np.testing.assert_allclose(parts["orbit"].response[:, :-1], load_ring().response, rtol=1e-10)
    assert all(signal.pv.startswith("SIM:") for signal in parts["orbit"].wiring.signals)


def test_the_rf_row_is_written_disabled(tmp_path):
    init(tmp_path, "--lattice", CASES / "fixed-rf.lte")
    parts = assemble(load_config(tmp_path / "beamhelm.toml").loop("orbit"))
    rf = parts.wiring.actuators[-1]
    assert (rf.unit, rf.enabled) == ("Hz", False)
    assert rf.low < 499654096.67 < rf.high
    lattice = at.load_lattice(CASES / "fixed-rf.lte")
    longer_m = -10 * lattice.circumference / 499654096.67
    orbit = lattice.find_sync_orbit(longer_m, at.Monitor)[1][:, 0]
    np.testing.assert_allclose(10 * parts.response[:32, -1], orbit, rtol=1e-3)


def test_a_site_with_its_strength_files_can_be_moved(tmp_path):
    decks = tmp_path / "decks"
    (decks / "sr").mkdir(parents=True)
    deck = (CASES / "ring.madx").read_text().replace("k1=2.0", "k1:=kqf").replace("=-1.8", ":=kqd")
    (decks / "sr" / "ring.madx").write_text(f'call, file="../qf.str";\n{deck}')
    (decks / "qf.str").write_text("kqf = 2.0;")
    (decks / "qd.str").write_text("kqd = -1.8;")
    init(tmp_path / "a", "--lattice", decks / "sr" / "ring.madx", "--strengths", decks / "qd.str")
    shutil.rmtree(decks)
    loop = load_config((tmp_path / "a").rename(tmp_path / "b") / "beamhelm.toml").loop("orbit")
    np.testing.assert_allclose(loop_ring(loop).response, assemble(loop).response, atol=1e-9)


@pytest.mark.parametrize("keep_elements", [True, False])
def test_a_model_trained_for_a_site_has_its_names_and_moves_with_it(tmp_path, keep_elements):
    site = tmp_path / "site"
    init(site, "--lattice", CASES / "one-plane-correctors.lte")
    for file in (site / "devices.csv", site / "response.csv"):
        file.write_text(re.sub(r"\b(BPM|COR)(\d+)([XY])\b", r"SR-\3\1-\2", file.read_text()))
    header, *rows = (site / "devices.csv").read_text().splitlines()
    rows = rows[:0:-1] if keep_elements else [row.rpartition(",")[0] for row in rows]
    (site / "devices.csv").write_text("\n".join([header, *rows]))
    config = ["--config", site / "beamhelm.toml", "--workers", 1]
    run("generate", "orbit", tmp_path / "data", "--samples", 20, *config)
    run("train", "orbit", (tmp_path / "data").rename(site / "data"), site / "m", "--neural-only")
    config[1] = site.rename(tmp_path / "moved") / "beamhelm.toml"
    model = tmp_path / "moved" / "m"
    loop = load_config(config[1]).loop("orbit")
    assemble(loop.model_copy(update={"controller": "auto", "model": model}))
    report = run("evaluate", "orbit", "--model", model, "--samples", 2, "--json", *config)
    assert json.loads(report.stdout)["controllers"]["auto"]["lost"] == 0


def test_the_configuration_leads_back_to_the_same_ring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_ring().lattice.save("my ring.json")
    init("site", "--lattice", "my ring.json", "--bpms", "BPM_01,BPM_08", "--correctors", "QF_01")
    (loop,) = load_config(Path("site", "beamhelm.toml")).loops.values()
    parts = assemble(loop)
    np.testing.assert_allclose(parts.response[:, :-1], loop_ring(loop).response, rtol=1e-10)
    assert [one.element for one in parts.wiring.sensors[:3]] == ["BPM_01#1", "BPM_08#1", "BPM_01#2"]
    with pytest.raises(BeamhelmError, match="there is no 'lsq'; there are svd, least-squares"):
        assemble(loop.model_copy(update={"controller": "lsq"}))


def test_nothing_is_written_beside_a_file_that_exists(tmp_path):
    (tmp_path / "response.csv").write_text("mine")
    with pytest.raises(BeamhelmError, match=r"already holds response\.csv"):
        init(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_manuals_device_table_reads(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "device-table.md").read_text()
    (tmp_path / "devices.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    assert [one.scale for one in read_devices(tmp_path / "devices.csv").actuators] == [
        1e-3,
        1e-4,
        1e6,
    ]
