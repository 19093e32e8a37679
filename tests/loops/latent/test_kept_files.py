"""The files in which a latent loop keeps its calibrations and its lessons."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.calibrating import restore
from beamhelm.loops.latent.calibrations import Calibrations
from beamhelm.loops.latent.lesson_file import load_lessons, save_lessons
from beamhelm.loops.latent.tilt import TiltMeter
from beamhelm.studies.latent.watch import Watch
from rig.typed_files import damaged, rewrite

CALIBRATION = {"pv": "CAM", "resolution": [2.5, 0.0, 9.0], "scan": [-3.0, 0.01, 90.0, None, 9.0]}
numbers = st.floats(allow_nan=False, allow_infinity=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kept")


def calibrations_from(folder, text):
    camera = SimpleNamespace(name="cam", waveform="CAM", calibrations=Calibrations(TiltMeter(0.1)))
    rewrite(folder / "calibration-cam.json", text)
    restore(camera, folder)
    return camera.calibrations.save()


@given(st.lists(numbers, min_size=4, max_size=4), st.sampled_from([None, 2]))
def test_a_calibration_comes_back_exactly(folder, tilt, indent):
    kept = calibrations_from(folder, json.dumps(CALIBRATION | {"tilt": tilt}, indent=indent))
    assert kept | {"pv": "CAM"} == CALIBRATION | {"tilt": tilt}


@given(damaged(json.dumps(CALIBRATION)))
def test_a_damaged_calibration_is_finite_or_names_its_file(folder, text):
    try:
        kept = calibrations_from(folder, text)
        outcome = np.isfinite([n or 0.0 for one in kept.values() for n in one or ()]).all()
    except BeamhelmError as error:
        outcome = "calibration-cam.json" in str(error)
    assert outcome


@pytest.fixture(scope="module")
def lessons(rig, truths, folder):
    watch = Watch(rig.model, rig.config(measurements=rig.readbacks))
    rng = np.random.default_rng(0)
    watch.pulse(rig.render(truths[0], [*rig.readbacks, "TCAV-IP"], 1, rng))
    assert watch.parts.learned.lessons.count == 1
    save_lessons(folder / "lessons.json", watch.parts.learned, "digest")
    return json.loads((folder / "lessons.json").read_text())


def with_one_value_replaced(kept, value):
    """Every way to do so, at any depth."""
    yield value
    for key, inner in kept.items() if isinstance(kept, dict) else ():
        yield from (kept | {key: one} for one in with_one_value_replaced(inner, value))


@given(st.sampled_from([None, "", "text", -1, 10**6, 0.5, [], [1], {}]), st.data())
def test_damaged_lessons_are_usable_or_name_their_file(rig, truths, folder, lessons, value, data):
    damaged_files = list(with_one_value_replaced(lessons, value))
    kept = damaged_files[data.draw(st.integers(0, len(damaged_files) - 1))]
    path = rewrite(folder / "damaged.json", json.dumps(kept))
    watch = Watch(rig.model, rig.config(measurements=rig.readbacks))
    try:
        load_lessons(path, watch.parts.learned, "digest")
    except BeamhelmError as error:
        outcome = "damaged.json" in str(error)
    else:
        signals = rig.render(truths[0], [*rig.readbacks, "TCAV-IP"], 1, np.random.default_rng(1))
        outcome = np.isfinite(watch.pulse(signals).estimate.quantities["IP:bunch_length"].value)
    assert outcome
