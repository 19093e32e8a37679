"""The built-in linacs, and a user's own."""

import re
import subprocess
import sys

import cheetah
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from beamhelm.core.beam import E, X, Y, Z, total_variation
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.physics.linac.projections import observe
from beamhelm.physics.linac.sampling import draw_particles
from beamhelm.store.particles import read_particles


def respond(plant, **changes):
    """The same particles every time, so that only the settings differ."""
    beamline = plant.beamline
    steps = [changes.get(name, 0.0) for name in beamline.input_names]
    return plant.respond(beamline.nominal + steps, np.random.default_rng(0))


def scalar(plant, beam, name):
    return beam.scalars[:, list(plant.beamline.scalars).index(name)]


def test_facet_reaches_its_design(facet):
    beam = respond(facet)
    assert beam.shapes.shape == (5, 15, 128, 128)
    np.testing.assert_allclose(beam.centroid[:, E], [335e6, 4.5e9, 4.78e9, 10e9, 10e9], rtol=0.003)
    spacing = scalar(facet, beam, "spacing")
    assert spacing[0] < 0, "the witness starts ahead"
    assert 100e-6 < spacing[-1] < 200e-6
    np.testing.assert_allclose(scalar(facet, beam, "emittance_y"), 3.3e-6, rtol=0.02)
    assert scalar(facet, beam, "emittance_x")[-1] > 10 * 3.3e-6, "CSR spoils the bend plane"
    assert beam.covariance[-1, Y, Y] / (3.3e-6 * 511e3 / 10e9) == pytest.approx(0.5, rel=0.05)
    dispersion = beam.covariance[[1, 3], X, E] / beam.covariance[[1, 3], E, E] * [4.5e9, 10e9]
    np.testing.assert_allclose(dispersion, [-0.437, 0.108], rtol=0.05)


def test_facet_agrees_with_the_deck_in_elegant(facet, deck_truths, rng):
    names = list(facet.beamline.scalars)
    compared = [names.index(name) for name in ("bunch_length", "energy_spread", "spacing")]
    for deck in deck_truths:
        ours = facet.respond(deck.settings, rng).scalars
        np.testing.assert_allclose(ours[:, compared], deck.beam.scalars[:, compared], rtol=0.05)
        np.testing.assert_allclose(ours[:, 4:6], deck.beam.scalars[:, 4:6], rtol=0.35)


@pytest.mark.parametrize(
    ("between", "shift_m"), [("", 0.03), ('{ type = "FollowBeam", after = "rf" },', 0)]
)
def test_an_energy_error_reaches_the_compressor_unless_the_magnets_follow(
    own_linac, between, shift_m
):
    text = own_linac.read_text().replace('after = "exit", r56', 'after = "quad", r56')
    own_linac.write_text(text.replace('  { type = "Wake"', between + '{ type = "Wake"'))
    plant = LinacPlant(load_linac(str(own_linac)), 2048, 16)
    before, after = respond(plant).centroid[-1], respond(plant, phase=-2.0).centroid[-1]
    assert (after - before)[Z] / (after[E] / before[E] - 1) == pytest.approx(shift_m, abs=1e-3)


def test_the_first_tcav_cannot_see_l2(facet):
    before, after = respond(facet), respond(facet, L2_phase=-1.0)
    error = total_variation(before, after.centroid, after.size, after.shapes)[:, -1]
    assert error[0] < 1e-5
    assert error[-1] > 0.7


def test_stronger_wakes_take_more_energy(facet):
    def energy(scale):
        return respond(facet, wakes=scale - 1).centroid[0, E]

    none = energy(0.0)
    assert (none - energy(1.15)) / (none - energy(1.0)) == pytest.approx(1.15, rel=0.01)


def test_the_image_shows_the_incoming_spot(facet):
    image = respond(facet, x_offset=100e-6, y_size=-40e-6).image
    position = (np.arange(128) - 63.5) / 64 * facet.beamline.image_half_width_m
    assert image.sum(axis=0) @ position == pytest.approx(100e-6, rel=0.01)
    assert (image.sum(axis=1) @ position**2) ** 0.5 == pytest.approx(135e-6, rel=0.01)


