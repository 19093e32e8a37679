import subprocess
import sys

from beamhelm.core.loopback import free_port

FROM_THE_SAME_BLOCK = """
from beamhelm.core import loopback
loopback._BLOCKS = range({port} - ({port} - 20_000) % 60, {port} + 1, 60)
loopback.free_port()
"""


def test_a_port_is_given_once_and_to_no_other_process():
    ports = [free_port() for _ in range(25)]
    assert len({port + spare for port in ports for spare in (0, 2)}) == 50
    command = [sys.executable, "-c", FROM_THE_SAME_BLOCK.format(port=ports[0])]
    other = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "found no free port" in other.stderr
