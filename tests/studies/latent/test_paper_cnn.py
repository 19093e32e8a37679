"""Training the convolutional model."""

import numpy as np
import pytest

from beamhelm.core.beam import total_variation
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.studies.executor import Workers
from beamhelm.studies.latent import scoring
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.generate import generate
from beamhelm.studies.latent.paper import convergence, incoming, landscape
from beamhelm.studies.latent.paper.workbench import Workbench
from beamhelm.studies.latent.train import TrainingOptions, split, train
from beamhelm.studies.training import epochs
from beamhelm.studies.training.checkpoint import TrainingRun

RECIPE = TrainingOptions(epochs=24, architecture="paper-cnn", image_epochs=2)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cnn")
    # With 20 pixels the decoder's last layer does not give the images' own size.
    small = {"particles": 4096, "pixels": 20, "workers": Workers(1)}
    generate(folder / "beams", "facet2-spots", samples=55, vary=["L2_phase", "ring"], **small)
    data = split(folder / "beams", None, None)
    train(data, folder / "model", RECIPE)
    return data, folder / "model"


def test_it_draws_unseen_beams_better_than_the_mean_shape_does(trained):
    (data, path), errors = trained, []
    model, beams = load_model(path), data.beams
    mean = beams.shapes(data.rows).mean(axis=0)
    for row in data.test_rows:
        truth, latent = beams.beam(row), model.encode(beams.settings[[row]], beams.images([row]))[0]
        window = truth.centroid, truth.size
        errors.append([total_variation(truth, *window, s) for s in (model.shapes(latent), mean)])
    drawn, plain = np.mean(errors, axis=(0, 2, 3))
    assert drawn < 0.9 * plain


def test_a_loop_on_it_takes_the_papers_method_by_default(trained, rig):
    loop = LatentLoop(model=trained[1], cameras=rig.config().cameras, es={"steps": 7})
    assert (loop.tracker, loop.es.cost, loop.es.steps) == ("es", "overlap", 7)


def test_training_resumes_to_the_same_model(trained, tmp_path, monkeypatch):
    save, saved = TrainingRun.save, []

    def interrupted(run, path):
        save(run, path)
        saved.append(path.name)
        if path.name == "decoder" and run.epoch == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(epochs, "CHECKPOINT_EVERY_S", 0.0)
    monkeypatch.setattr(
        TrainingRun, "save", lambda run, path: run.epoch % 6 > 1 or interrupted(run, path)
    )
    with pytest.raises(KeyboardInterrupt):
        train(trained[0], tmp_path / "model", RECIPE)
    saved.clear()
    train(trained[0], tmp_path / "model", RECIPE)
    assert set(saved) <= {"decoder"}
    assert load_model(tmp_path / "model").digest == load_model(trained[1]).digest
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_studies_run_on_it(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(incoming, "STEPS", 50)
    monkeypatch.setattr(scoring, "_BEAMS_IN_THE_MEAN", 10)
    monkeypatch.setattr(convergence, "STEPS", 60)
    monkeypatch.setattr(convergence, "PAPER_STEPS", {2: 40, 3: 150})
    monkeypatch.setattr(landscape, "_GRID", 5)
    source = BeamSource(trained[1], particles=8192)
    monkeypatch.setattr(Workbench, "source", lambda *_: source)
    _, cases = incoming.study(source, 1, Workers(1))
    assert cases["camera"]["unseen"] < cases["mean image"]["unseen"]
    bench = Workbench(tmp_path, "", None, 1, Workers(1), ["paper-cnn"])
    _, runs = convergence.study(bench, 1, 0)
    assert runs["paper-cnn, 2 dimensions, the paper's cost"]["lowest_cost"] < 0.3
    _, costs = landscape.study(bench, 1, 0)
    assert costs["paper-cnn, all TCAVs, eq. 4.4"]["arrived"] == 1
