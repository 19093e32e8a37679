"""`beamhelm track` on saved frames."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.calibrating import CalibrationFile
from beamhelm.loops.latent.calibrations import Resolution, ScannedStreak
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


def test_the_loops_own_calibrations_are_used_unless_a_key_is_set(rng, tmp_path):
    keys = "\n".join(f"{key} = {value}" for key, value in KEYS.items())
    config = tmp_path / "beamhelm.toml"
    config.write_text(
        f'[loops.tcav]\nkind = "latent"\ntracker = "none"\n'
        f'[loops.tcav.cameras.dump]\nimage = "pva://CAM"\n{keys}'
    )
    scan, resolution = ScannedStreak(4.0, 0.01, 90.0, 6.0, 1.0), Resolution(4.0, 1.0, 1.0)
    kept = CalibrationFile(pv="pva://CAM", scan=scan, resolution=resolution)
    (path := tmp_path / "state" / "tcav" / "calibration-dump.json").parent.mkdir(parents=True)
    path.write_text(kept.model_dump_json())
    np.save(tmp_path / "shot.npy", photograph(*gaussian(rng, 30e-6), rng, 4.0, spot_px=4.0))

    def length_m(*more):
        words = ["track", str(tmp_path / "shot.npy"), "--config", str(config), "--json", *more]
        result = CliRunner().invoke(command_tree(), words, catch_exceptions=False)
        assert str(path) in result.stderr
        return json.loads(result.stdout)[0]["measured"]["bunch_length"]["value"]

    assert length_m() == pytest.approx(30e-6, rel=0.01)
    assert length_m("--set=streak=6") == pytest.approx(20e-6, rel=0.01)
