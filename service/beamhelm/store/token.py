"""The API token: made on the service's first start, and readable by its owner alone."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from beamhelm.core.errors import BeamhelmError


def ensure_token(path: Path) -> str:
    """The token at `path`, made if there is none."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # A temporary file is owner-only from birth, and the link never shows half a token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".token") as draft:
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            # NFS may repeat a request whose answer was lost.
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)
    if path.stat().st_mode & 0o077:
        raise BeamhelmError(
            f"{path}: other users have access to the token; delete the file to get a new one"
        )
    return read_token(path)


def read_token(path: Path) -> str:
    try:
        token = path.read_text("utf-8-sig", errors="replace").strip()
    except FileNotFoundError as error:
        raise BeamhelmError(f"{path}: there is no token yet; `beamhelm run` makes it") from error
    except OSError as error:
        raise BeamhelmError(f"{path}: cannot read the token: {error.strerror}") from error
    if not re.fullmatch(r"[!-~]{16,200}", token):
        raise BeamhelmError(f"{path}: a token is 16 to 200 ASCII characters with no spaces")
    return token
