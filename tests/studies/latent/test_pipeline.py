"""The commands, from a small data set to a report."""

import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.beam import ZE, Z
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.models.filament import FilamentHead
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.plant import load_plant
from beamhelm.loops.latent.models.signature import WAVES, signature, stretched_signature
from beamhelm.loops.latent.models.tower import Tower
from beamhelm.store.beams import BeamSet
from beamhelm.store.bundle import save_bundle
from beamhelm.studies.executor import Workers
from beamhelm.studies.latent.generate import generate
from beamhelm.studies.latent.training import network
from beamhelm.studies.latent.training.filament import draw_points, train_filament
from beamhelm.studies.training.epochs import seeded, to_arrays


def cli(*words):
    return CliRunner().invoke(command_tree(), list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("latent")
    small = {"particles": 4096, "pixels": 32, "workers": Workers(1)}
    generate(folder / "beams", samples=100, vary=["L1_phase", "L2_phase"], **small)
    cli("train", "latent", folder / "beams", folder / "low-rank-2", "--epochs", 60)
    return folder


def test_a_trained_model_tracks_beams_that_it_has_not_seen(folder):
    model = load_model(folder / "low-rank-2")
    assert (model.size, model.card.beams) == (2, 90)
    assert np.cov(model.examples.T) == pytest.approx(np.eye(2), abs=1e-3)
    options = ("--samples", 2, "--workers", 1, "--json")
    report = json.loads(cli("evaluate", "latent", "--model", folder / "low-rank-2", *options))
    auto, es = report["trackers"]["auto"], report["trackers"]["es"]
    assert auto["unseen_error"] < 0.7 * report["mean_image_error"]
    assert auto["bunch_length_error"] < 0.03
    assert es.keys() >= {"unseen_error", "bunch_length_error", "seconds", "stuck"}


def test_a_filament_learns_to_follow_a_thin_beam(folder, tmp_path):
    beams, model = BeamSet(folder / "beams"), load_model(folder / "low-rank-2")
    latents, points = model.encode(beams.settings), draw_points(beams, range(90))
    head = FilamentHead(train_filament(points, 32, latents[:90], 15, 0, tmp_path / "run"), 32)
    true = beams.shapes(range(100), [4], [ZE])[:, 0, 0]
    missed, by_the_mean = (
        1 - np.minimum(drawn, true[90:]).sum(axis=(1, 2)).mean()
        for drawn in ([head.image(one, 4) for one in latents[90:]], true[:90].mean(axis=0))
    )
    assert missed < 0.6 * by_the_mean


def test_training_replaces_nothing_unasked(folder):
    with pytest.raises(BeamhelmError, match="already holds a model"):
        cli("train", "latent", folder / "beams", folder / "low-rank-2")


def test_nothing_is_scored_on_beams_that_were_trained_on_or_do_not_fit(folder):
    small = {
        "samples": 3,
        "particles": 4096,
        "vary": ["L1_phase", "L2_phase"],
        "workers": Workers(1),
    }
    generate(folder / "again", pixels=32, **small)
    generate(folder / "coarse", pixels=16, seed=1, **small)
    generate(folder / "fresh", pixels=32, seed=1, **small)
    with pytest.raises(BeamhelmError, match="another --seed"):
        cli("train", "latent", folder / "beams", folder / "other", "--test", folder / "again")
    words = ("evaluate", "latent", "--model", folder / "low-rank-2", "--samples", 1, "--data")
    for data, message in (
        ("beams", "trained on"),
        ("again", "trained on"),
        ("coarse", "16 pixels"),
    ):
        with pytest.raises(BeamhelmError, match=message):
            cli(*words, folder / data)
    with pytest.raises(BeamhelmError, match="7 are needed"):
        cli(*words, folder / "fresh", "--full")
    assert json.loads(cli(*words, folder / "fresh", "--json"))["beams"] == 1


def test_a_study_writes_its_plot_and_replaces_none_unasked(folder):
    words = ("study", "sizes", folder, "--data", folder / "beams", "--epochs", 60)
    cli(*words, "--architecture", "low-rank", "--latent", 1, "--latent", 2)
    results = json.loads((folder / "sizes.json").read_text())
    assert results["low-rank, 2 dimensions"]["(z,E)"] < results["low-rank, 1 dimensions"]["(z,E)"]
    assert (folder / "sizes.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(BeamhelmError, match="--overwrite"):
        cli(*words)


def test_a_bundle_without_its_weights_is_refused(latent_model, tmp_path):
    save_bundle(tmp_path / "model", "latent", latent_model.card.model_dump(mode="json"), {})
    with pytest.raises(BeamhelmError, match="not a whole latent model"):
        load_model(tmp_path / "model")


def test_the_learned_plant_answers_as_the_physics_does(truths):
    plant = load_plant(None)
    errors = np.abs([plant.respond(one.settings).size / one.beam.size - 1 for one in truths])
    assert errors[..., Z:].max() < 0.01
    assert np.quantile(errors[..., :Z], 0.98) < 0.05


def test_numpy_runs_a_tower_and_its_jacobian_as_torch_does():
    with seeded(0):
        trained = network.TorchTower([3, 8, 8], 5).double()
        torch.nn.init.normal_(trained.out.weight)
    tower = Tower.from_arrays(to_arrays(torch.nn.ModuleDict({"t": trained})), "t")
    point = torch.tensor([0.3, -1.2, 2.0], dtype=torch.float64)
    values, slopes = tower.linearise(point.numpy())
    assert values == pytest.approx(trained(point).detach().numpy())
    assert values == pytest.approx(tower(point.numpy()))
    assert pytest.approx(torch.autograd.functional.jacobian(trained, point).numpy()) == slopes.T


def test_a_signatures_slopes_are_its_derivatives_by_the_stretches(rng):
    shape, stretches, nudge = rng.dirichlet(np.ones(24 * 32)).reshape(24, 32), np.r_[1.1, 1.4], 1e-6
    value, *slopes = stretched_signature(shape, stretches)
    for slope, step in zip(slopes, nudge * np.eye(2), strict=True):
        nudged = stretched_signature(shape, stretches * np.exp(step))[0]
        assert (nudged - value) / nudge == pytest.approx(slope, abs=1e-4)


def test_the_signature_of_a_gaussian_is_its_characteristic_function(rng):
    covariance = np.array([[1.0, 0.8], [0.8, 1.0]])
    z, energy = rng.multivariate_normal([0.1, 0.0], covariance, 400_000).T
    shape = np.histogram2d(energy, z, 32, [(-4, 4)] * 2)[0] / len(z)
    waves = WAVES[: len(WAVES) // 2]
    exact = np.exp(0.1j * waves[:, 0] - np.einsum("ki,ij,kj->k", waves, covariance, waves) / 2)
    assert signature(shape) == pytest.approx(np.concatenate([exact.real, exact.imag]), abs=0.004)


@pytest.fixture(scope="module")
def stack(rig, truths, tmp_path_factory):
    rng, (place, screen) = np.random.default_rng(0), rig.cameras["TCAV-IP"]
    frames = [
        screen.shoot(truths[0].beam, place, rng),
        screen.dark(rng),
        screen.shoot(truths[1].beam, place, rng),
    ]
    path = tmp_path_factory.mktemp("frames") / "shots.npy"
    np.save(path, np.array(frames).view(np.int16))
    keys = (
        "pixel_m",
        "streak",
        "dispersion_m",
        "energy_ev",
        "reference_px",
        "origin_px",
        "blur_px",
    )
    return path, [f"{key}={json.dumps(getattr(screen.calibration, key))}" for key in keys]


def test_track_follows_a_stack_with_a_calibration_from_options_or_a_configuration(stack, truths):
    path, keys = stack
    shots = json.loads(cli("track", path, "--json", *(f"--set={key}" for key in keys)))
    assert [shot["tracked"] for shot in shots] == [True, False, True]
    assert shots[1]["reason"].startswith("no beam")
    for shot, truth in zip(shots[::2], truths, strict=False):
        length = shot["quantities"]["IP:bunch_length"]
        assert length["value"] == pytest.approx(truth.beam.size[-1, Z], rel=0.02)
    config = path.with_name("beamhelm.toml")
    tables = '[loops.linac]\nkind="latent"\n[loops.linac.cameras.dump]\nplace="IP"\nprefix="C:"\n'
    config.write_text(tables + "\n".join(keys))
    assert json.loads(cli("track", path, "--json", "--config", config)) == shots
    assert "IP:bunch_length" in cli("track", path, "--config", config)


def test_track_gives_only_pixels_without_a_calibration(stack):
    first, *_ = json.loads(cli("track", stack[0], "--json"))
    assert first.keys() >= {"shot", "tracked", "reason", "centroid_px", "rms_px"}
    assert first["reason"].startswith("no calibration")


@pytest.mark.parametrize("key", ["streak", "streak=1,9", "stroke=2", "binning=2", "place=L9"])
def test_track_names_a_key_that_it_cannot_use(key, stack):
    with pytest.raises(BeamhelmError, match=key.partition("=")[0]):
        cli("track", stack[0], "--set", key)
