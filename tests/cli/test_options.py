"""Options that several commands share reach the service, and ones that do not apply are refused."""

from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.cli.remote import Remote
from beamhelm.core.commands import Adjust, Preset, Reply, Reset, SetMode
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import Waveform
from beamhelm.store.flight.export import export
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.latent import learn
from beamhelm.web.client import Client
from rig.recorded import RecordedLoop

SIGNED = {"by": "Ada", "why": "a test"}


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("mode ring closed --yes", SetMode(mode="closed", confirm=True, **SIGNED)),
        ("mask ring B1 --plane x", Adjust(enabled={"B1": False}, plane="x", **SIGNED)),
        ("preset save ring users", Preset(do="save", name="users", **SIGNED)),
        ("send ring reset --yes", Reset(**SIGNED)),
    ],
)
def test_a_command_carries_the_shared_options(monkeypatch, words, command):
    sent = []

    def client(config):
        return SimpleNamespace(submit=lambda *given: sent.append((str(config), *given)) or Reply())

    monkeypatch.setattr(Client, "from_config", client)
    shared = ["--config", "site.toml", "--by", "Ada", "--why", "a test"]
    CliRunner().invoke(command_tree(), words.split() + shared, catch_exceptions=False)
    assert sent == [("site.toml", "ring", command)]


def test_a_measured_matrix_replaces_a_file_only_on_request(monkeypatch, tmp_path):
    sent, measured, out = [], tmp_path / "measured.csv", tmp_path / "out.csv"
    measured.write_text("new")
    out.write_text("old")
    monkeypatch.setattr(Client, "from_config", lambda _: None)
    monkeypatch.setattr(Remote, "send", lambda _, action, **fields: sent.append(action))
    monkeypatch.setattr(Remote, "follow", lambda _: SimpleNamespace(path=measured))
    words = ["response", "measure", "ring", "--out", str(out)]
    with pytest.raises(BeamhelmError, match="exists already"):
        CliRunner().invoke(command_tree(), words, catch_exceptions=False)
    assert (sent, out.read_text()) == ([], "old")
    CliRunner().invoke(command_tree(), [*words, "--overwrite"], catch_exceptions=False)
    assert (sent, out.read_text()) == (["measure"], "new")


@pytest.mark.parametrize("option", ["--lattice", "--bpms", "--pytac", "--current-pv", "--hold-pv"])
def test_a_rings_option_is_refused_for_a_linac(tmp_path, option):
    words = ["init", str(tmp_path / "site"), "--linac", "facet2", option, "X"]
    assert "for a ring" in CliRunner().invoke(command_tree(), words).output
    assert not list(tmp_path.iterdir())


def test_an_output_in_a_missing_folder_is_refused_before_the_work(tmp_path):
    words = ["learn", "linac", "shots.h5", "shots.csv", str(tmp_path / "absent" / "learned.json")]
    with pytest.raises(BeamhelmError, match="absent: no such folder"):
        CliRunner().invoke(command_tree(), words, catch_exceptions=False)


def test_learn_takes_the_named_cameras_frames_from_an_export(tmp_path, monkeypatch):
    toml = '[loops.beam]\nkind = "latent"\ntracker = "none"\n' + "".join(
        f'[loops.beam.cameras.{name}]\nimage = "pva://{name}"\ndipole = false\n'
        "pixel_m = 1e-5\nstreak = 2.0\n"
        for name in ("near", "far")
    )

    def sense(_, time_s):
        sides = {"near": 32, "far": 48}
        return np.empty(0), {
            name: Waveform(np.zeros((side, side), np.uint16), time_s)
            for name, side in sides.items()
        }

    with RecordedLoop(tmp_path, sense, toml, all_frames=True) as run:
        run.ticks(2)
    export(Recording(run.folder), tmp_path / "shots.h5")
    monkeypatch.setattr(learn, "learn", lambda _, camera, frames, *__: str(frames[0].shape))
    monkeypatch.chdir(tmp_path)
    words = ["learn", "beam", "shots.h5", "shots.csv", "learned.json", "--camera", "far"]
    assert CliRunner().invoke(command_tree(), words, catch_exceptions=False).stdout == "(48, 48)\n"
