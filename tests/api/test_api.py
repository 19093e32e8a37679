import re

import numpy as np
import pytest

from beamhelm import api
from rig.toy_ring import ToyRing

CONFIG = '[loops.orbit]\nkind = "orbit"\ndevices = "devices.csv"\nresponse = "response.csv"\n'


@pytest.fixture
def ring(tmp_path):
    ring = ToyRing()
    ring.write_tables(tmp_path)
    ring.config = tmp_path / "beamhelm.toml"
    ring.config.write_text(CONFIG)
    return ring


def test_a_correction_does_not_depend_on_the_calls_before_it(ring):
    corrector = api.OrbitCorrector(ring.config)
    # Below 0.1 mm rms nothing is damped.
    small = corrector.correct(1e-4 * ring.error_mm)
    assert small.kicks_rad == pytest.approx(0.5e-4 * ring.cure_mrad)
    first = corrector.correct(1e-3 * ring.error_mm)
    for orbit_m in np.random.default_rng(0).normal(0, 1e-3, (5, len(ring.bpms))):
        corrector.correct(orbit_m, first.kicks_rad)
    assert corrector.correct(1e-3 * ring.error_mm).kicks_rad == pytest.approx(first.kicks_rad)


def test_bad_input_is_named(ring):
    with pytest.raises(api.BeamhelmError, match="there is no 'best'"):
        api.OrbitCorrector(ring.config, controller="best")
    with pytest.raises(api.BeamhelmError, match=r"24 numbers; its shape is \(2, 12\)"):
        api.OrbitCorrector(ring.config).correct(np.zeros((2, 12)))
    with pytest.raises(api.BeamhelmError, match="24 numbers: could not convert"):
        api.OrbitCorrector(ring.config).correct(ring.bpms)
    ring.config.with_name("response.csv").unlink()
    with pytest.raises(api.BeamhelmError, match=r"response\.csv: No such file"):
        api.OrbitCorrector(ring.config)
    with pytest.raises(api.BeamhelmError, match=r"^pixels: unknown key"):
        api.BeamTracker("IP", pixels=1e-5)
    with pytest.raises(api.BeamhelmError, match="no beam"):
        api.BeamTracker("IP").track(np.zeros((64, 64)))
    profile = np.exp(-((np.arange(64) - 32) ** 2) / 30)
    with pytest.raises(api.BeamhelmError, match="no calibration"):
        api.BeamTracker("IP").track((1000 * np.outer(profile, profile)).astype(np.uint16))


def test_the_manuals_own_controller_plugs_in(ring, tmp_path, monkeypatch, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/python.md").read_text()
    (module,) = re.findall(r"```python\n(# my_controller.*?)```", manual, re.DOTALL)
    ((group, name, target),) = re.findall(r'entry-points\."(.*)"\]\n(\w+) = "(.*)"', manual)
    (tmp_path / "my_controller.py").write_text(module)
    installed = tmp_path / "my_controller-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: my-controller\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    ring.config.write_text(f'{CONFIG}controller = "{name}"')

    step = api.OrbitCorrector(ring.config).correct([np.nan, *(1e-3 * ring.error_mm[1:])])
    assert step.actor == "gentle"
    assert step.kicks_rad == pytest.approx(0.1e-3 * ring.cure_mrad)
