"""The keys of an orbit loop."""

from typing import Literal

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import ConfigPath


class OrbitLoop(LoopConfig):
    """Corrects a storage ring's closed orbit."""

    kind: Literal["orbit"] = "orbit"
    controller: str = "least-squares"
    devices: ConfigPath
    """The device table."""
    response: ConfigPath
    """The response matrix."""
    model: ConfigPath | None = None
    """A trained bundle. Unset, the shipped one."""
