import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from beamhelm.core.commands import Preset
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.store import presets
from beamhelm.store.response import read_response

LIMITS = {"low": -1.0, "high": 1.0, "max_step": 0.1}
WIRING = Wiring(
    (Sensor("A", "PV:A"), Sensor("B", "PV:B")),
    (Actuator("P", "PV:P", **LIMITS), Actuator("Q", "PV:Q", **LIMITS)),
)


def save(folder, name, matrix=None, **values):
    info = presets.PresetInfo(wall_s=1.0, has_matrix=matrix is not None)
    saved = presets.PresetValues(pvs={}, values=values)
    return presets.write_preset(folder, name, info, saved, WIRING, matrix)


def test_a_name_gives_its_latest_revision_and_earlier_ones_stay(tmp_path):
    names = [save(tmp_path, "User", gain=0.1 * n) for n in range(11)]
    assert presets.find_preset(tmp_path, "user").name == names[-1] == "User@11"
    assert presets.read_preset(presets.find_preset(tmp_path, "USER@2"))[0].values == {"gain": 0.1}


@pytest.mark.parametrize("entries", [[1 / 3, -0.0, 1e-300, -2e17], [1.25, 1.234, -7.125, 5.0]])
def test_the_matrix_comes_back_bit_for_bit(tmp_path, entries):
    matrix = np.reshape(entries, (2, 2))
    _, path = presets.read_preset(tmp_path / save(tmp_path, "a", matrix))
    assert read_response(path, WIRING).tobytes() == matrix.tobytes()


@given(st.text(max_size=70))
def test_a_name_is_refused_or_stays_one_visible_folder(name):
    try:
        Preset(do="save", name=name)
    except ValidationError:
        return
    assert name.isprintable()
    assert not set(name) & set("/@")
    assert not name.startswith(".")


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"wall_s": NaN}'])
def test_a_damaged_or_newer_preset_is_refused_by_its_file(tmp_path, text):
    folder = tmp_path / save(tmp_path, "a")
    (folder / "about.json").write_text(text)
    with pytest.raises(BeamhelmError, match=r"about\.json is damaged or from a newer"):
        presets.read_preset(folder)
