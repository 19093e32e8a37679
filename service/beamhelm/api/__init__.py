"""Beamhelm from Python. Only `connect` can reach a machine, and only through a running service."""

from beamhelm.api import commands
from beamhelm.api.latent import BeamTracker
from beamhelm.api.orbit import Correction, OrbitCorrector
from beamhelm.api.service import connect, open_recording
from beamhelm.core.errors import BeamhelmError

__all__ = [
    "BeamTracker",
    "BeamhelmError",
    "Correction",
    "OrbitCorrector",
    "commands",
    "connect",
    "open_recording",
]
