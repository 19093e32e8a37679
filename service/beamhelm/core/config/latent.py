"""The keys of a latent loop."""

from typing import Literal

from beamhelm.core.config.loop import LoopConfig


class LatentLoop(LoopConfig):
    kind: Literal["latent"] = "latent"
