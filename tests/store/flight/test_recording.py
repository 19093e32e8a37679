import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.store.flight.export import export
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.replay import replay
from rig.recorded import START_S, RecordedLoop


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with RecordedLoop(tmp_path_factory.mktemp("ring"), budget=5e6) as run:
        run.closed().ticks(300)
    assert len(Recording(run.folder).segments) >= 3
    return run.folder


def contents(recording):
    return {
        one.number: (one.verdict, one.sent, [array.tobytes() for array in one.arrays.values()])
        for one in recording.records()
    }


def test_a_segment_cut_anywhere_loses_only_its_own_end_and_says_so(folder, tmp_path):
    whole = contents(Recording(folder))
    copy = shutil.copytree(folder, tmp_path / "copy")
    segment = Recording(copy).segments[1]
    data, own = segment.read_bytes(), list(contents(Recording(segment)))
    cuts = [0, 50, 4096, len(data) - 1, *np.random.default_rng(0).integers(0, len(data), 12)]
    for size in cuts:
        segment.write_bytes(data[:size])
        said = []
        recording = Recording(copy, on_loss=said.append)
        left = contents(recording)
        lost = sorted(whole.keys() - left.keys())
        assert left.items() <= whole.items()
        assert len(recording) == len(left)
        assert lost == own[len(own) - len(lost) :]
        assert segment.name in said[0]
        if size == len(data) - 1:
            assert len(lost) < len(own)
        if 0 < len(lost) < len(own):
            assert f"what followed tick {own[-len(lost) - 1]} at" in said[0]


def test_a_folder_with_a_truncated_segment_exports_and_replays(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    segment = Recording(copy).segments[0]
    segment.write_bytes(segment.read_bytes()[:200_001])
    with pytest.warns(UserWarning, match="00000001.sqlite is damaged"):
        count = export(Recording(copy), tmp_path / "out.h5")
    result = replay(Recording(copy, on_loss=print))
    assert 200 < count == result.ticks < 303
    assert result.first == []


def test_a_spoilt_tick_ends_only_its_own_stretch(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    with closing(sqlite3.connect(Recording(copy).segments[0])) as db, db:
        db.execute("UPDATE ticks SET arrays = x'00' WHERE number = 9")
    recording = Recording(copy, on_loss=print)
    numbers = [record.number for record in recording.records()]
    assert (numbers[:8], numbers[-1]) == (list(range(1, 9)), 303)
    assert "what followed tick 8 " in recording.losses[0]


def test_a_window_holds_exactly_its_ticks_and_replays_from_its_middle(folder):
    for since_s, until_s in np.sort(np.random.default_rng(1).uniform(-2, 33, (15, 2))) + START_S:
        window = Recording(folder, since_s, until_s)
        inside = [r.number for r in Recording(folder).records() if since_s <= r.wall_s <= until_s]
        assert [record.number for record in window.records()] == inside
        assert len(window) == len(inside)
    result = replay(Recording(folder, START_S + 10.05, START_S + 12.05))
    assert (result.ticks, result.differing) == (20, 0)
    assert not Recording(folder, START_S + 1).events()


def test_a_window_is_found_on_both_sides_of_a_clock_that_was_set_back(tmp_path):
    with RecordedLoop(tmp_path) as run:
        run.ticks(50).machine.clock_s -= 4
        run.ticks(50)
    window = Recording(run.folder, START_S + 1.05, START_S + 1.35)
    assert [record.number for record in window.records()] == [11, 12, 13, 51, 52, 53]


def test_no_tick_is_an_error_and_not_a_replay_without_differences(folder, tmp_path):
    with RecordedLoop(tmp_path) as run, pytest.raises(BeamhelmError, match="no tick has been"):
        replay(Recording(run.folder))
    with pytest.raises(BeamhelmError, match="no tick has been recorded in that time"):
        replay(Recording(folder, until_s=START_S))


def test_replay_refuses_a_model_that_it_would_not_use(folder):
    with pytest.raises(BeamhelmError, match="uses no model"):
        replay(Recording(folder), model=folder)
