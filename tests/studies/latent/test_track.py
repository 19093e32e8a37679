"""`beamhelm track` on saved frames."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.errors import BeamhelmError
from rig.camera import KEYS, gaussian, photograph


def track(*arguments):
    keys = [f"--set={key}={value}" for key, value in KEYS.items()]
    words = ["track", *map(str, arguments), *keys, "--json"]
    return json.loads(CliRunner().invoke(command_tree(), words, catch_exceptions=False).stdout)


def test_a_beam_that_the_model_cannot_explain_is_still_measured(rng, tmp_path):
    frame = photograph(*gaussian(rng, 10e-6), rng)
    np.save(tmp_path / "shots.npy", [frame, 0 * frame])
    first, blank = track(tmp_path / "shots.npy")
    length = first["measured"]["bunch_length"]
    assert first["alarm"]
    assert not any(one["label"] == "measured" for one in first["quantities"].values())
    assert length["low"] < length["value"] == pytest.approx(10e-6, rel=0.03)
    assert first["measured"]["bunch_spacing"] == {"value": None, "low": None, "high": None}
    assert blank["measured"].keys() == first["measured"].keys()


def test_the_other_crossing_removes_a_tilt(rng, tmp_path):
    beam, paths = gaussian(rng, 40e-6), [tmp_path / "up.npy", tmp_path / "down.npy"]
    for path, streak in zip(paths, (6.0, -6.0), strict=True):
        np.save(path, photograph(*beam, rng, streak, tilt=0.6))
    (shot,) = track(paths[0], "--no-model", "--other-crossing", paths[1])
    assert shot["measured"]["bunch_length"]["value"] == pytest.approx(40e-6, rel=0.01)
    np.save(paths[1], np.zeros((64, 64)))
    with pytest.raises(BeamhelmError, match="tilt cannot be measured: no beam"):
        track(paths[0], "--no-model", "--other-crossing", paths[1])
