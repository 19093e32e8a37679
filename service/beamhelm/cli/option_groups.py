"""Lets commands share a list of options, which Typer would have each of them spell out."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer


class OptionGroup:
    """A dataclass whose fields are Typer parameters. A command takes it as one parameter."""


class CommandGroup(typer.Typer):
    """A Typer whose commands may take option groups."""

    def command(self, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        register = super().command(*args, **kwargs)
        return lambda command: register(_expanded(command))


def _expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each group's fields in place of the group."""
    own = dict(inspect.signature(command).parameters)
    groups = {
        name: (kind, inspect.signature(kind).parameters)
        for name, parameter in own.items()
        if isinstance(kind := parameter.annotation, type) and issubclass(kind, OptionGroup)
    }

    @wraps(command)
    def run(**given: Any) -> None:
        for name, (kind, fields) in groups.items():
            given[name] = kind(**{key: given.pop(key) for key in fields})
        command(**given)

    # A group's arguments, such as LOOP, come first. Its options follow the command's own.
    shared = [field for _, fields in groups.values() for field in fields.values()]
    parameters = [
        *(one for one in shared if one.default is one.empty),
        *(one for name, one in own.items() if name not in groups),
        *(one for one in shared if one.default is not one.empty),
    ]
    signature = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in parameters])
    run.__dict__["__signature__"] = signature
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run
