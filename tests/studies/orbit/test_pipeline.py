import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.orbit.learned.model import load_model
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.store.dataset import Dataset
from beamhelm.store.sdds import read_sdds
from beamhelm.studies.executor import Workers, sample_rng
from beamhelm.studies.orbit.cases import FULL, Contender, named
from beamhelm.studies.orbit.ensembles import Ensembles
from beamhelm.studies.orbit.evaluate import evaluate, summarise
from beamhelm.studies.orbit.trial import MachineTrial, Scenario


def beamhelm(*words):
    return CliRunner().invoke(command_tree(), list(map(str, words)), catch_exceptions=False).stdout


def rows(folder):
    return Dataset.open(folder, "orbit").read()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orbit") / "data"
    beamhelm("generate", "orbit", folder, "--samples", 9, "--workers", 1)
    assert "50 machines, and 6 hard" in beamhelm(
        "generate", "orbit", folder, "--samples", 50, "--workers", 1
    )
    return folder


def test_a_resumed_set_is_the_same_as_one_made_at_once(data, tmp_path):
    beamhelm("generate", "orbit", tmp_path, "--samples", 12, "--workers", 1)
    for name, array in rows(tmp_path).items():
        assert np.array_equal(array, rows(data)[name][:13])
    with pytest.raises(BeamhelmError, match="begun with"):
        beamhelm("generate", "orbit", tmp_path, "--correctors", "CH_01")


def test_each_machine_is_corrected_in_eleven_steps_and_split_whole(data):
    machines = Ensembles.read(Dataset.open(data, "orbit"))
    sizes = machines.usual.orbits.std(axis=2)
    assert machines.last == 11
    assert not machines.kicks[:, 0].any()
    assert np.median(sizes[:, 0]) > 500e-6
    assert sizes[:, 11].max() < 80e-6
    assert [len(part.usual) for part in machines.split()] == [36, 9, 5]


def test_a_trained_model_is_evaluated_and_reported(data, tmp_path):
    trained, report = tmp_path / "model", tmp_path / "report"
    assert "NMAE" in beamhelm("train", "orbit", data, trained, "--epochs", 1)
    with pytest.raises(BeamhelmError, match="already holds a model"):
        beamhelm("train", "orbit", data, trained)
    weights = load_model(trained).bundle.parts
    tuned, untuned = (
        weights[name]["layers.1.weight"] for name in ("paper-cnn", "paper-cnn-untuned")
    )
    assert not np.array_equal(tuned, untuned)
    options = ("--model", trained, "--samples", 2, "--json", "--out", report)
    scores = json.loads(beamhelm("evaluate", "orbit", *options))
    assert {"svd", "paper-cnn", "paper-cnn-untuned", "mlp", "neural"} < scores["controllers"].keys()
    auto = scores["controllers"]["auto"]
    assert auto["steady_rms_um"] == pytest.approx(scores["floor_rms_um"], rel=0.01)
    assert auto["first_step_excess_um"]["p95"] >= auto["first_step_excess_um"]["median"] > 0
    assert json.loads((report / "results.json").read_text()) == scores
    assert len(list(report.glob("*.png"))) == 3
    with pytest.raises(BeamhelmError, match="not empty"):
        beamhelm("evaluate", "orbit", *options)


@pytest.mark.parametrize("case", FULL, ids=lambda case: case.name)
def test_auto_holds_in_every_case(ring, orbit_model, case):
    contenders = tuple(
        one for one in case.contenders if one is case.contenders[0] or one.name == "auto"
    )
    results = evaluate(ring, orbit_model, [replace(case, contenders=contenders)], 3, 7, Workers(1))
    svd, auto = summarise(results)["controllers"].values()
    assert (auto["lost"], auto["tripped"], auto["wrong_bpms"]) == (0, 0, 0)
    if case.name in ("saturated", "jump") or case.steps == 1:
        assert auto["steady_excess_um"]["p95"] < svd["steady_excess_um"]["p95"]
    else:
        assert auto["at_the_floor"] == 3
        assert auto["mean_steps"] <= svd["mean_steps"]


def test_elegants_machines_are_imported_and_can_be_trained_on(ring, sdds, tmp_path):
    assert "5 machines" in beamhelm("import", "orbit", sdds / "ens.orb", tmp_path / "data")
    imported = rows(tmp_path / "data")
    assert imported["kicks"][0, 1, 24:] == pytest.approx(
        read_sdds(sdds / "ens.cor")[1].columns["Kick"]
    )
    moved = imported["orbits"][:, 1] - imported["orbits"][:, 0]
    assert (moved - imported["kicks"][:, 1] @ ring.response.T).std() < 0.3 * moved.std()
    for name, source in (("root", sdds / "ens"), ("folder", sdds)):
        beamhelm("import", "orbit", source, tmp_path / name)
        assert np.array_equal(rows(tmp_path / name)["orbits"], imported["orbits"])
    beamhelm("train", "orbit", tmp_path / "data", tmp_path / "model", "--neural-only")
    options = ("--model", tmp_path / "model", "--samples", 2, "--json")
    assert (
        json.loads(beamhelm("evaluate", "orbit", *options))["controllers"]["auto"]["at_the_floor"]
        == 2
    )


@pytest.mark.parametrize(
    ("stand_in", "cause"), [(None, "no such file"), ("ideal.hrm", "no Step"), ("ens.ele", "SDDS")]
)
def test_a_bad_elegant_run_is_named_and_leaves_nothing(sdds, tmp_path, stand_in, cause):
    shutil.copy(sdds / "ens.orb", tmp_path)
    if stand_in:
        shutil.copy(sdds / stand_in, tmp_path / "ens.cor")
    with pytest.raises(BeamhelmError, match=rf"ens\.cor.*{cause}"):
        beamhelm("import", "orbit", tmp_path / "ens.orb", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_the_learned_controllers_load_neither_torch_nor_pyat():
    imports = "import sys, beamhelm.loops.orbit.learned.assembly"
    code = f"{imports}; sys.exit(bool({{'torch', 'at'}} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("index", [48, 61])
def test_sextupoles_are_not_left_in_the_learnt_matrix(ring, orbit_model, index):
    """On these hard machines the loop used to stall above the floor."""
    (case,), rng = named(["hard-in-service"]), sample_rng(2029, index, 2)
    scenario = Scenario.of(case, ring, orbit_model)
    trial = MachineTrial(scenario, draw_plant(ring, rng, case.error_scale), rng)
    assert trial.run(Contender("least-squares", "least-squares")).steps_to_the_floor < 20
