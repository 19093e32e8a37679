"""The `[service]` table."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.core.config.toml_file import read_toml


class ServiceConfig(Strict):
    """What the loops share."""

    prefix: Annotated[str, Field(pattern=r"^[\w:\-]{0,30}$")] = "BH:"
    """The prefix of the service's own PVs."""
    state_dir: ConfigPath = Field(default=Path("state"), validate_default=True)
    """Holds recordings, operators' changes and the API token."""
    http_host: str = "127.0.0.1"
    """The address that HTTP binds to."""
    http_port: Annotated[int, Field(ge=1, le=65535)] = 8080
    """The port of the dashboard, the API and the metrics."""
    http_names: tuple[str, ...] = ()
    """Host names that HTTP answers to, besides addresses, `localhost` and this host's own."""
    arm_from_pvs: bool = False
    """Let a put to the service's PVs close or reset a loop. They can always stop one."""
    set_from_pvs: bool = False
    """Let puts change settings, masks, bumps and the preset. What needs confirming is refused."""
    recording_mb: Annotated[float, Field(ge=1)] = 1000
    """The most disk that each loop's recording may use."""
    record_frames: Literal["summaries", "all"] = "summaries"
    """`all` records every camera frame whole. Otherwise only those around alarms and trips are."""
    history_mb: Annotated[float, Field(ge=5)] = 300
    """The most disk that each loop's history of events and trends may use."""

    def history_dir(self, loop: str) -> Path:
        return self.state_dir / loop / "history"

    def recording_dir(self, loop: str) -> Path:
        return self.state_dir / loop / "recording"

    @property
    def token_path(self) -> Path:
        return self.state_dir / "token"


class _ServiceOnly(Strict, extra="ignore"):
    service: ServiceConfig


def load_service(path: Path) -> ServiceConfig:
    """Enough to reach the service: a mistake in a loop's table must not prevent a stop."""
    return read_toml(path, _ServiceOnly, service={}).service
