"""Reads `beamhelm.toml`."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from beamhelm.core.config.latent import LatentLoop
from beamhelm.core.config.model import Strict, explain
from beamhelm.core.config.orbit import OrbitLoop
from beamhelm.core.config.seek import SeekLoop
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError

MAX_BYTES = 1_000_000

AnyLoop = Annotated[OrbitLoop | LatentLoop | SeekLoop, Field(discriminator="kind")]
LoopName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,31}$")]


class Config(Strict):
    service: ServiceConfig
    loops: Annotated[Mapping[LoopName, AnyLoop], Field(min_length=1)]

    def loop(self, name: str) -> AnyLoop:
        if name not in self.loops:
            raise BeamhelmError(f"no loop is named {name!r}; there are {', '.join(self.loops)}")
        return self.loops[name]


def load_config(path: Path) -> Config:
    """Validate the file, and resolve its paths against its folder."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BeamhelmError(f"{path}: a configuration may hold at most {MAX_BYTES} bytes")
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        return Config.model_validate(
            {"service": {}, **tables}, context={"folder": path.resolve().parent}
        )
    except ValidationError as error:
        raise BeamhelmError(f"{path}: {explain(error, tables)}") from error
    except OSError as error:
        raise BeamhelmError(f"{path}: {error.strerror}") from error
    except RecursionError as error:
        raise BeamhelmError(f"{path}: values are nested too deeply") from error
    except ValueError as error:
        raise BeamhelmError(f"{path}: {error}") from error