def test_space_charge_ties_the_hires_planes_together():
    plant = LinacPlant(load_linac("hires"), particles=2048, pixels=16)
    faint, dense = respond(plant, charge=-0.4e-12), respond(plant, charge=0.4e-12)
    assert (dense.size[0, [X, Y, Z]] > 1.3 * faint.size[0, [X, Y, Z]]).all()
    assert abs(dense.centroid[0, X]) < 0.02 * dense.size[0, X]


def test_a_users_lattice_tracks_as_in_cheetah_itself(own_linac):
    own_linac.write_text("uncertain = false\n" + own_linac.read_text())
    linac = load_linac(str(own_linac)).model_copy(update={"elements": ()})
    beam = respond(LinacPlant(linac, 2048, 16), focus=0.3)
    segment = cheetah.Segment.from_lattice_json(str(linac.lattice))
    segment.rf.phase, segment.quad.k1 = torch.tensor(17.5), torch.tensor(1.8)
    particles = torch.from_numpy(draw_particles(linac.beam, 2048, np.random.default_rng(0))).T
    theirs = segment.track(cheetah.ParticleBeam(particles, torch.tensor(100e6)))
    sizes = [theirs.sigma_x, theirs.sigma_y, theirs.sigma_tau, theirs.sigma_p * theirs.p0c]
    np.testing.assert_allclose(beam.size[-1, [X, Y, Z, E]], sizes, rtol=1e-3)


def test_an_input_can_stretch_the_bunch(own_linac):
    own_linac.write_text(own_linac.read_text().replace("quad.k1", "beam.stretch"))
    beam = respond(LinacPlant(load_linac(str(own_linac)), 2048, 16), focus=0.5)
    assert beam.size[0, Z] == pytest.approx(2e-3, rel=0.01)


def test_a_users_linac_varies_all_that_is_uncertain(own_linac):
    plant = LinacPlant(load_linac(str(own_linac)), 2048, 16)
    slow = [one for one in plant.beamline.inputs if one.slow]
    assert {"bunch_length", "flatness", "wakes", "r56", "other_rf_amplitude"} <= {
        i.name for i in slow
    }
    assert "other_rf_phase" not in plant.beamline.input_names, "the file sets the only cavity's"
    nominal = respond(plant)
    for one in slow:
        beam = respond(plant, **{one.name: one.high - one.nominal})
        assert not np.array_equal(beam.centroid, nominal.centroid), one.name


def test_one_input_sets_many_elements_and_halves_count_as_one(own_linac):
    def respond_with(cavities, sets):
        t = torch.tensor
        elements = [
            cheetah.Cavity(t(length), t(5e6), t(0.0), t(2856e6), "traveling_wave", name=name)
            for name, length in cavities
        ]
        elements.insert(1, cheetah.Marker(name="exit"))
        elements += [cheetah.Quadrupole(t(0.1), t(1.0), name="quad") for _ in range(2)]
        segment = cheetah.Segment([*elements, cheetah.Drift(t(5.0), name="dump")], name="line")
        segment.to_lattice_json(str(own_linac.with_name("lattice.json")))
        text = re.sub(r"(?s)\nelements = \[.*?\n\]", "", manual)
        own_linac.write_text(text.replace('sets = "rf.phase"', f"sets = {sets}, scale = 1e6"))
        plant = LinacPlant(load_linac(str(own_linac)), 2048, 16)
        return respond(plant), respond(plant, focus=0.5)

    manual = own_linac.read_text()
    three = [("K1", 1.0), ("K2", 1.0), ("L1", 1.0)]
    for cavities, sets, gain_ev in (
        (three, '"K?.voltage"', 40e6),
        (three, '["K1.voltage", "L1.voltage"]', 40e6),
        (three, '"Cavity.voltage"', 52.5e6),
        ([("rf", 1.0), ("rf", 1.0)], '"rf.voltage"', 17.5e6),
    ):
        beam, focused = respond_with(cavities, sets)
        assert beam.centroid[-1, E] - 100e6 == pytest.approx(gain_ev, rel=0.005)
    slopes = [one.covariance[-1, X + 1, X + 1] ** 0.5 / 2e-4 for one in (beam, focused)]
    assert slopes[1] - slopes[0] == pytest.approx(0.5 * 0.2, rel=0.15), "both halves of the quad"


