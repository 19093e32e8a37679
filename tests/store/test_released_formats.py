"""What an earlier release stored must open whole. Never regenerate these files: add new ones."""

from pathlib import Path

import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.store.flight.export import export
from beamhelm.store.flight.recording import Recording
from beamhelm.store.saved_state import read_saved_state
from beamhelm.studies.replay import replay

VERSION_1 = Path(__file__).parents[1] / "data" / "version-1"


def test_a_version_1_recording_opens_exports_and_replays(tmp_path):
    recording = Recording(VERSION_1)
    records = list(recording.records())
    assert [record.number for record in records] == list(range(1, 12))
    assert (records[-1].mode, recording.events()[-1].level) == ("tripped", "error")
    assert export(recording, tmp_path / "out.h5") == 11
    result = replay(recording)
    assert (result.ticks, result.writes) == (11, sum(record.sent for record in records))
    assert result.writes > 4


def test_a_version_1_memo_opens():
    memo = read_saved_state(VERSION_1 / "memo.json")
    assert memo.changes["weight BPM002X"].value == 2
    assert memo.restore_points["armed"].setpoints["COR001X"] == 0
    assert "SR:CURRENT" in memo.last_trip.message


def test_a_newer_recording_is_refused_by_its_version(tmp_path):
    data = bytearray((VERSION_1 / "00000001.sqlite").read_bytes())
    data[63] = 9  # SQLite keeps `user_version` in bytes 60 to 63.
    (tmp_path / "00000001.sqlite").write_bytes(data)
    with pytest.raises(BeamhelmError, match="format version 9"):
        list(Recording(tmp_path).records())
