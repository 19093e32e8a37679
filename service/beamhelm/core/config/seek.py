"""The keys of a seek loop."""

from typing import Literal

from beamhelm.core.config.loop import LoopConfig


class SeekLoop(LoopConfig):
    kind: Literal["seek"] = "seek"
