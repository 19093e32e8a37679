"""The flight recorder: a folder of SQLite segments, each of which replays alone."""
