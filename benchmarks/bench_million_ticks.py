"""A recording of a million ticks of a 28 × 4 ring: 2 GB, and a quarter of an hour's work.

It is one recorded segment and 49 later copies of it.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import lengthen, record, write_ring
from benchmarks.stopwatch import command, program, side_by_side

OPEN = """
import sys
from beamhelm import api
recording = api.open_recording(sys.argv[1])
assert len(recording) == int(sys.argv[2]) and list(recording.stretches())
recording.events()
"""
READ = OPEN + "assert sum(1 for _ in recording.records()) == len(recording)"


def run(quick):
    ticks, copies = (100, 2) if quick else (20_000, 50)
    with TemporaryDirectory() as name:
        folder = record(write_ring(Path(name, "ring"), 4), ticks)
        segment = folder / "00000001.sqlite"
        lengthen(folder, copies)
        yield from side_by_side(
            f"{ticks:,} → {ticks * copies:,} ticks",
            _uses(segment, ticks, Path(name)),
            _uses(folder, ticks * copies, Path(name)),
        )


def _uses(recording, ticks, folder):
    yield "`api.open_recording`", program(sys.executable, "-c", OPEN, recording, ticks)
    yield "Every record, from Python", program(sys.executable, "-c", READ, recording, ticks)
    for kind, out in (("CSV", folder / "out.csv"), ("HDF5", folder / "out.h5")):
        yield f"`export` to {kind}", command("export", recording, out)
        out.unlink()
        (folder / "out-events.csv").unlink(missing_ok=True)
    yield "`replay`", command("replay", recording)
