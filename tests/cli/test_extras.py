"""Without its extra, a command names the one that it needs, and writes nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

BEAMS = Path(__file__).parents[1] / "data" / "version-1" / "latent-beams"
WITHOUT_EXTRAS = """
import sys

class Missing:
    def find_spec(name, path, target):
        if name in "torch cheetah hdf5plugin beamphysics pysdds p4p dask distributed".split():
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Missing)
from beamhelm.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        (["generate", "latent", "out", "--workers", "1"], "linac"),
        (["generate", "orbit", "out", "--workers", "1"], "formats"),
        (["train", "latent", BEAMS, "out"], "train"),
        (["train", "orbit", "set", "out"], "train"),
    ],
)
def test_a_command_names_the_extra_that_is_enough_for_it(tmp_path, words, extra):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *words]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith(f"install Beamhelm with its `{extra}` extra\n")
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
