"""What every latent model must do. A new architecture adds itself to `PATHS`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from beamhelm.core.beam import PAIRS, ZE, Z
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.particles import sample_particles
from beamhelm.physics.linac.projections import observe
from beamhelm.store.beams import BeamSet
from beamhelm.store.particles import read_particles, write_particles
from beamhelm.studies.executor import Workers
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.generate import generate
from beamhelm.studies.latent.watch import Watch

VERSION_1 = Path(__file__).parents[3] / "data" / "version-1"
PATHS = {"low-rank": None, "paper-cnn": Path("paper-cnn"), "version 1": VERSION_1 / "latent-model"}


@pytest.fixture(scope="module", params=list(PATHS))
def model(request):
    return load_model(PATHS[request.param])


def test_the_latent_is_standardised(model):
    tolerance = 5 / len(model.examples) ** 0.5
    assert model.examples.mean(axis=0) == pytest.approx(0, abs=tolerance)
    assert np.cov(model.examples.T) == pytest.approx(np.eye(model.size), abs=tolerance)


def test_a_readout_gives_its_rows_and_their_derivatives(model, rng):
    latent, step = model.examples[3], 1e-4 * rng.standard_normal(model.size)
    rows = rng.permutation(len(model.margins))[:40]
    readout = model.readout(rows)
    numbers, jacobian = readout.linearise(latent)
    assert numbers == pytest.approx(model.numbers(latent).ravel()[rows])
    assert readout(model.examples[:5])[3] == pytest.approx(numbers)
    change = (readout(latent + step) - readout(latent - step)) / 2
    assert (jacobian @ step - change) / model.spread[rows] == pytest.approx(0, abs=1e-6)


def test_images_are_densities_and_the_quick_forms_agree_with_them(model):
    latent, pixels = model.examples[0], model.pixels
    shapes = model.shapes(latent)
    assert shapes.shape == (model.columns.places, len(PAIRS), pixels, pixels)
    assert shapes.min() >= 0
    assert shapes.sum(axis=(2, 3)) == pytest.approx(1, abs=1e-3)
    assert np.array_equal(model.shape(latent, 0, [ZE])[0], shapes[0, ZE])
    for name, arguments in (
        ("coarse_phase_spaces", (latent, [0])),
        ("current_profiles", (latent[None],)),
    ):
        quick, plain = (
            getattr(kind, name)(model, *arguments) for kind in (type(model), LatentModel)
        )
        assert np.minimum(quick, plain).sum() > 0.85 * plain.sum()


def test_its_errors_are_a_covariance(model):
    scale = np.diag(model.errors) ** 0.5
    assert np.linalg.eigvalsh(model.errors / np.outer(scale, scale)).min() > -1e-6
    assert (model.margins > 0).all()


def test_the_response_to_a_setting_is_that_of_the_encoded_beam(model):
    line, key = model.beamline, f"{model.beamline.place_names[-1]}:bunch_length"
    step = 1e-3 * (line.high - line.low) * [name == "charge" for name in line.input_names]
    latents = model.encode(np.array([line.nominal - step, line.nominal, line.nominal + step]))
    less, length, more = model.moments(latents)[1][:, -1, Z]
    (value,), ((slope,),) = model.response(latents[1], [key], ["charge"])
    assert value == pytest.approx(length, rel=0.05)
    assert slope * step.max() == pytest.approx((more - less) / 2, rel=0.3)
    with pytest.raises(BeamhelmError, match="no input 'volts'"):
        model.response(latents[1], [key], ["volts"])


def test_settings_are_found_again_from_their_latent(model):
    line, inputs = model.beamline, model.inputs
    varied = np.isin(line.input_names, inputs.names)
    settings = np.where(varied, 0.7 * line.high + 0.3 * line.low, line.nominal)
    found = inputs.settings(model.encode(settings[None])[0])
    assert (np.abs(found - settings[varied]) / inputs.rms <= 1e-6 + 3 * inputs.missed).all()


def test_an_estimate_exports_as_particles_with_its_own_moments(model, tmp_path):
    latent, place = model.examples[0], model.beamline.place_names[-1]
    keys = list(model.columns.published)
    values = dict(zip(keys, model.response(latent, keys, [])[0], strict=True))
    write_particles(
        tmp_path / "b.h5", sample_particles(model, values | {"latent": latent}, place, 20_000)
    )
    cloud = read_particles(tmp_path / "b.h5")
    beam = observe(cloud, [cloud], 1e-3, model.pixels)
    found = np.hstack([beam.centroid, beam.size, beam.scalars])[0]
    for name in ("energy", "charge", "bunch_length", "energy_spread", "size_x", "emittance_x"):
        assert found[model.columns.quantities[name][0]] == pytest.approx(
            values[f"{place}:{name}"], rel=0.01
        )
    assert np.minimum(beam.shapes[0, ZE], model.shape(latent, -1)[ZE]).sum() > 0.8


def test_a_model_of_version_1_still_tracks():
    source = BeamSource(VERSION_1 / "latent-model", particles=2048)
    source.check(1)
    rig, truth = source.rig, source.truth(0)
    signals = rig.render(truth, rig.cameras, 0, np.random.default_rng(0))
    estimate = Watch(rig.model, rig.config()).pulse(signals).estimate
    assert not estimate.alarm
    assert estimate.quantities["sample:bunch_length"].value == pytest.approx(
        truth.beam.size[0, Z], rel=0.03
    )


def test_a_data_set_of_version_1_opens_and_grows(tmp_path):
    path = shutil.copytree(VERSION_1 / "latent-beams", tmp_path / "beams")
    before = BeamSet(path).beam(49)
    recipe = {"particles": 2048, "pixels": 16, "vary": ["charge", "buncher_amplitude"]}
    assert generate(path, "hires", samples=51, workers=Workers(1), **recipe) == 51
    assert np.array_equal(BeamSet(path).beam(49).shapes, before.shapes)
