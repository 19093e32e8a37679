import pytest

from beamhelm.core.config.file import load_config
from beamhelm.core.status import Event
from beamhelm.daemon.historian import Historian
from beamhelm.store.history.events import find_events
from rig.recorded import RecordedLoop
from rig.waiting import PATIENCE_S, until


@pytest.fixture(autouse=True)
def _patient_close(monkeypatch):
    """The service gives up on a slow disk when it stops. These tests read what was written."""
    monkeypatch.setattr("beamhelm.daemon.historian.CLOSE_S", PATIENCE_S)


def test_a_command_that_only_the_recorder_had_is_added_once_at_the_next_start(tmp_path):
    with RecordedLoop(tmp_path) as run:
        run.machine.clock_s = 1e9
        run.closed().ticks(1)
    config = load_config(tmp_path / "beamhelm.toml")
    for _ in range(2):
        Historian(config, lambda loop: None).close()
    entries = find_events(config.service.history_dir("orbit"))[::-1]
    assert [entry.by for entry in entries] == ["operator", "", "", "", ""]
    assert [entry.message[-7:] for entry in entries[1:]] == ["started", "stopped"] * 2


def test_events_wait_until_they_can_be_written(tmp_path, capfd):
    with RecordedLoop(tmp_path):
        config = load_config(tmp_path / "beamhelm.toml")
    folder = config.service.history_dir("orbit")
    (folder / "events.sqlite").mkdir(parents=True)
    historian = Historian(config, lambda loop: None)
    historian.on_event("orbit", Event(wall_s=1e9, level="error", message="tripped: no beam"))
    until(lambda: "cannot be written" in historian.warning("orbit"))
    (folder / "events.sqlite").rmdir()
    historian.close()
    assert "cannot be written" in capfd.readouterr().err
    assert [entry.message for entry in find_events(folder, kind="trip")] == ["tripped: no beam"]
