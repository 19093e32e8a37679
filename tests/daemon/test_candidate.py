"""A candidate is compared on the same terms as the active policy."""

from importlib import resources

import numpy as np

from beamhelm.core.commands import Load
from beamhelm.core.config.file import load_config
from beamhelm.core.snapshot import Waveform
from beamhelm.daemon.runtime import LoopRuntime
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.latent.calibrating import CalibrationFile
from beamhelm.loops.latent.calibrations import Resolution
from rig.waiting import until

CONFIG = '[loops.linac]\nkind = "latent"\ncameras.dump = { image = "pva://CAM", place = "IP" }'


def test_a_candidate_gets_the_loops_stored_calibrations(tmp_path, monkeypatch):
    def machine(wiring, _):
        made = MemoryMachine(wiring, lambda _, s: (np.zeros(0), {"dump": Waveform(np.zeros(1), s)}))
        made.close = lambda: None
        return made

    monkeypatch.setattr("beamhelm.daemon.runtime.EpicsMachine", machine)
    (tmp_path / "beamhelm.toml").write_text(CONFIG)
    kept = CalibrationFile(pv="pva://CAM", resolution=Resolution(4.0, 0.0, 1.0))
    (folder := tmp_path / "state" / "linac").mkdir(parents=True)
    (folder / "calibration-dump.json").write_text(kept.model_dump_json())
    config = load_config(tmp_path / "beamhelm.toml")
    runtime = LoopRuntime("linac", config.loop("linac"), config.service, lambda _: None, None, {})
    try:
        shipped = resources.files("beamhelm") / "models" / "latent"
        job = runtime.command(Load(candidate=True, model=shipped), "a test")
        until(lambda: runtime.advance(job))
        (camera,) = runtime._loader.candidate._policy.instruments
        assert camera.calibrations.resolution == kept.resolution
    finally:
        runtime.close()