def test_a_particle_file_is_a_source_that_inputs_can_vary(own_linac, sdds):
    text = own_linac.read_text()
    own_linac.write_text(text[: text.index("[beam]")] + f"[beam]\nfile = '{sdds}/facet2-IN.sdds'")
    plant, file = (
        LinacPlant(load_linac(str(own_linac)), 4096, 16),
        read_particles(sdds / "facet2-IN.sdds"),
    )
    assert plant.beamline.bunches == ("drive", "witness")
    settings = plant.beamline.nominal
    ours, theirs = (observe(c, [c], 1e-3, 16) for c in (next(plant.track(settings)), file))
    np.testing.assert_allclose(ours.size, theirs.size, rtol=0.02)
    assert ours.covariance[0, X, X + 1] == pytest.approx(theirs.covariance[0, X, X + 1], rel=0.03)
    assert np.minimum(ours.shapes, theirs.shapes)[0, -1].sum() > 0.9
    nominal, wider = respond(plant), respond(plant, separation=0.05)
    assert scalar(plant, wider, "spacing")[0] / scalar(plant, nominal, "spacing")[
        0
    ] == pytest.approx(1.05, abs=0.005)


def test_an_aperture_takes_charge(own_linac):
    jaws = '{ type = "Aperture", after = "exit", x_max = 1e-4 },\n{ type = "Wake"'
    own_linac.write_text(own_linac.read_text().replace('{ type = "Wake"', jaws))
    plant = LinacPlant(load_linac(str(own_linac)), 2048, 16)
    before, after = scalar(plant, respond(plant), "charge")
    assert before == pytest.approx(200e-12)
    assert 20e-12 < after < 150e-12


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"rf.phase"', '"gun.phase"', "no elements .* named gun"),
        ('"rf.phase"', '"rf.colour"', "rf has no parameter colour"),
        ('"beam.charge_c"', '"beam.charge"', "charge.*unknown key"),
        ('"quad.k1"', '"rf.phase"', "two inputs set rf.phase"),
        ("low = 100", "low = -100", "charge_c"),
        ("low = 10,", "low = 30,", "low must be below high"),
        ('name = "focus"', 'name = "phase"', "phase is named twice"),
        ('{ name = "dump"', '{ name = "rf"', "in the beam's order"),
        ('"Compression"', '"ParticleBeam"', "element 2: there is no type ParticleBeam"),
        ("r56", "r65", "element 2, a Compression: .*r65"),
        ("r56 = -0.03", "r56 = nan", "element 2"),
        ("r56 = -0.03", 'r56 = "-0.03"', "element 2"),
        ("[800]", "[800, 9]", "lists of one length"),
        ("lattice.json", "linac.toml", "not a lattice"),
        ("lattice.json", "gone.json", "gone.json"),
    ],
)
def test_a_mistake_is_named(own_linac, old, new, message):
    own_linac.write_text(own_linac.read_text().replace(old, new))
    with pytest.raises(BeamhelmError, match=message):
        LinacPlant(load_linac(str(own_linac)), 1024, 16)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.sampled_from(["linac.toml", "lattice.json"]), st.data())
def test_a_damaged_file_tracks_or_is_refused(own_linac, name, data):
    path = own_linac.with_name(name)
    text = path.read_text()
    digits = [at for at, character in enumerate(text) if character.isalnum()]
    at = data.draw(st.sampled_from(digits))
    path.write_text(
        text[:at] + data.draw(st.sampled_from(["", "0", "-1", "9e9", "x"])) + text[at + 1 :]
    )
    try:
        beam = respond(LinacPlant(load_linac(str(own_linac)), 1024, 16))
    except BeamhelmError:
        return
    finally:
        path.write_text(text)
    assert np.isfinite(beam.scalars).all()
    assert np.isfinite(beam.shapes).all()


def test_projections_and_cameras_need_neither_cheetah_nor_torch():
    code = (
        "import sys, beamhelm.physics.linac.projections, beamhelm.physics.linac.catalogue,"
        "beamhelm.physics.instruments; sys.exit(bool({'cheetah', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
