"""`generate latent` and `import latent`."""

import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.beam import ZE
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.store.beams import BeamSet, Recipe, beam_rows, create_beams
from beamhelm.store.dataset import pack
from rig.particle_files import write_bunch


def run(*words):
    arguments = [*map(str, words), "--workers", "1", "--pixels", "16"]
    assert CliRunner().invoke(command_tree(), arguments, catch_exceptions=False).exit_code == 0


def generate(linac, folder, samples, *more):
    run(
        "generate",
        "latent",
        folder,
        "--linac",
        linac,
        "--samples",
        samples,
        "--particles",
        1024,
        *more,
    )
    return BeamSet(folder)


def test_storing_a_beam_loses_next_to_nothing(facet, tmp_path):
    beam = facet.respond(facet.beamline.nominal)
    dataset = create_beams(tmp_path / "set", Recipe(beamline=facet.beamline, pixels=128, digest=""))
    dataset.append(pack(beam_rows([(facet.beamline.nominal, beam)])))
    beams = BeamSet(tmp_path / "set")
    back = beams.beam(0)
    assert np.abs(back.shapes - beam.shapes).sum(axis=(2, 3)).max() / 2 < 0.005
    assert np.abs(back.image - beam.image).sum() / 2 < 0.005
    assert np.array_equal(back.covariance, beam.covariance)
    assert np.array_equal(beams.shapes([0], [4, 1], [ZE])[0, :, 0], back.shapes[[4, 1], ZE])


def test_a_resumed_set_equals_one_made_at_once(own_linac, tmp_path):
    generate(own_linac, tmp_path / "resumed", 3)
    resumed, whole = (generate(own_linac, tmp_path / name, 7) for name in ("resumed", "whole"))
    assert np.array_equal(resumed.scalars, whole.scalars)
    assert np.array_equal(resumed.shapes(range(7)), whole.shapes(range(7)))
    other = generate(own_linac, tmp_path / "other", 7, "--seed", 1)
    assert not np.isin(other.settings, whole.settings).any()
    again = LinacPlant(load_linac(whole.source), 1024, 16).respond(whole.settings[5])
    np.testing.assert_allclose(again.size, whole.beam(5).size, rtol=0.03)


def test_a_set_does_not_grow_from_a_changed_lattice(own_linac, tmp_path):
    generate(own_linac, tmp_path / "set", 2)
    lattice = tmp_path / "lattice.json"
    lattice.write_text(lattice.read_text().replace("-2.0", "-2.5"))
    with pytest.raises(BeamhelmError, match="digest"):
        generate(own_linac, tmp_path / "set", 4)


def test_a_users_lattice_leads_to_a_model_that_tracks(own_linac, tmp_path):
    generate(own_linac, tmp_path / "set", 200)
    model, runner = str(tmp_path / "model"), CliRunner()
    for words in (
        ["train", "latent", str(tmp_path / "set"), model, "--epochs", "40"],
        ["evaluate", "latent", "--model", model, "--samples", "3", "--workers", "1", "--json"],
    ):
        printed = runner.invoke(command_tree(), words, catch_exceptions=False).stdout
    energy = json.loads(printed)["projections"]["exit:z,E"]
    assert energy["auto"] < 0.7 * energy["mean_image"]


def test_generate_shows_the_nominal_beam_and_refuses_an_absurd_one(own_linac, tmp_path):
    words = [
        "generate",
        "latent",
        str(tmp_path / "set"),
        "--linac",
        str(own_linac),
        "--samples",
        "1",
    ]
    words += ["--workers", "1", "--particles", "1024", "--pixels", "16"]
    own_linac.write_text(own_linac.read_text().replace("r56 = -0.03", "r56 = -30"))
    result = CliRunner().invoke(command_tree(), words)
    assert re.search(r"length \(um\).*\nexit +147\.\d+ +200 +(99|100)\d", result.stdout)
    assert "absurd at dump: its length has grown" in str(result.exception)
    assert not (tmp_path / "set").exists()
    assert CliRunner().invoke(command_tree(), [*words, "--force"]).exit_code == 0


def test_init_writes_a_site_for_a_bare_lattice(own_linac, tmp_path):
    words = ["init", str(tmp_path / "site"), "--linac", str(tmp_path / "lattice.json")]
    assert "--linac linac.toml" in CliRunner().invoke(command_tree(), words).stdout
    loop = load_config(tmp_path / "site" / "beamhelm.toml").loops["latent"]
    beams = generate(tmp_path / "site" / "linac.toml", tmp_path / "set", 2)
    assert [one.place for one in loop.cameras.values()] == beams.beamline.place_names == ["dump"]
    assert [one.input for one in loop.measurements.values()] == beams.beamline.input_names[:3]
    assert "already holds" in str(CliRunner().invoke(command_tree(), words).exception)


