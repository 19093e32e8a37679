"""Reads a TOML file into a validated model."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import read_file

MAX_BYTES = 1_000_000
MAX_KEY_PARTS = 16
"""The parser's time grows with the square of a dotted key's length."""

_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MAX_KEY_PARTS}}}")

Model = TypeVar("Model", bound=BaseModel)


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise ValueError(f"line {line}: a key has more than {MAX_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise ValueError("values are nested too deeply") from error


def read_toml(path: Path, model: type[Model], **defaults: object) -> Model:
    """Validate the file, and resolve its paths against its folder."""
    try:
        tables = parse_toml(read_file(path, MAX_BYTES).decode("utf-8-sig"))
        return model.model_validate(defaults | tables, context={"folder": path.resolve().parent})
    except ValidationError as error:
        raise BeamhelmError(f"{path}: {explain(error):.4000}") from error
    except ValueError as error:
        raise BeamhelmError(f"{path}: {error!s:.1000}") from error
