"""The command tree and the options that commands share. Each module of `cli` adds to it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.option_groups import CommandGroup
from beamhelm.core.errors import BeamhelmError

app = CommandGroup(
    help="Orbit correction and phase-space tracking for particle accelerators, over EPICS.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def group(name: str, summary: str) -> typer.Typer:
    commands = CommandGroup(help=summary, no_args_is_help=True, rich_markup_mode=None)
    app.add_typer(commands, name=name)
    return commands


generate = group("generate", "Simulate a data set.")
import_ = group("import", "Build a data set from another code's output.")
train = group("train", "Train a model on a data set.")
evaluate = group("evaluate", "Score controllers or trackers on fresh physics.")

example_loops: list[Callable[[Path], str]] = []
"""The simulator's further loops for `init`. Each adds its files to a folder and gives its TOML."""

DEFAULT_CONFIG = Path("beamhelm.toml")
ConfigFile = Annotated[Path, typer.Option("--config", help="The configuration file.")]
LoopName = Annotated[str, typer.Argument(metavar="LOOP", help="A loop of the configuration.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
WorkerCount = Annotated[
    int | None,
    typer.Option("--workers", min=1, max=1024, help="Local processes. Unset, one for each core."),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster instead."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]


def check_output(path: Path, overwrite: bool) -> None:
    """Refuses, before the work starts, a file that should not or could not be written."""
    if path.exists() and not overwrite:
        raise BeamhelmError(f"{path} exists already; name another, or pass --overwrite")
    if not path.parent.is_dir():
        raise BeamhelmError(f"{path.parent}: no such folder")
