"""A camera's recording: small, and exact in replay."""

from dataclasses import replace

import numpy as np

from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.commands import MeasureResolution, TakeDark
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.replay import replay
from rig.ioc_camera import camera_table
from rig.recorded import RecordedLoop

SIDE, TICKS = 1024, 60
KEPT_BYTES, TICKS_AN_HOUR, SEGMENTS = 840e6, 36_000, 16


def test_an_hour_of_a_megapixel_camera_fits_the_default_budget(rig, truths, rng, tmp_path):
    place, screen = rig.cameras["TCAV-IP"]
    (rows, columns), usual = screen.shape, screen.calibration
    scales = {
        "streak": usual.streak * SIDE / columns,
        "dispersion_m": usual.dispersion_m * SIDE / rows,
        "reference_px": SIDE / 2,
        "origin_px": (0, 0),
    }
    screen = replace(screen, shape=(SIDE, SIDE), calibration=replace(usual, **scales))
    frames = [screen.shoot(truths[0].beam, place, rng) for _ in range(3)]
    keys = rig.config().cameras["TCAV-IP"].model_dump(exclude_defaults=True) | scales
    keys |= {"screen_in": None, "rows": SIDE, "columns": SIDE, "charge_c": 1.6e-9}

    def sense(_, time_s):
        return np.zeros(0), {"cam": Waveform(frames[round(10 * time_s) % 3], time_s)}

    def size():
        return sum(path.stat().st_size for path in recorded.folder.glob("*.sqlite"))

    toml = '[loops.latent]\nkind = "latent"\n' + camera_table(keys)
    with RecordedLoop(tmp_path, sense, toml) as recorded:
        recorded.ticks(TICKS)
    per_tick = (size() - frames[0].nbytes) / TICKS
    assert TICKS_AN_HOUR * per_tick + SEGMENTS * frames[0].nbytes < KEPT_BYTES, per_tick
    result = replay(Recording(recorded.folder))
    assert (result.ticks, result.differing) == (TICKS, 0)


def test_procedures_replay_without_their_frames(rig, truths, rng, tmp_path):
    place, screen = rig.cameras["TCAV-IP"]
    frame = screen.shoot(truths[0].beam, place, rng)
    keys = rig.config().cameras["TCAV-IP"].model_dump(exclude_defaults=True) | {"screen_in": None}
    toml = '[loops.latent]\nkind = "latent"\ntracker = "none"\n' + camera_table(keys)
    with RecordedLoop(tmp_path, lambda _, s: (np.zeros(0), {"cam": Waveform(frame, s)}), toml) as r:
        r.ticks(4).command(TakeDark()).until(lambda loop: not loop.procedure)
        r.command(MeasureResolution(shots=3, confirm=True)).ticks(8)
        ticks = r.loop.number
    result = replay(Recording(r.folder))
    assert (result.ticks, result.differing) == (ticks, 0)
    assert sum(path.stat().st_size for path in r.folder.glob("*.sqlite")) < 3 * frame.nbytes
