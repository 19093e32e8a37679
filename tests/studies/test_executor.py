import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.loopback import free_port
from beamhelm.store.dataset import Dataset
from beamhelm.studies.executor import Workers, ordered_map, sample_rng
from rig.processes import has_exited
from rig.waiting import PATIENCE_S, until

SAMPLES = 60
WORK = """
import os, signal, time
from pathlib import Path
import numpy as np
from beamhelm.studies.executor import sample_rng

def make(span):
    if 20 in span and Path("die").exists():
        Path("die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    while 40 in span and Path("stall").exists():
        time.sleep(0.05)
    return {"x": np.array([sample_rng(5, index).random(3) for index in span])}
"""
GENERATE = f"""
import sys, work
from pathlib import Path
from beamhelm.store.dataset import Dataset
from beamhelm.studies.executor import Workers, fill
dataset = Dataset.create(Path("set"), "test", {{"seed": 5}})
fill(dataset, work.make, {SAMPLES}, int(sys.argv[1]), Workers(*eval(sys.argv[2])), "Making")
"""


@pytest.fixture
def start(tmp_path):
    """Starts Python in the test's folder, in a process group that ends with the test."""
    (tmp_path / "work.py").write_text(WORK)

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, *map(str, arguments)]
            environment = os.environ | {"PYTHONPATH": str(tmp_path)}
            process = subprocess.Popen(command, cwd=tmp_path, env=environment, process_group=0)
            stack.callback(end, process)
            return process

        yield start


def assert_complete(folder):
    expected = [sample_rng(5, index).random(3) for index in range(SAMPLES)]
    np.testing.assert_array_equal(Dataset.open(folder / "set", "test").read()["x"], expected)


def test_a_killed_local_worker_loses_nothing(start, tmp_path):
    (tmp_path / "die").touch()
    assert start("-c", GENERATE, 4, "2,").wait() == 0
    assert not (tmp_path / "die").exists()
    assert_complete(tmp_path)


@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9"])
def test_an_interrupted_run_leaves_no_process_and_resumes(start, tmp_path, how):
    (tmp_path / "stall").touch()
    run = start("-c", GENERATE, 10, "2,")
    until(lambda: len(list(tmp_path.glob("set/0*.h5"))) == 4)
    children = psutil.Process(run.pid).children()
    assert len(children) >= 2
    os.killpg(run.pid, signal.SIGINT) if how == "Ctrl-C" else run.kill()
    assert run.wait(PATIENCE_S) != 0
    until(lambda: all(map(has_exited, children)))
    assert len(Dataset.open(tmp_path / "set", "test")) == 40
    (tmp_path / "stall").unlink()
    assert start("-c", GENERATE, 7, "1,").wait() == 0
    assert_complete(tmp_path)


def test_a_dask_cluster_gives_the_same_data_though_a_worker_dies(start, tmp_path):
    port, local = free_port(), ("--host", "127.0.0.1", "--no-dashboard")
    local += ("--dashboard-address", "127.0.0.1:0")
    address = f"tcp://127.0.0.1:{port}"
    (tmp_path / "die").touch()
    start("-m", "distributed.cli.dask_scheduler", "--port", port, *local)
    for _ in range(2):
        start("-m", "distributed.cli.dask_worker", address, "--no-nanny", "--nthreads", 1, *local)
    assert start("-c", GENERATE, 4, f"None, {address!r}").wait() == 0
    assert not (tmp_path / "die").exists()
    assert_complete(tmp_path)


def test_work_that_always_kills_its_worker_is_reported():
    with pytest.raises(BeamhelmError, match="workers died 3 times"):
        list(ordered_map(os._exit, [1, 1], Workers(2), "Dying"))


def test_an_error_in_a_worker_reaches_the_caller_in_order():
    results = ordered_map(int, ["1", "2", "three", "4"], Workers(2), "Parsing")
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(ValueError, match="three"):
        next(results)
