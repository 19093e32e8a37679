"""Loops that read frames and nested files replay exactly from their recording alone."""

import json

import h5py
import numpy as np
import pytest

from beamhelm.core import checkpointed
from beamhelm.core.snapshot import Waveform
from beamhelm.store.flight.export import export
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.replay import replay
from rig.camera import COLUMNS, KEYS, ROWS, gaussian, photograph
from rig.recorded import START_S, RecordedLoop

SEEK = """[loops.shape]
kind = "seek"
knobs = "knobs.csv"
permits = [{ pv = "T:ON", min = 0.5 }]
image = { prefix = "T:IP:", file = "target.npy", pixel_z_m = 1e-6, pixel_energy_ev = 1e5 }
gain = 20.0
"""
CAMERA = """[loops.beam]
kind = "latent"
tracker = "none"
[loops.beam.cameras.cam]
image = "pva://CAM"
dark = "dark.npy"
""" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in KEYS.items())


def test_a_seek_loop_replays_without_its_target_image(tmp_path, rng):
    np.save(tmp_path / "target.npy", np.pad(rng.random((8, 8)), 8))
    (tmp_path / "knobs.csv").write_text("name,pv,unit,min,max,max_step\nphase,T:PH,deg,-2,2,0.2\n")

    def sense(_, time_s):
        return np.array([5e-6, 4e5]), {"phase_space": Waveform(rng.random(64**2) / 2048, time_s)}

    with RecordedLoop(tmp_path, sense, SEEK) as run:
        run.closed().ticks(30)
    (tmp_path / "target.npy").unlink()
    result = replay(Recording(run.folder))
    assert (result.ticks, result.first) == (33, [])
    assert result.writes == run.loop.writes > 3


def test_a_window_is_rerun_from_the_last_minute_and_not_from_the_start(tmp_path):
    with RecordedLoop(tmp_path) as run:
        run.closed().ticks(1300)
    recording = Recording(run.folder, since_s=START_S + 125)
    (stretch,) = recording.stretches()
    assert 0 < stretch.after - stretch.state["loop"]["number"] < 600
    result = replay(recording)
    assert (result.ticks, result.first) == (len(recording), [])
    assert result.writes > 10


def test_large_arrays_replay_from_beside_the_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointed, "LARGE_BYTES", 0)
    with RecordedLoop(tmp_path) as run:
        run.closed().ticks(20).recorder.checkpoint()
        run.ticks(20)
    recording = Recording(run.folder)
    assert b'"array_sha256"' in recording.segments[0].read_bytes()
    result = replay(recording)
    assert (result.ticks, result.first) == (43, [])


@pytest.fixture
def camera_loop(tmp_path, rng):
    np.save(tmp_path / "dark.npy", np.full((ROWS, COLUMNS), 1000, np.uint16))
    shots = [photograph(*gaussian(rng, length_m, count=50_000), rng) for length_m in (5e-5, 6e-5)]

    def sense(_, time_s):
        frame = shots[round(10 * time_s) % 2].copy()
        frame[0, 0] = round(10 * time_s)
        return np.empty(0), {"cam": Waveform(frame, time_s)}

    return lambda **options: RecordedLoop(tmp_path, sense, CAMERA, **options)


def frames_in_export(run, path):
    export(Recording(run.folder), path)
    with h5py.File(path) as file:
        stack = file[f"arrays/cam/{ROWS}x{COLUMNS}"]
        ticks = file["tick"][:][stack["row"][:]].tolist()
        assert stack["data"][:, 0, 0].tolist() == ticks
    return ticks


def test_frames_are_whole_only_around_an_incident_and_replay_needs_no_more(camera_loop, tmp_path):
    with camera_loop() as run:
        run.ticks(20).recorder.keep()
        run.ticks(10).recorder.keep()
        run.ticks(10)
    (tmp_path / "dark.npy").unlink()
    assert frames_in_export(run, tmp_path / "out.h5") == [1, 18, 19, 20, 21, 22, 23]
    last = list(Recording(run.folder).records())[-1].proposal.estimate
    assert last.quantities["cam:measured:bunch_length"].value == pytest.approx(5e-5, rel=0.05)
    assert last.instruments == run.loop.last.proposal.estimate.instruments
    result = replay(Recording(run.folder))
    assert (result.ticks, result.first) == (40, [])


def test_every_frame_is_kept_on_request(camera_loop, tmp_path):
    with camera_loop(all_frames=True) as run:
        run.ticks(6)
    assert frames_in_export(run, tmp_path / "out.h5") == [1, 2, 3, 4, 5, 6]
