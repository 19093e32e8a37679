"""Runs a `beamhelm` command as a child of the demo, and leaves nothing of it behind."""

import ctypes
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Self

from beamhelm.core.errors import BeamhelmError

STOP_S = 15.0
_PR_SET_PDEATHSIG = 1


class Child:
    """Keeps the last lines of the command's output, for when it fails."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self._name = f"beamhelm {arguments[0]}"
        self._lines: deque[str] = deque(maxlen=20)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "beamhelm", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            preexec_fn=_end_with_parent,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        # The output ends only when the command's own children, which share it, have ended too.
        self._reader.join(STOP_S)
        self._process.kill()
        self._process.wait()
        self._reader.join(STOP_S)

    @property
    def lines(self) -> list[str]:
        return list(self._lines.copy())

    def check(self) -> None:
        """Raises if the command has ended."""
        if self._process.poll() is not None:
            self._reader.join(1.0)
            raise BeamhelmError(f"`{self._name}` has stopped:\n" + "\n".join(self.lines))

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                self._lines.append(line.rstrip())


def _end_with_parent() -> None:
    """Covers a demo that is killed outright."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
