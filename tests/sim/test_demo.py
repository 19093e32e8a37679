import os
import re
import signal
import socket
import subprocess

import psutil

from beamhelm.core.loopback import free_port
from beamhelm.web.client import Client
from rig.processes import has_exited
from rig.service import BEAMHELM
from rig.waiting import PATIENCE_S, until


def test_the_loops_write_and_replay_and_ctrl_c_leaves_nothing(tmp_path):
    port = free_port()
    client = Client(f"http://127.0.0.1:{port}")
    with subprocess.Popen(
        [*BEAMHELM, "demo", "--port", str(port)],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as demo:
        try:
            until(lambda: client.ready() or demo.poll() is not None)
            until(lambda: client.status("latent").writes > 3, what=client.statuses)
            until(lambda: client.status("orbit").writes > 3, what=client.statuses)
            until(lambda: max(client.status("orbit").rms_m.values(), default=1) < 70e-6)
            until(lambda: client.status("spacing").writes > 2, what=client.statuses)
            (config,) = tmp_path.glob("beamhelm-demo-*/beamhelm.toml")
            replayed = subprocess.check_output([*BEAMHELM, "replay", "--config", config], text=True)
            assert replayed.count("; 0 ticks differ") == 3, replayed
            family = psutil.Process(demo.pid).children(recursive=True)
        finally:
            os.killpg(demo.pid, signal.SIGINT)
            output = demo.communicate(timeout=PATIENCE_S)[0]
    assert demo.returncode == 0, output
    assert client.url in output
    untuned, tracked = map(float, re.search(r"open .* (\S+) -> (\S+)", output).groups())
    assert tracked < untuned / 2
    assert output.endswith("Stopped.\n")
    until(lambda: all(map(has_exited, family)), 10)
    assert not list(tmp_path.glob("beamhelm-demo-*"))


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = subprocess.run([*BEAMHELM, "demo", "--port", port], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: HTTP port {port}: Address already in use")
