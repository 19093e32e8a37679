"""A class for each action of the installed kinds of loop, such as `Adjust` and `SetBump`."""

from typing import Any

from beamhelm.core.commands import Command, Reply
from beamhelm.core.kind import command_table

COMMANDS = command_table()
_BY_NAME = {command.__name__: command for command in COMMANDS.values()}

__all__ = ["COMMANDS", "Command", "Reply"]


def __getattr__(name: str) -> Any:
    if name not in _BY_NAME:
        raise AttributeError(f"there is no command {name}; there are {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


def __dir__() -> list[str]:
    return [*__all__, *_BY_NAME]
