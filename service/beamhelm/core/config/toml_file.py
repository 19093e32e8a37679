"""Reads a TOML file into a validated model."""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError

MAX_BYTES = 1_000_000

Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path, model: type[Model], **defaults: object) -> Model:
    """Validate the file, and resolve its paths against its folder."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BeamhelmError(f"{path}: a configuration may hold at most {MAX_BYTES} bytes")
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        return model.model_validate(defaults | tables, context={"folder": path.resolve().parent})
    except ValidationError as error:
        raise BeamhelmError(f"{path}: {explain(error)}") from error
    except OSError as error:
        raise BeamhelmError(f"{path}: {error.strerror}") from error
    except RecursionError as error:
        raise BeamhelmError(f"{path}: values are nested too deeply") from error
    except ValueError as error:
        raise BeamhelmError(f"{path}: {error}") from error