def test_only_the_named_inputs_vary(own_linac, tmp_path):
    beams = generate(own_linac, tmp_path / "set", 4, "--vary", "phase, focus")
    assert np.ptp(beams.settings, axis=0).nonzero()[0].tolist() == [0, 2]
    with pytest.raises(BeamhelmError, match="no input 'volts'"):
        generate(own_linac, tmp_path / "unmade", 4, "--vary", "volts")
    assert not (tmp_path / "unmade").exists()


@pytest.fixture
def table(tmp_path):
    """As a spreadsheet in Europe saves it."""
    lines = ["Scan of May;;;;", "Run;PHASE;gun;Middle;End"]
    for row in range(3):
        for column in range(3):
            write_bunch(tmp_path / f"{row}{column}.h5", length_m=(1 + row) * 10.0 ** -(3 + column))
        lines += [f"{row};{row},5;{row}0.h5;{row}1.h5;{row}2.h5", ";;;;"]
    (tmp_path / "scan.csv").write_text("\r\n".join(lines), "utf-8-sig")
    return tmp_path / "scan.csv"


def import_table(table, *more):
    words = ["--inputs", "phase:deg", "--places", "middle,end", "--incoming", "gun", *more]
    run("import", "latent", table, table.with_name("set"), *words)
    return BeamSet(table.with_name("set"))


def test_import(table):
    beams = import_table(table, "--spectrometers", "middle")
    assert beams.settings.tolist() == [[0.5], [1.5], [2.5]]
    assert (beams.beamline.tcavs, beams.beamline.spectrometers) == ([1], [0])
    assert beams.beamline.inputs[0].unit == "deg"
    np.testing.assert_allclose(beams.scalars[..., 1], np.outer([1, 2, 3], [1e-4, 1e-5]), rtol=0.05)
    assert len(import_table(table, "--spectrometers", "middle")) == 3


@pytest.mark.parametrize(
    ("old", "new", "more", "message"),
    [
        ("12.h5", "gone.h5", (), "row 5: end: there is no file 'gone.h5'"),
        ("12.h5", "scan.csv", (), "scan.csv is not an openPMD"),
        ("1,5", "fast", (), "row 5: phase"),
        ("PHASE", "angle", (), "phase"),
        ("", "", ("--tcavs", "gun"), "gun is not one of the places"),
        ("", "", ("--inputs", "phase,phase"), "named twice"),
    ],
)
def test_a_bad_table_is_refused(table, old, new, more, message):
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(BeamhelmError, match=message):
        import_table(table, *more)


def test_elegant_files_import_with_their_two_bunches_apart(tmp_path, sdds, deck_truths):
    rows = [
        f"{phase},{sdds}/facet2-IN.sdds,{sdds}/facet2-IP.sdds,{sdds}/facet2-IP.sdds"
        for phase in (1, 2)
    ]
    (tmp_path / "scan.csv").write_text("\n".join(["phase,gun,middle,end", *rows]))
    beams = import_table(tmp_path / "scan.csv")
    assert beams.beamline.bunches == ("drive", "witness")
    # The files hold every 37th particle of the first of the deck's beams.
    compared = [0, 1, 3, 6, 8]
    whole = deck_truths[0].beam.scalars[-1]
    np.testing.assert_allclose(beams.scalars[0, -1, compared], whole[compared], rtol=0.1)


def test_held_out_imports_are_accepted_whatever_their_names_and_ranges(tmp_path):
    def imported(name, lengths_mm):
        rows = [
            f"{one},{write_bunch(tmp_path / f'{one}.h5', one * 1e-3, x=one * spot).name}"
            for one in lengths_mm
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join(["length,end", *rows]))
        run(
            "import",
            "latent",
            tmp_path / f"{name}.csv",
            tmp_path / name,
            "--inputs",
            "length",
            "--places",
            "end",
        )
        return str(tmp_path / name)

    spot = 1e-4 * np.random.default_rng(1).standard_normal(500)
    trained, held = imported("scan", np.linspace(1, 2, 40)), imported("later", [1.21, 1.42, 1.63])
    model = str(tmp_path / "model")
    for words in (
        ["train", "latent", trained, model, "--epochs", "30", "--test", held],
        [
            "evaluate",
            "latent",
            "--model",
            model,
            "--data",
            held,
            "--samples",
            "3",
            "--workers",
            "1",
            "--json",
        ],
    ):
        printed = CliRunner().invoke(command_tree(), words, catch_exceptions=False).stdout
    assert json.loads(printed)["trackers"]["auto"]["bunch_length_error"] < 0.03
