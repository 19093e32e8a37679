import fcntl
import subprocess
import sys

from beamhelm.daemon.service import alone_in

SECOND = """
import fcntl, pathlib, sys
from beamhelm.daemon.service import alone_in
fcntl.flock = fcntl.lockf
with alone_in(pathlib.Path(sys.argv[1])):
    pass
"""


def test_the_lock_holds_as_the_byte_range_lock_that_it_is_on_nfs(tmp_path, monkeypatch):
    """See "NFS details" in flock(2)."""
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    with alone_in(tmp_path):
        command = [sys.executable, "-c", SECOND, tmp_path]
        second = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "another Beamhelm is running" in second.stderr
