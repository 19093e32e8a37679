"""A bad configuration gives one message with the file and the key."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.loopback import free_port
from rig.service import BEAMHELM
from rig.toy_ring import ToyRing
from rig.typed_files import rewrite

GOOD = """
[loops.orbit]
kind = "orbit"
period_s = 0.1
devices = "devices.csv"
response = "response.csv"
permits = [{ pv = "SR:CURRENT", min = 5.0 }]
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("period_s", "period", "loops.orbit.period: unknown key"),
        ("0.1", "-1", "loops.orbit.period_s: Input should be greater"),
        ("0.1", "nan", "loops.orbit.period_s"),
        ("0.1", "0,1", "line 4"),
        ('"orbit"', '"orbits"', "latent, orbit, seek"),
        ('kind = "orbit"', "", "loops.orbit: `kind` is required"),
        ('devices = "devices.csv"', "", "loops.orbit.devices: this key is required"),
        (", min = 5.0", "", "loops.orbit.permits.0: give min, max or equals"),
        ("loops.orbit", 'loops."../x"', "loops.../x"),
        ("0.1", "[" * 5000, "nested too deeply"),
        ("0.1", "0.1" + " " * 1_000_000, "at most 1000000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_the_message_names_the_file_and_the_key(tmp_path, old, new, message):
    (path := tmp_path / "beamhelm.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(BeamhelmError, match=r"beamhelm\.toml: ") as raised:
        load_config(path)
    assert message in str(raised.value)


def test_paths_are_relative_to_a_file_that_notepad_saved(tmp_path):
    (path := tmp_path / "beamhelm.toml").write_text(GOOD, "utf-8-sig", newline="\r\n")
    config = load_config(path)
    assert config.loops["orbit"].devices == tmp_path / "devices.csv"
    assert config.service.state_dir == tmp_path / "state"


def test_a_file_name_may_start_with_a_tilde(tmp_path):
    (tmp_path / "c.toml").write_text(GOOD.replace("devices.csv", "~no-such-user.csv"))
    assert load_config(tmp_path / "c.toml").loops["orbit"].devices.name == "~no-such-user.csv"


@given(st.integers(0, len(GOOD)), st.integers(0, 12), st.binary(max_size=8))
def test_any_damage_is_accepted_or_explained(tmp_path_factory, start, length, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    rewrite(path, GOOD[:start].encode() + junk + GOOD[start + length :].encode())
    try:
        outcome = (
            "period" if all(loop.period_s > 0 for loop in load_config(path).loops.values()) else ""
        )
    except BeamhelmError as error:
        outcome = str(error)
    assert outcome == "period" or outcome.startswith(f"{path}: ")


def test_run_reports_a_bad_table_in_one_line(tmp_path):
    ToyRing().write_tables(tmp_path)
    table = tmp_path / "devices.csv"
    table.write_text(table.read_text().replace(",mm,", ",furlong,", 1))
    (tmp_path / "beamhelm.toml").write_text(f"[service]\nhttp_port = {free_port()}\n{GOOD}")
    result = subprocess.run(
        [*BEAMHELM, "run"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert all(part in line for part in ("devices.csv", "row 2", "furlong"))


def test_help_loads_no_heavy_library():
    code = "import sys, beamhelm.cli.main as cli; cli.command_tree(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "pydantic", "fastapi", "at", "cheetah", "caproto"} & set(loaded)
