import sqlite3
from contextlib import closing

import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event
from beamhelm.store.history.events import add_events, find_events

START_S, DAY_S = 1.79e9, 86400


def event(at_s, message, level="warning", **more):
    return Event(wall_s=START_S + at_s, level=level, message=message, **more)


def test_a_day_of_top_ups_is_one_line_but_nothing_is_folded_across_a_trip(tmp_path):
    def top_ups(start_s):
        for at_s in range(start_s, start_s + DAY_S, 120):
            yield event(at_s, f"held: SR:INJ reads {at_s % 7}")
            yield event(at_s + 5, "left out: BPM012X")

    trips = [event(DAY_S, "tripped: no beam", "error")] * 2
    add_events(tmp_path, [*top_ups(0), event(DAY_S, "left out: BPM013X"), *trips], 1e6)
    add_events(tmp_path, top_ups(DAY_S), 1e6)
    found = find_events(tmp_path)[::-1]
    assert [one.count for one in found] == [720, 720, 1, 1, 1, 720, 720]
    assert (found[0].wall_s, found[0].last_s) == (START_S, START_S + DAY_S - 120)
    assert find_events(tmp_path, START_S + 1.5 * DAY_S) == found[:-3:-1]


def test_commands_fold_only_when_they_are_the_very_same(tmp_path):
    given = [("set gain 0.1", "ana"), ("set gain 0.1", "ana"), ("set gain 0.2", "ana")]
    given += [("set gain 0.2", "Örjan"), ("set gain 0.1", "ana")]
    add_events(tmp_path, [event(0, text, "info", by=by) for text, by in given], 1e6)
    assert [one.count for one in find_events(tmp_path, kind="command")] == [1, 1, 1, 2]
    assert [one.by for one in find_events(tmp_path, search="örjan GAIN")] == ["Örjan"]
    assert not find_events(tmp_path, search="% '; DROP TABLE events")
    first, second = find_events(tmp_path, limit=2)
    assert find_events(tmp_path, before=first.id, limit=1) == [second]


def test_a_full_file_loses_what_is_old_or_numerous_and_keeps_the_years_trips(tmp_path):
    kept = [event(0, "tripped: a", "error"), event(1, "reset\0\nforged", "info", by="ana")]
    add_events(tmp_path, [event(-400 * DAY_S, "tripped: long ago", "error"), *kept], 1e5)
    for day in range(0, 300, 30):
        flood = (event(day * DAY_S, f"left out: BPM{day}_{i} " + "x" * 200) for i in range(100))
        add_events(tmp_path, flood, 1e5)
    assert (tmp_path / "events.sqlite").stat().st_size < 1.05e5
    found = find_events(tmp_path)
    assert [one.message for one in found[-2:]] == ["reset  forged", "tripped: a"]
    assert found[0].message.startswith("left out: BPM270_99")


def test_a_damaged_file_is_set_aside_and_a_newer_one_is_left_alone(tmp_path):
    (tmp_path / "events.sqlite").write_bytes(b"not SQLite" * 500)
    with pytest.raises(BeamhelmError, match=r"events\.sqlite cannot be read"):
        find_events(tmp_path)
    with pytest.raises(sqlite3.DatabaseError):
        add_events(tmp_path, [event(0, "a")], 1e6)
    add_events(tmp_path, [event(0, "a")], 1e6)
    assert len(find_events(tmp_path)) == 1
    assert (tmp_path / "events.damaged").exists()
    with closing(sqlite3.connect(tmp_path / "events.sqlite")) as db:
        db.execute("PRAGMA user_version = 7")
    with pytest.raises(BeamhelmError, match="format version 7"):
        add_events(tmp_path, [event(1, "b")], 1e6)
