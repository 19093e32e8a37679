import csv

import h5py
import numpy as np
import pytest

from beamhelm.core.commands import SetMode
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import Waveform
from beamhelm.store.flight.export import export
from beamhelm.store.flight.recording import Recording
from rig.recorded import RecordedLoop
from rig.toy_ring import ToyRing


def record(folder, orbits_m, frame=None):
    def sense(_, time_s):
        number = round(10 * time_s) - 1
        frames = {} if frame is None else {"camera": Waveform(frame + number, time_s, 0)}
        return orbits_m[number], frames

    with RecordedLoop(folder, sense, all_frames=True) as run:
        return Recording(run.ticks(len(orbits_m)).folder)


def test_every_number_reads_back_exactly(tmp_path):
    rng = np.random.default_rng(0)
    orbits_m = rng.normal(size=(30, 24)) * 10.0 ** rng.integers(-30, 20, (30, 24))
    orbits_m[3, -3:] = np.inf, -np.inf, np.nan
    assert export(record(tmp_path, orbits_m), tmp_path / "out.csv") == 30
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = [[row[f"sensors:{name}"] for name in ToyRing().bpms] for row in csv.DictReader(file)]
    assert rows[3][-3:] == ["inf", "-inf", ""]
    np.testing.assert_array_equal([[float(x or "nan") for x in row] for row in rows], orbits_m)
    assert (tmp_path / "out-events.csv").read_text() == "wall_s,level,message,origin,by\n"


def test_large_frames_keep_their_rows(tmp_path):
    recording = record(tmp_path, np.zeros((12, 24)), np.zeros(1_000_000, np.uint16))
    assert export(recording, tmp_path / "out.h5") == len(recording) == 12
    with h5py.File(tmp_path / "out.h5") as file:
        stack = file["arrays/camera/1000000"]
        assert stack["row"][:].tolist() == stack["data"][:, -1].tolist() == list(range(12))


@pytest.mark.parametrize("name", ["out.csv", "out.h5"])
def test_a_failed_export_leaves_the_earlier_one(tmp_path, name):
    recording = record(tmp_path, np.zeros((5, 24)))
    export(recording, tmp_path / name)
    before = {path: path.read_bytes() for path in tmp_path.glob("*out*")}
    recording.segments[0].write_bytes(b"not SQLite" * 1000)
    with pytest.raises(BeamhelmError, match="damaged"):
        export(Recording(recording.path, on_loss=print), tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.glob("*out*")} == before


def test_events_keep_their_operator_and_stay_text(tmp_path):
    with RecordedLoop(tmp_path) as run:
        run.ticks(1).command(SetMode(mode="off", by="=1+1")).ticks(1)
        run.loop.note("warning", "a NUL\0, a lone \udc80 and a\nline break")
        run.ticks(1)
    export(Recording(run.folder), tmp_path / "out.csv")
    export(Recording(run.folder), tmp_path / "out.h5")
    with (tmp_path / "out-events.csv").open(newline="") as file:
        command, warning = csv.DictReader(file)
    assert (command["by"], command["origin"]) == ("'=1+1", "a test")
    assert warning["message"] == "a NUL , a lone   and a line break"
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["events/by"].asstr()[:].tolist() == ["=1+1", ""]
