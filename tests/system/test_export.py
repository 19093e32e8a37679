import csv
import sqlite3
from contextlib import closing

import h5py
import numpy as np
import pytest

from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import Waveform
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.sources import Sources
from beamhelm.store.flight.export import export
from beamhelm.store.flight.recorder import Recorder
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.replay import replay
from rig.toy_ring import ToyRing

CONFIG = '[loops.orbit]\nkind = "orbit"\ndevices = "devices.csv"\nresponse = "response.csv"\n'


def record(folder, orbits_m, frame=None):
    ToyRing().write_tables(folder)
    (folder / "beamhelm.toml").write_text(CONFIG)
    sources = Sources("orbit", load_config(folder / "beamhelm.toml").loop("orbit"))

    def sense(_, time_s):
        frames = {} if frame is None else {"camera": Waveform(frame + number, time_s, 0)}
        return orbits_m[number], frames

    recorder = Recorder(folder / "recording", 1e9, lambda: sources.checkpoint(loop))
    loop = Loop(sources.parts, sources.config, MemoryMachine(sources.parts.wiring, sense), recorder)
    recorder.maintain(0.0)
    for number in range(len(orbits_m)):  # noqa: B007 (the machine reads it)
        loop.tick()
    recorder.close()
    return Recording(folder)


def test_every_number_reads_back_exactly(tmp_path):
    rng = np.random.default_rng(0)
    orbits_m = rng.normal(size=(30, 24)) * 10.0 ** rng.integers(-30, 20, (30, 24))
    orbits_m[3, -3:] = np.inf, -np.inf, np.nan
    assert export(record(tmp_path, orbits_m), tmp_path / "out.csv") == 30
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = [[row[f"sensors:{name}"] for name in ToyRing().bpms] for row in csv.DictReader(file)]
    assert rows[3][-3:] == ["inf", "-inf", ""]
    np.testing.assert_array_equal([[float(x or "nan") for x in row] for row in rows], orbits_m)
    assert (tmp_path / "out-events.csv").read_text() == "wall_s,level,message,origin\n"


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
    with closing(sqlite3.connect(recording.segments[0])) as db, db:
        db.execute("UPDATE ticks SET arrays = x'00' WHERE number = 4")
    with pytest.raises(BeamhelmError, match="damaged"):
        export(recording, tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.glob("*out*")} == before


def test_replay_refuses_a_model_that_it_would_not_use(tmp_path):
    with pytest.raises(BeamhelmError, match="uses no model"):
        replay(record(tmp_path, np.zeros((5, 24))), model=tmp_path)
