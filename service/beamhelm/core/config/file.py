"""Reads `beamhelm.toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import Strict
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.config.toml_file import read_toml
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.kind import loop_config

LoopName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,31}$")]
OfItsKind = Annotated[
    LoopConfig, PlainValidator(lambda keys, info: loop_config(keys, info.context))
]


def _linked(loops: Mapping[str, LoopConfig]) -> dict[str, LoopConfig]:
    linked = dict(loops)
    for name, loop in loops.items():
        if loop.upstream is None:
            continue
        try:
            if loop.upstream not in loops:
                raise ValueError(f"there are {', '.join(loops)}")
            linked[name] = loop.fed_by(loops[loop.upstream])
        except ValueError as error:
            raise ValueError(f"{name} cannot read from {loop.upstream!r:.40}: {error}") from error
    return linked


class Config(Strict):
    service: ServiceConfig
    loops: Annotated[Mapping[LoopName, OfItsKind], Field(min_length=1), AfterValidator(_linked)]

    def loop(self, name: str) -> LoopConfig:
        if name not in self.loops:
            raise BeamhelmError(f"no loop is named {name!r}; there are {', '.join(self.loops)}")
        return self.loops[name]


def load_config(path: Path) -> Config:
    """Validate the file, and resolve its paths against its folder."""
    return read_toml(path, Config, service={})
