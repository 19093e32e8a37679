"""Beamhelm from Python. Only `connect` can reach a machine, and only through a running service."""

from typing import TYPE_CHECKING, Any

from beamhelm.api import commands
from beamhelm.api.orbit import Correction, OrbitCorrector
from beamhelm.api.service import connect, open_recording
from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.api.latent import BeamTracker

__all__ = [
    "BeamTracker",
    "BeamhelmError",
    "Correction",
    "OrbitCorrector",
    "commands",
    "connect",
    "open_recording",
]


def __getattr__(name: str) -> Any:
    """`BeamTracker` is imported when it is first used, since SciPy takes most of a second."""
    if name != "BeamTracker":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from beamhelm.api.latent import BeamTracker

    return BeamTracker
