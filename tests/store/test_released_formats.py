"""What an earlier release stored must open whole. Never regenerate these files: add new ones."""

from pathlib import Path

import h5py
import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.store.flight.export import export
from beamhelm.store.flight.recording import Recording
from beamhelm.store.history.events import find_events
from beamhelm.store.history.trends import read_trend
from beamhelm.store.presets import find_preset, read_preset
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
    assert (result.ticks, result.writes, result.first) == (11, 7, [])


@pytest.mark.parametrize(
    ("kind", "ticks", "writes", "procedures"),
    [("orbit", 62, 34, {"step", "measure", "return", "restore"}), ("seek", 41, 17, {"return"})],
)
def test_version_1_procedures_replay_without_a_difference(kind, ticks, writes, procedures):
    """Both have a checkpoint in mid-run. The orbit also has a bump, a hold, a mask and a trip."""
    recording = Recording(VERSION_1 / kind)
    assert {record.detail["procedure"] for record in recording.records()} == {"", *procedures}
    result = replay(recording)
    assert (result.ticks, result.writes, result.first, result.notes) == (ticks, writes, [], [])


def test_a_version_1_latent_recording_keeps_its_frames_and_estimates(tmp_path):
    """Today's frame cleaning and model give other estimates, and the replay must say why."""
    recording = Recording(VERSION_1 / "latent")
    length = list(recording.records())[-1].proposal.estimate.quantities["IP:bunch_length"]
    assert 1e-5 < length.low < length.value < length.high < 2e-4
    assert export(recording, tmp_path / "out.h5") == 4
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["arrays/TCAV/9216/data"].shape == (4, 9216)
    result = replay(recording)
    assert result.ticks == 4
    assert all("estimate" in one.what for one in result.first)
    assert result.notes or not result.first


def test_a_nul_in_a_version_1_note_does_not_break_the_export(tmp_path):
    recording = Recording(VERSION_1 / "orbit")
    assert any("start of shift\0" in event.message for event in recording.events())
    export(recording, tmp_path / "out.csv")
    export(recording, tmp_path / "out.h5")
    assert "(start of shift )" in (tmp_path / "out-events.csv").read_text()
    with h5py.File(tmp_path / "out.h5") as file:
        assert "(start of shift )" in "".join(file["events/message"].asstr())


def test_a_version_1_memo_opens():
    memo = read_saved_state(VERSION_1 / "memo.json")
    assert memo.changes["weight BPM002X"].value == 2
    assert memo.restore_points["armed"].setpoints["COR001X"] == 0
    assert "SR:CURRENT" in memo.last_trip.message


def test_a_version_1_history_opens():
    folder = VERSION_1 / "history"
    trip, warning, command = find_events(folder)
    assert (trip.kind, warning.count, command.by) == ("trip", 2, "operator")
    trend = read_trend(folder, "IP:bunch_length", 0, 2e9, 10)
    assert trend.series.unit == "m"
    assert [trend.columns[key][0] for key in ("low", "mean", "high")] == pytest.approx(
        [6e-5, 7e-5, 8e-5]
    )


def test_a_newer_recording_is_refused_by_its_version(tmp_path):
    data = bytearray((VERSION_1 / "00000001.sqlite").read_bytes())
    data[63] = 9  # SQLite keeps `user_version` in bytes 60 to 63.
    (tmp_path / "00000001.sqlite").write_bytes(data)
    with pytest.raises(BeamhelmError, match="format version 9"):
        list(Recording(tmp_path).records())


def test_a_version_2_recording_and_memo_and_a_preset_open(tmp_path):
    folder = VERSION_1.with_name("version-2")
    recording = Recording(folder / "recording")
    result = replay(recording)
    assert (result.ticks, result.differing) == (len(recording), 0)
    assert result.writes > 6
    assert export(recording, tmp_path / "out.csv") == len(recording)
    assert recording.events()[0].by == "operator"
    state = read_saved_state(folder / "memo.json")
    assert (state.changes["gain.x"].value, state.changes["gain.x"].configured) == ("auto", 0.5)
    assert state.restore_points["armed"].setpoints["COR001X"] == 0
    values, matrix = read_preset(find_preset(folder / "presets", "users"))
    assert "weight BPM002X" in values.model_dump_json()
    assert matrix.is_file()
