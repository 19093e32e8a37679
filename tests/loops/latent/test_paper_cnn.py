"""A loop on the shipped convolutional model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from beamhelm.core.config.file import load_config
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.model_names import PAPER_CNN, locate
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.coverage import check_quantities
from beamhelm.studies.latent.scoring import latent_errors
from beamhelm.studies.latent.watch import Watch
from beamhelm.studies.replay import replay
from rig.ioc_camera import camera_table
from rig.recorded import RecordedLoop

LOOP = '[loops.latent]\nkind = "latent"\nmodel = "paper-cnn"\n'
CAMERA = '[loops.latent.cameras.cam]\nplace = "IP"\nprefix = "CAM:"\n'


@pytest.fixture(scope="module")
def source():
    return BeamSource(locate(Path(PAPER_CNN)), seed=11, particles=65_536)


def test_its_name_brings_the_papers_method_unless_a_folder_has_that_name(tmp_path):
    (tmp_path / "beamhelm.toml").write_text(LOOP + CAMERA)
    loop = load_config(tmp_path / "beamhelm.toml").loops["latent"]
    assert (loop.tracker, loop.es.cost, loop.es.start) == ("es", "overlap", "encoder")
    (tmp_path / PAPER_CNN).mkdir()
    assert load_config(tmp_path / "beamhelm.toml").loops["latent"].model == tmp_path / PAPER_CNN


def test_the_encoder_sees_the_pattern_of_the_spot(source):
    model = source.rig.model
    line, rng = model.beamline, np.random.default_rng(0)
    hollow = np.where(np.array(line.input_names) == "ring", 0.9, line.nominal)
    ring, plain = (source.simulate(settings, rng).beam for settings in (hollow, line.nominal))
    right, wrong = model.encode(np.array([line.nominal] * 2), np.array([ring.image, plain.image]))
    errors = latent_errors(model, ring, right)
    assert errors.mean() < 0.14
    assert (latent_errors(model, ring, wrong) - errors).max() > 0.1


def test_auto_claims_no_transverse_quantity_that_the_unseen_spot_decides(source):
    rig, held = source.rig, []
    for index in range(4):
        truth = source.truth(index)
        frames = rig.render(truth, rig.cameras, 0, np.random.default_rng(index))
        estimate = Watch(rig.model, rig.config()).pulse(frames).estimate
        checks = check_quantities(rig.model, truth.beam, estimate)
        held += [one.held for key, one in checks.items() if "emittance" in key and one.half_width]
    assert np.mean(held) > 0.75


def test_a_recorded_loop_finds_the_beam_and_replays_exactly(source, tmp_path):
    rig, truth = source.rig, source.truth(0)
    signals = rig.render(truth, ["TCAV-IP", "incoming"], 0, np.random.default_rng(0))
    frames = {"cam": signals["TCAV-IP"], "incoming": signals["incoming"]}
    cam, incoming = (
        camera_table(one.model_dump(exclude_defaults=True) | {"screen_in": None})
        for one in (rig.config().cameras["TCAV-IP"], rig.incoming)
    )

    def sense(_, time_s):
        return np.zeros(0), {name: Waveform(data, time_s) for name, data in frames.items()}

    toml = LOOP + cam + incoming.replace("cameras.cam", "incoming")
    with RecordedLoop(tmp_path, sense, toml) as recorded:
        found = recorded.ticks(10).loop.last.proposal.estimate.quantities
    assert found["residual"].value < 0.6 * found["untuned_residual"].value
    assert found["BC11:size_y"].value == pytest.approx(truth.beam.size[0, 2], rel=0.05)
    result = replay(Recording(recorded.folder))
    assert (result.ticks, result.differing) == (10, 0)


def test_without_torch_only_this_model_is_refused_and_the_extra_is_named():
    code = """
import sys
sys.modules["torch"] = None
from beamhelm.loops.latent.assembly import assemble
from beamhelm.loops.latent.config import LatentLoop
for model in (None, "paper-cnn"):
    assemble(LatentLoop(model=model, cameras={"c": {"place": "IP", "prefix": "C"}}))
    print(model)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "None\n"
    assert "install Beamhelm with its `train` extra" in result.stderr
