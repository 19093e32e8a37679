"""The errors that a user is meant to read. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

_EXTRAS = {
    **dict.fromkeys(("hdf5plugin", "beamphysics", "pysdds"), "formats"),
    **dict.fromkeys(("distributed", "dask"), "cluster"),
    "torch": "train",
    "cheetah": "linac",
    "p4p": "pva",
}


class BeamhelmError(Exception):
    """Bad input or an impossible request. The message names the cause and the place."""


class RefusedError(BeamhelmError):
    """A loop will not carry out a command in its present state."""


class UnconfirmedError(RefusedError):
    """A command would make a large move, and must be sent again with `confirm`."""


class NotYetError(RefusedError):
    """A command is refused for a reason that a few more ticks may clear."""


class JournalError(BeamhelmError):
    """The flight recorder cannot keep a record, so nothing may be written."""


@contextmanager
def user_errors() -> Iterator[None]:
    """A file that cannot be used, or an extra that is not installed, is no bug either."""
    try:
        yield
    except OSError as error:
        raise BeamhelmError(
            f"{error.filename}: {error.strerror}" if error.filename else str(error)
        ) from error
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        raise BeamhelmError(
            f"this needs {error.name}; install Beamhelm with its `{extra}` extra"
        ) from error
