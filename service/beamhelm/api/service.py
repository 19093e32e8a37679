"""A running service, and what it has recorded."""

from pathlib import Path

from beamhelm.store.flight.recording import Recording
from beamhelm.web.client import Client


def connect(service: Path | str, token: str = "") -> Client:
    """A running service, by its configuration file or, with `token` to command it, by its URL."""
    if "://" in str(service):
        return Client(str(service), token)
    return Client.from_config(Path(service))


def open_recording(path: Path | str) -> Recording:
    """A loop's folder under `state_dir`, or one segment. The service may still be writing it."""
    return Recording(path)
