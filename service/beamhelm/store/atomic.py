"""Files and folders that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def write_atomically(path: Path, data: bytes) -> None:
    """Writes a temporary file and renames it. It is closed first: NFS reports a full disk only
    then."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def staged_folder(path: Path, replace: bool = True) -> Iterator[Path]:
    """An empty folder that takes the place of `path` if the block ends without an error."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # On NFS, an old file that is still open somewhere cannot be removed yet.
    with TemporaryDirectory(
        dir=path.parent, prefix=f".{path.name}.", ignore_cleanup_errors=True
    ) as stage:
        draft = Path(stage, "new")
        draft.mkdir()
        yield draft
        if replace and path.exists():
            path.rename(Path(stage, "old"))
        draft.rename(path)


def is_vacant(path: Path) -> bool:
    """Whether a folder can be put here with nothing lost."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
