"""Opens the files that users name. A device or a pipe could block, or never end."""

import os
import stat
from pathlib import Path

from beamhelm.core.errors import BeamhelmError


def beside(folder: Path, path: Path | str) -> Path:
    """A path as a file in `folder` names it. `Path.expanduser` would raise on `~old.csv`."""
    return folder / os.path.expanduser(path)  # noqa: PTH111


def check_file(path: Path, max_bytes: int | None = None) -> None:
    """Refuses, without opening it, what is not a regular file of at most this size."""
    try:
        status = path.stat()
    except ValueError as error:
        raise BeamhelmError(f"{str(path)!r:.200} is not a file name") from error
    except OSError as error:
        raise BeamhelmError(f"{path!s:.1000}: {error.strerror}") from error
    if not stat.S_ISREG(status.st_mode):
        what = "a folder" if stat.S_ISDIR(status.st_mode) else "a device, pipe or socket"
        raise BeamhelmError(f"{path} is {what}, not a regular file")
    if max_bytes is not None and status.st_size > max_bytes:
        raise BeamhelmError(f"{path}: such a file may hold at most {max_bytes} bytes")


def read_file(path: Path, max_bytes: int) -> bytes:
    check_file(path, max_bytes)
    try:
        with path.open("rb") as file:
            # Only the stated size: files under /proc state none, and some never end.
            return file.read(path.stat().st_size)
    except OSError as error:
        raise BeamhelmError(f"{path}: {error.strerror}") from error
