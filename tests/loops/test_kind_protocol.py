"""What every `LoopKind`, and the `Policy` that it assembles, must do. Each has an example here."""

import json
import subprocess
import sys

import numpy as np
import pytest

from beamhelm.core.commands import SetMode
from beamhelm.core.kind import command_table, installed_kinds
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.assembly import assemble
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.replay import replay
from rig.camera import KEYS, gaussian, photograph
from rig.recorded import ORBIT, RecordedLoop

PERMIT = 'permits = [{ pv = "BEAM", min = 0.5 }]\n'


def orbit(folder, rng):
    return ORBIT, None


def feedback(folder, rng):
    (folder / "tune.csv").write_text(
        "name,kind,pv,min,max,max_step,target\nQ,sensor,Q,,,,0.3\nK,actuator,K,-20,20,0.2,\n"
    )
    (folder / "matrix.csv").write_text("sensor,K\nQ,0.01\n")
    keys = 'kind = "feedback"\ndevices = "tune.csv"\nresponse = "matrix.csv"\n'
    return f"[loops.tune]\n{keys}{PERMIT}", lambda at, _: (0.31 + 0.01 * at, {})


def seek(folder, rng):
    (folder / "knobs.csv").write_text("name,pv,unit,min,max,max_step\nphase,PH,deg,-2,2,0.2\n")
    keys = 'kind = "seek"\nknobs = "knobs.csv"\ncost = { pv = "COST" }\ngain = 2.0\n'
    return f"[loops.cost]\n{keys}{PERMIT}", lambda at, _: ((at - 1) ** 2, {})


def latent(folder, rng):
    keys = 'kind = "latent"\ntracker = "none"\n[loops.beam.cameras.cam]\nimage = "pva://CAM"\n'
    keys += "".join(f"{key} = {json.dumps(value)}\n" for key, value in KEYS.items())
    frame = photograph(*gaussian(rng, 5e-5, count=50_000), rng)
    return f"[loops.beam]\n{keys}", lambda _, now_s: (np.empty(0), {"cam": Waveform(frame, now_s)})


EXAMPLES = {example.__name__: example for example in (feedback, latent, orbit, seek)}


@pytest.fixture(params=installed_kinds())
def run(request, tmp_path, rng):
    toml, sense = EXAMPLES[request.param](tmp_path, rng)
    with RecordedLoop(tmp_path, sense, toml) as run:
        yield run.closed().ticks(20)


def test_loading_the_kinds_loads_no_numpy():
    """Every command and the supervisor load them."""
    script = (
        "import sys; from beamhelm.core.kind import command_table; "
        "assert 'bump' in command_table(); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_handler_is_for_one_of_the_kinds_commands(run):
    assert set(run.loop.parts.handlers) <= set(command_table(run.loop.config.kind))


def test_a_stop_ends_the_writes(run):
    assert run.loop.mode == "closed"
    assert run.loop.writes or not run.loop.parts.wiring.actuators
    run.command(SetMode(mode="shadow")).until(lambda loop: not loop.procedure)
    writes = run.loop.writes
    assert run.ticks(5).loop.writes == writes


def test_saved_state_survives_json(run):
    saved = json.dumps(run.loop.parts.policy.save())
    twin = assemble(run.loop.config).policy
    twin.load(json.loads(saved))
    assert json.loads(json.dumps(twin.save())) == json.loads(saved)


def test_a_recording_replays_from_a_checkpoint_in_mid_run(run):
    run.recorder.checkpoint()
    run.ticks(10).recorder.close()
    recording = Recording(run.folder)
    last = list(list(recording.stretches())[-1].records())
    proposals = [record.proposal for record in last if record.proposal]
    assert any(one.setpoints is not None or one.estimate for one in proposals)
    result = replay(recording)
    assert (result.ticks, result.writes, result.first) == (33, run.loop.writes, [])
