import json
from contextlib import suppress

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.errors import BeamhelmError
from beamhelm.store.frames import open_frames, read_dark
from beamhelm.store.text_image import parse_text_image

STACK = np.random.default_rng(0).integers(0, 65536, (3, 40, 56), dtype=np.uint16)


def npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def npz(path):
    with path.open("wb") as file:
        np.savez_compressed(file, images=STACK, charge=np.ones(3))


def nexus(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("entry/data/data", data=STACK, chunks=(1, 40, 56), **hdf5plugin.Blosc())
        file["entry/instrument/detector/data"] = file["entry/data/data"]
        file["entry/instrument/NDAttributes/NDArrayUniqueId"] = np.arange(3)
        file["entry/loop"] = h5py.SoftLink("/entry")
        file["entry/broken"] = h5py.SoftLink("/nowhere")
        file["entry/title"] = "scan"


def group_per_shot(path):
    with h5py.File(path, "w") as file:
        for number, frame in zip((8, 9, 10), STACK, strict=True):
            file[f"run/shot_{number}/image"] = frame


def cell(items):
    cells = np.empty(len(items), object)
    cells[:] = list(items)
    return cells


def matlab_73(path, fill):
    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def stack_73(file):
    file["data/img"] = np.moveaxis(STACK, 0, -1).T
    file["data/notes"] = np.zeros((80, 20), np.uint16)
    file["data/notes"].attrs["MATLAB_class"] = np.bytes_("char")


def cells_73(file):
    shots = [file.create_dataset(f"#refs#/{9 - i}", data=f.T) for i, f in enumerate(STACK)]
    file.create_dataset("data/img", data=[[s.ref] for s in shots], dtype=h5py.ref_dtype)


def tiff(path, **options):
    first, *rest = (Image.fromarray(frame) for frame in STACK)
    first.save(path, "TIFF", save_all=True, append_images=rest, **options)


WRITERS = {
    "npy": lambda path: npy(path, STACK),
    "npy, big-endian": lambda path: npy(path, STACK.astype(">u2")),
    "npy, Fortran order": lambda path: npy(path, np.asfortranarray(STACK)),
    "npy, shots last": lambda path: npy(path, np.moveaxis(STACK, 0, -1)),
    "npy, spare axes": lambda path: npy(path, STACK[None, ..., None]),
    "npz": npz,
    "NeXus": nexus,
    "HDF5, a group per shot": group_per_shot,
    "MATLAB": lambda path: savemat(path, {"img": np.moveaxis(STACK, 0, -1), "n": 3, "who": "ops"}),
    "MATLAB, from Python": lambda path: savemat(path, {"img": STACK}, do_compression=True),
    "MATLAB, nested cell": lambda path: savemat(path, {"d": {"cam": {"img": cell(STACK)}}}),
    "MATLAB, structs": lambda path: savemat(path, {"d": [{"img": f, "q": 1.0} for f in STACK]}),
    "MATLAB 7.3": lambda path: matlab_73(path, stack_73),
    "MATLAB 7.3, cell": lambda path: matlab_73(path, cells_73),
    "TIFF": tiff,
    "TIFF, LZW": lambda path: tiff(path, compression="tiff_lzw"),
}


@pytest.mark.parametrize("form", WRITERS)
def test_every_container_gives_the_same_shots(form, tmp_path):
    path = tmp_path / "shots.dat"
    WRITERS[form](path)
    with open_frames(path) as shots:
        np.testing.assert_array_equal(list(shots), STACK)


def as_text(separator, number="{}".format, title="", numbered=False):
    rows = [[number(count) for count in row] for row in STACK[0].tolist()]
    if numbered:
        rows = [["", *map(str, range(56))], *([str(i), *row] for i, row in enumerate(rows))]
    return title + "".join(separator.join(row) + "\r\n\r\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        as_text(" ", "{:.18e}".format, "x 1849.5 924.75 [um]\ny 1938.55 969.275 [um]\n"),
        as_text(",", title="\ufeffScreen 3, 12:00\n# gain 2\n"),
        as_text(",", numbered=True),
        as_text("\t", numbered=True),
        as_text(";", "{},0".format),
        as_text("\t", "{},0".format),
    ],
    ids=["distgen", "title", "pandas", "pandas, tabs", "semicolons", "decimal commas"],
)
def test_a_text_image(text, tmp_path):
    (tmp_path / "image.txt").write_text(text, "utf-8")
    np.testing.assert_array_equal(read_dark(tmp_path / "image.txt"), STACK[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (as_text(";", "{:,}".format), "decimals or thousands"),
        (as_text(",") + "1,2,3", "line 81 has 3 numbers, not 56"),
        (as_text(",") + "end", "line 81"),
        ("n/a," + as_text(","), "line 1: .*n/a"),
        ("name,pv\nBPM1,SR:1\n", "no row of 16 or more numbers"),
    ],
    ids=["thousands", "short row", "words", "a bad first row", "a table"],
)
def test_a_text_image_that_is_in_doubt_is_refused(text, message, tmp_path):
    (tmp_path / "image.txt").write_text(text)
    with pytest.raises(BeamhelmError, match=message):
        read_dark(tmp_path / "image.txt")


@given(st.lists(st.sampled_from(["1,2," * 9, "3 " * 17, "4;", "\n", "nan", "e", "-", "#", '"'])))
def test_any_text_gives_an_image_or_a_reason(pieces):
    with suppress(ValueError):
        assert parse_text_image("".join(pieces), 16).ndim == 2


