"""A kind of loop, and how the installed ones are found."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from beamhelm.core.commands import WITH_ACTUATORS, Command
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.pv import Pv
from beamhelm.core.status import Layout

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class LoopKind(ABC):
    """Registered under the entry point `beamhelm.loops`, by the name that `kind =` takes.

    Commands and the supervisor load it too, so heavy imports belong inside `assemble`.
    """

    config: ClassVar[type[LoopConfig]]
    commands: ClassVar[Sequence[type[Command]]] = WITH_ACTUATORS
    """The commands that it takes. One that the engine does not know needs an entry in
    `Parts.handlers`."""
    controller_key: ClassVar[str] = "controller"
    """The configuration key that `load --controller` changes."""
    view: ClassVar[Path | None] = None
    """A JavaScript module for the dashboard's live view. Unset, tables and trends."""

    @abstractmethod
    def assemble(self, config: Any) -> "Parts":
        """Reads the loop's files. It touches no PV."""

    def files(self, config: LoopConfig) -> dict[str, Path]:
        """What a recording must keep to be replayed, by dotted key: every file that is named."""
        return {key: path for key, path in _paths(config.model_dump()) if path.is_file()}

    def recorded(self, keys: dict[str, Any]) -> dict[str, Any]:
        """A recording's configuration, with whatever an earlier release's needs to be replayed."""
        return keys

    def pvs(self, layout: Layout) -> Sequence[Pv]:
        """The PVs that the service gives it, besides those of every loop."""
        return ()


def _paths(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, Path]]:
    for key, value in table.items():
        if isinstance(value, Path):
            yield prefix + key, value
        elif isinstance(value, Mapping):
            yield from _paths(value, f"{prefix}{key}.")


@cache
def installed_kinds() -> Mapping[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="beamhelm.loops")}


@cache
def loop_kind(name: str) -> LoopKind:
    if name not in installed_kinds():
        raise BeamhelmError(f"there is no kind {name!r}; there are {', '.join(installed_kinds())}")
    kind: LoopKind = installed_kinds()[name].load()()
    return kind


def command_table(*kinds: str) -> dict[str, type[Command]]:
    """By action: the commands of these kinds, or of all that are installed."""
    names = kinds or installed_kinds()
    return {command.action: command for name in names for command in loop_kind(name).commands}


def loop_config(keys: object, context: object = None) -> LoopConfig:
    """One `[loops.NAME]` table, validated by its own kind. Raises `ValueError`."""
    if isinstance(keys, LoopConfig):
        return keys
    if not isinstance(keys, dict) or not isinstance(keys.get("kind"), str):
        raise ValueError("`kind` is required")
    try:
        return loop_kind(keys["kind"]).config.model_validate(keys, context=context)
    except BeamhelmError as error:
        raise ValueError(str(error)) from error
