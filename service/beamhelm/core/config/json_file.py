"""Reads a JSON file into a validated model."""

import codecs
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import read_file

Model = TypeVar("Model", bound=BaseModel)


def read_json(path: Path, model: type[Model], max_bytes: int) -> Model:
    try:
        return model.model_validate_json(read_file(path, max_bytes).removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise BeamhelmError(
            f"{path} is damaged or from a newer Beamhelm: {explain(error):.300}"
        ) from error