def test_a_long_matlab_stack_keeps_its_shots_last(tmp_path):
    stack = np.random.default_rng(1).integers(0, 255, (40, 56, 70), dtype=np.uint8)
    savemat(tmp_path / "long.mat", {"img": stack})
    with open_frames(tmp_path / "long.mat") as shots:
        assert len(shots) == 70
        np.testing.assert_array_equal(shots[69], stack[..., 69])


def beam_shots(charges):
    """A jittering spot on a noisy pedestal, with the shots first."""
    rng, (rows, columns) = np.random.default_rng(2), np.ogrid[:64, :80]
    return np.array(
        [
            rng.normal(100 + rng.normal(0, 0.3), 5, (64, 80))
            + 900 * charge * np.exp(-((rows - y) ** 2) / 32 - (columns - x) ** 2 / 98)
            for charge, (y, x) in zip(charges, rng.normal((30, 42), 2, (50, 2)), strict=True)
        ],
        np.uint16,
    )


STACK_WRITERS = {
    "npy": (npy, "first"),
    "MATLAB": (lambda path, array: savemat(path, {"img": np.moveaxis(array, 0, -1)}), "last"),
}


@pytest.mark.parametrize(("form", "turn"), [("npy", (0, -1)), ("MATLAB", (0, 1))])
def test_many_shots_on_the_other_axis_are_refused(form, turn, tmp_path):
    write, axis = STACK_WRITERS[form]
    shots = beam_shots(np.random.default_rng(3).normal(1, 0.1, 50))
    write(tmp_path / "s.mat", np.moveaxis(shots, *turn))
    with pytest.raises(BeamhelmError, match=f"other axis; save it with the shots on the {axis}"):
        read_dark(tmp_path / "s.mat")


@pytest.mark.parametrize("form", STACK_WRITERS)
@pytest.mark.parametrize(
    "charges",
    [np.ones(50), np.zeros(50), np.hanning(50), np.eye(50)[20]],
    ids=["steady", "dark", "a scan", "one shot with beam"],
)
def test_many_shots_on_the_usual_axis_are_read_whatever_the_charge_does(form, charges, tmp_path):
    STACK_WRITERS[form][0](tmp_path / "s.mat", beam_shots(charges))
    assert read_dark(tmp_path / "s.mat").shape == (64, 80)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_blank_frame_is_called_blank(dtype, tmp_path):
    np.save(tmp_path / "blank.npy", np.zeros((40, 56), dtype))
    assert report(tmp_path / "blank.npy")["reason"] == "no beam: the frame is blank"


@pytest.mark.parametrize("mode", ["I;16", "L", "LA", "RGB", "RGBA", "P"])
def test_grey_pngs(mode, tmp_path):
    frame = STACK[0] if mode == "I;16" else STACK[0].astype(np.uint8)
    Image.fromarray(frame).convert(mode).save(tmp_path / "shot.png")
    with open_frames(tmp_path / "shot.png") as shots:
        np.testing.assert_array_equal(shots[0], frame)


def test_false_colour_is_refused(tmp_path):
    Image.fromarray(np.moveaxis(STACK, 0, -1).astype(np.uint8)).save(tmp_path / "shot.png")
    with open_frames(tmp_path / "shot.png") as shots, pytest.raises(BeamhelmError, match="colour"):
        shots[0]


def test_several_images_are_listed_and_one_can_be_named(tmp_path):
    path = tmp_path / "two.h5"
    with h5py.File(path, "w") as file:
        file["cam1/image"], file["cam2/image"] = STACK[0], STACK
    listed = r"cam1/image: 56 columns by 40 rows, 1 shot\n.*cam2/image.*3 shots"
    with pytest.raises(BeamhelmError, match=listed), open_frames(path):
        pass
    np.testing.assert_allclose(read_dark(path, "/cam2/image"), STACK.mean(axis=0), rtol=1e-6)


def test_a_pickle_is_never_loaded(tmp_path):
    npy(tmp_path / "dict.npy", np.array({"image": STACK[0]}))
    with pytest.raises(BeamhelmError, match=r"dict\.npy.*Python objects"):
        read_dark(tmp_path / "dict.npy")


def test_a_huge_frame_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("image", (10**6, 10**6), np.uint16, chunks=(64, 64))
    with pytest.raises(BeamhelmError, match="at most"):
        read_dark(tmp_path / "huge.h5")


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=100)
@given(form=st.sampled_from(list(WRITERS)), kept=st.floats(0, 0.6))
def test_a_file_cut_short_gets_a_message(tmp_path_factory, form, kept):
    path = tmp_path_factory.mktemp("cut") / "shots.dat"
    WRITERS[form](path)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(BeamhelmError, match=r"shots\.dat"):
        read_dark(path)


def report(*arguments):
    result = CliRunner().invoke(command_tree(), ["frame", *map(str, arguments), "--json"])
    return json.loads(result.stdout)


def test_a_measured_screen(shared_data):
    path = shared_data / "frames" / "screen_1024x1392.npy"
    core = np.clip(np.load(path) - 40.0, 0, None)
    expected = [np.average(np.arange(core.shape[1 - a]), weights=core.sum(a)) for a in (0, 1)]
    found = report(path)
    assert found["usable"]
    assert found["centroid_px"] == pytest.approx(expected, abs=2)


def test_measured_noise_is_no_beam_and_a_cut_streak_is_clipped(shared_data):
    path = shared_data / "frames" / "noisy_frames_250x250.npy"
    empty, streak = report(path), report(path, "--shot", 1)
    assert (empty["usable"], empty["centroid_px"]) == (False, None)
    assert empty["reason"].startswith("no beam")
    assert streak["reason"].startswith("clipped")
    assert streak["centroid_px"][0] == pytest.approx(124.4, abs=0.3)
