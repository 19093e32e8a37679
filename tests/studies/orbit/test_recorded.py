import numpy as np
import pytest

from beamhelm.core.arrays import rms
from beamhelm.core.commands import SetMode
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.sources import Sources
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.store.flight.recorder import Recorder
from beamhelm.studies.orbit.importing import import_corrections
from beamhelm.studies.site import write_site


def record(folder, plants, ticks):
    """Closes a loop on each machine in turn, with BPM004X dead."""
    write_site(folder)
    sources = Sources("orbit", load_config(folder / "beamhelm.toml").loop("orbit"))
    rng, dead = np.random.default_rng(0), np.where(np.arange(336) == 3, np.nan, 0.0)
    machine = MemoryMachine(
        sources.parts.wiring,
        lambda kicks, _: (plant.respond(kicks[:48]) + dead + rng.normal(0, 1e-6, 336), {}),
    )
    machine.conditions[:] = [100.0, 0.0]
    recorder = Recorder(folder / "recording", 1e8, lambda: sources.checkpoint(loop))
    loop = Loop(sources.parts, sources.config, machine, recorder)
    recorder.maintain(0.0)
    for plant in plants:  # noqa: B007 (the machine reads it)
        machine.setpoints = np.zeros(49)
        for mode, count in (("shadow", 15), ("closed", ticks)):
            loop.command(SetMode(mode=mode, confirm=True))
            recorder.checkpoint()
            for _ in range(count):
                loop.tick()
        loop.command(SetMode(mode="shadow"))
    recorder.close()
    return folder / "recording"


def test_each_correction_of_a_recording_becomes_a_machine(ring, tmp_path):
    plants = [draw_plant(ring, seed) for seed in range(2)]
    starts = [plant.orbit for plant in plants]
    dataset = import_corrections(record(tmp_path, plants, 50), tmp_path / "data", None)
    rows = dataset.read()
    assert rows["orbits"].shape == (2, 12, 336)
    assert dataset.constants["response"] == pytest.approx(ring.response)
    for plant, start, orbits, kicks in zip(
        plants, starts, rows["orbits"], rows["kicks"], strict=True
    ):
        assert np.isfinite(orbits).all()
        assert rms(np.delete(orbits[0] - start, 3)) < 2e-6
        assert rms(np.delete(orbits[-1] - plant.respond(kicks[-1].astype(float)), 3)) < 2e-6
        assert rms(orbits[-1]) < 70e-6


def test_a_recording_with_no_correction_is_refused(ring, tmp_path):
    with pytest.raises(BeamhelmError, match="no complete correction"):
        import_corrections(record(tmp_path, [draw_plant(ring, 0)], 3), tmp_path / "data", None)
    assert not (tmp_path / "data").exists()
