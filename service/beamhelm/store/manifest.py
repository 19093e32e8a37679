"""The versioned JSON file that says what a bundle or a data set holds."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError

MAX_BYTES = 10_000_000


class _Versioned(BaseModel):
    version: int


class Manifest(_Versioned):
    noun: ClassVar[str]
    filename: ClassVar[str]
    newest: ClassVar[int]
    kind: str

    @classmethod
    def new(cls, **fields: Any) -> Self:
        """As it will read back, with lists for tuples and text for paths."""
        return cls.model_validate_json(cls(version=cls.newest, **fields).model_dump_json())

    @classmethod
    def read(cls, folder: Path, kind: str) -> Self:
        path = folder / cls.filename
        if not path.is_file():
            cause = (
                f"it is not a folder with {cls.filename}" if folder.exists() else "no such folder"
            )
            raise BeamhelmError(f"{folder}: not a {cls.noun}: {cause}")
        if path.stat().st_size > MAX_BYTES:
            raise BeamhelmError(f"{path}: a manifest may hold at most {MAX_BYTES} bytes")
        text = path.read_bytes()
        try:
            # The version comes first, since a newer layout may fail in any other way.
            if (version := _Versioned.model_validate_json(text).version) > cls.newest:
                raise BeamhelmError(
                    f"{folder}: this {cls.noun} has format version {version}, and this Beamhelm "
                    f"reads up to {cls.newest}; upgrade Beamhelm"
                )
            manifest = cls.model_validate_json(text)
        except ValidationError as error:
            raise BeamhelmError(f"{path} is damaged: {explain(error)}") from error
        if manifest.kind != kind:
            raise BeamhelmError(f"{folder}: this {cls.noun} is for {manifest.kind}, not {kind}")
        return manifest

    def write(self, folder: Path) -> None:
        (folder / self.filename).write_text(self.model_dump_json(indent=1) + "\n", "utf-8")
