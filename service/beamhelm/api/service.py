"""A running service, and what it has recorded."""

import math
from pathlib import Path

from beamhelm.store.flight.recording import Recording
from beamhelm.web.client import Client


def connect(service: Path | str, token: str = "") -> Client:
    """A running service, by its configuration file or, with `token` to command it, by its URL."""
    if "://" in str(service):
        return Client(str(service), token)
    return Client.from_config(Path(service))


def open_recording(
    path: Path | str, since_s: float = -math.inf, until_s: float = math.inf
) -> Recording:
    """A loop's folder under `state_dir`, or one segment, between two Unix times.

    The service may still be writing it.
    """
    return Recording(path, since_s, until_s)
