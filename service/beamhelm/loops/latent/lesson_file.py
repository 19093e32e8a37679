"""The file in which `beamhelm learn` hands what it has learned to a loop."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from beamhelm.core.config.json_file import read_json
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import Stateful
from beamhelm.store.atomic import write_atomically

MAX_BYTES = 50_000_000


class _LessonFile(BaseModel):
    version: Literal[1]
    model: str
    state: dict[str, Any]


def save_lessons(path: Path, learner: Stateful, digest: str) -> None:
    write_atomically(
        path, json.dumps({"version": 1, "model": digest, "state": learner.save()}).encode()
    )


def load_lessons(path: Path, learner: Stateful, digest: str) -> None:
    kept = read_json(path, _LessonFile, MAX_BYTES)
    try:
        if kept.model != digest:
            raise ValueError("it was learned with another model")
        learner.load(kept.state)
    except ValueError as error:
        cause = " ".join(str(error).split())
        raise BeamhelmError(f"{path} cannot be used; run `learn` again: {cause:.200}") from error
