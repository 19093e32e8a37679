from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.store.response import keep_response, read_response, write_response
from beamhelm.studies.site import ring_wiring

LIMITS = {"low": -1e-3, "high": 1e-3, "max_step": 1e-5}
WIRING = Wiring(
    tuple(Sensor(f"B{i}", "", "mm", 1e-3, "x", element=f"BPMx-{i}-1") for i in (1, 2, 3)),
    tuple(Actuator(f"C{i}", "", "A", 2e-4, "x", element=f"HCM-{i}-1", **LIMITS) for i in (1, 2)),
)
MATRIX = np.array([[1.5, -2.25], [3.125, 4.0], [-5.5, 6e-3]])
CSV = "bpm,C1,C2\nB1,1.5,-2.25\nB2,3.125,4\nB3,-5.5,6e-3\n"
SDDS = """\
SDDS1
&column name=BPMName, type=string, &end
&column name=C2, units=mm/mrad, type=double, &end
&column name=C1, units=um/mrad, type=double, &end
&data mode=ascii, &end
3
B3 6e-3 -5500
B1 -2.25 1500
B2 4 3125
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrices")

    def read(content):
        path = folder / ("response.mat" if isinstance(content, dict) else "response.txt")
        savemat(path, content) if isinstance(content, dict) else path.write_text(content)
        return read_response(path, WIRING)

    return read


def middle_layer(data, family):
    return {
        "Data": data,
        "Monitor": {
            "FamilyName": family,
            "DeviceList": [[1, 1], [2, 1], [3, 1]],
            "UnitsString": "mm",
        },
        "Actuator": {"FamilyName": "HCM", "DeviceList": [[1, 1], [2, 1]], "UnitsString": "Ampere"},
    }


def struct_array(*structs):
    fields = [(name, object) for name in structs[0]]
    return np.array([tuple(one.values()) for one in structs], fields).reshape(2, 2)


COUPLING = middle_layer(0 * MATRIX, "BPMy")


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "Measured on Monday\n\n" + CSV.lower().replace(",", ";").replace(".", ","),
        ",C2,C9,C1\nB3,6e-3,7,-5.5\nB9,7,7,7\nB1,-2.25,7,1.5\n,,,\nB2,4,7,3.125\n",
        SDDS,
        {"R": MATRIX[::-1], "rows": np.array(["B3", "B2", "B1"], object), "cols": ["C1", "C2"]},
        {"orm": {"data": MATRIX, "bpms": ["B1", "B2", "B3"], "correctors": ["C1", "C2"]}},
        {"Rmat": struct_array(middle_layer(0.2 * MATRIX, "BPMx"), *[COUPLING] * 3)},
    ],
)
def test_every_format_is_matched_by_name_and_converted(read, content):
    np.testing.assert_allclose(read(content), MATRIX)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.replace("B2", "B7"), "no row for B2"),
        (CSV.replace("C2", "C7"), "no column for C2"),
        (CSV.replace("B2", "b1"), "b1 appears twice"),
        (CSV.replace(",4\n", ",nan\n"), "row 3: C2 is 'nan'"),
        (CSV.replace(",4\n", "\n"), "row 3: C2 is missing"),
        (CSV.replace("bpm,", ""), "more cells than headings"),
        ("1.5,-2.25\n3.125,4\n", "found no row with the device table's actuators"),
        (SDDS.replace("um/mrad", "rad/m"), "the response to C1 is in 'rad/m'"),
        (SDDS[:-20], "cannot be read as SDDS"),
        ({"R": MATRIX}, "a cell array of the names"),
    ],
)
def test_a_fault_is_named(read, content, cause):
    with pytest.raises(BeamhelmError, match=rf"response\..*{cause}"):
        read(content)


@pytest.mark.parametrize(("stated", "own", "factor"), [("Counts", "count", 5), ("kGm", "T m", 50)])
def test_a_matrix_in_a_calibrated_unit_is_converted(tmp_path, stated, own, factor):
    struct = middle_layer(MATRIX, "BPMx")
    struct["Actuator"]["UnitsString"] = stated
    savemat(tmp_path / "r.mat", {"Rmat": struct})
    wiring = replace(WIRING, actuators=tuple(replace(a, unit=own) for a in WIRING.actuators))
    np.testing.assert_allclose(read_response(tmp_path / "r.mat", wiring), factor * MATRIX)


def test_devices_that_are_not_converted_get_the_matrix_in_their_own_units(tmp_path):
    def in_units(above, below, stated):
        (tmp_path / "r").write_text(SDDS.replace("mm/mrad", stated).replace("um/mrad", stated))
        sensors = tuple(replace(one, unit=above, scale=1.0) for one in WIRING.sensors)
        actuators = tuple(replace(one, unit=below, scale=1.0) for one in WIRING.actuators)
        return read_response(tmp_path / "r", Wiring(sensors, actuators))[1, 1]

    assert in_units("mm", "mA", "m/A") == pytest.approx(4)
    assert in_units("MeV", "MV/m", "GeV/MV/m") == pytest.approx(4000)
    assert in_units("", "A", "1/A") == 4
    with pytest.raises(BeamhelmError, match="has B3 in 'mm' and C2 in 'A'"):
        in_units("mm", "A", "mm/mrad")


def save_version_73(path, variables):
    """MATLAB's layout: axes reversed, text as UTF-16, cells and struct arrays by reference."""

    def references(values):
        held = [store(file.require_group("#refs#"), str(next(count)), one) for one in values]
        return np.array([[one.ref for one in held]], h5py.ref_dtype)

    def store(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for key, member in value.items():
                store(node, key, member)
        elif isinstance(value, tuple):
            node, kind = group.create_group(name), "struct"
            for key in value[0]:
                node[key] = references([one[key] for one in value])
        elif isinstance(value, str):
            node, kind = (
                group.create_dataset(name, data=[[ord(c)] for c in value], dtype="u2"),
                "char",
            )
        elif isinstance(value[0], str):
            node, kind = group.create_dataset(name, data=references(value)), "cell"
        else:
            node, kind = group.create_dataset(name, data=np.array(value, float).T), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    count = iter(range(1000))
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize(
    "variables",
    [
        {"R": MATRIX, "rows": ["B1", "B2", "B3"], "columns": ["C1", "C2"]},
        {"Rmat": (middle_layer(0.2 * MATRIX, "BPMx"), COUPLING)},
    ],
)
def test_matlab_version_73_is_read(tmp_path, variables):
    save_version_73(tmp_path / "r.mat", variables)
    np.testing.assert_allclose(read_response(tmp_path / "r.mat", WIRING), MATRIX)


def test_a_written_matrix_reads_back_and_overwrites_nothing(tmp_path):
    write_response(tmp_path / "r.csv", WIRING, MATRIX)
    np.testing.assert_array_equal(read_response(tmp_path / "r.csv", WIRING), MATRIX)
    with pytest.raises(FileExistsError):
        write_response(tmp_path / "r.csv", WIRING, MATRIX)


def test_a_kept_matrix_has_every_digit_whatever_the_names(tmp_path, rng):
    names = ("-B1", 'B,"2"', "NaN")
    sensors = (replace(one, name=name) for one, name in zip(WIRING.sensors, names, strict=True))
    wiring = replace(WIRING, sensors=tuple(sensors))
    matrix = rng.normal(size=(3, 2)) * [[1e-9], [1.0], [1e3]]
    keep_response(tmp_path / "r.csv", wiring, matrix)
    np.testing.assert_array_equal(read_response(tmp_path / "r.csv", wiring), matrix)


@pytest.mark.parametrize("name", ["ideal.hrm", "ideal.vrm"])
def test_elegants_two_files_fit_the_table_that_init_writes(name):
    ring = load_ring()
    wiring = ring_wiring(ring)
    backwards = replace(wiring, sensors=wiring.sensors[::-1])
    matrix = read_response(Path(__file__).parents[1] / "data" / "sdds" / name, backwards)[::-1]
    assert np.linalg.norm(matrix - ring.response) < 0.05 * np.linalg.norm(ring.response)


def test_elegants_inverse_is_refused(shared_data):
    with pytest.raises(BeamhelmError, match="holds an inverse"):
        read_response(shared_data / "sdds" / "ideal.hirm", WIRING)


@given(st.sampled_from([CSV, SDDS]), st.floats(0, 1), st.integers(0, 9), st.text(',;" \n&=e9B'))
def test_any_damage_gives_a_finite_matrix_or_a_message(read, text, where, cut, insert):
    at = int(where * len(text))
    with suppress(BeamhelmError):
        matrix = read(text[:at] + insert + text[at + cut :])
        assert matrix.shape == MATRIX.shape
        assert np.isfinite(matrix).all()
