"""The errors that a user is meant to read. Anything else is a bug and keeps its traceback."""


class BeamhelmError(Exception):
    """Bad input or an impossible request. The message names the cause and the place."""


class RefusedError(BeamhelmError):
    """A loop will not carry out a command in its present state."""


class UnconfirmedError(RefusedError):
    """A command would make a large move, and must be sent again with `confirm`."""


class JournalError(BeamhelmError):
    """The flight recorder cannot keep a record, so nothing may be written."""
