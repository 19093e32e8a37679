"""Options that several commands share reach the service, and ones that do not apply are refused."""

from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.commands import Adjust, Preset, Reply, Reset, SetMode
from beamhelm.core.errors import BeamhelmError
from beamhelm.web.client import Client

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


@pytest.mark.parametrize("option", ["--lattice", "--bpms", "--pytac", "--current-pv", "--hold-pv"])
def test_a_rings_option_is_refused_for_a_linac(tmp_path, option):
    words = ["init", str(tmp_path / "site"), "--linac", "facet2", option, "X"]
    assert "for a ring" in CliRunner().invoke(command_tree(), words).output
    assert not list(tmp_path.iterdir())


def test_an_output_in_a_missing_folder_is_refused_before_the_work(tmp_path):
    words = ["learn", "linac", "shots.h5", "shots.csv", str(tmp_path / "absent" / "learned.json")]
    with pytest.raises(BeamhelmError, match="absent: no such folder"):
        CliRunner().invoke(command_tree(), words, catch_exceptions=False)
