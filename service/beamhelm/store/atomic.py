"""Files and folders that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `path` if the block ends without an error."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as stage:
        draft = Path(stage, "new")
        draft.mkdir()
        yield draft
        if path.exists():
            path.rename(Path(stage, "old"))
        draft.rename(path)


def is_vacant(path: Path) -> bool:
    """Whether a folder can be put here with nothing lost."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
