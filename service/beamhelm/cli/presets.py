"""`beamhelm preset`: named machine states."""

from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName, group
from beamhelm.cli.remote import By, Remote, Why, Yes

preset = group("preset", "Save, list, compare and load whole machine states.")

Saved = Annotated[
    str, typer.Argument(metavar="NAME", help="A preset, or NAME@2 for an earlier revision.")
]


@preset.command()
def save(
    loop: LoopName,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name in use gets a new revision.")],
    config: ConfigFile = DEFAULT_CONFIG,
    why: Why = "",
    by: By = "",
) -> None:
    """Keep the matrix, golden orbit, offsets, bumps, masks, weights and settings under a name."""
    Remote(config, loop, by).send("preset", do="save", name=name, why=why)


@preset.command()
def load(
    loop: LoopName,
    name: Saved,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Switch to a preset as a whole. It outlives a restart, and `revert preset` undoes it."""
    Remote(config, loop, by).send("preset", do="load", name=name, confirm=yes, why=why)


@preset.command("list")
def list_presets(loop: LoopName, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show each preset's date, author and note."""
    Remote(config, loop).send("preset", do="list")


@preset.command()
def diff(
    loop: LoopName,
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Unset, the loaded one.")] = "",
    against: Annotated[
        str, typer.Argument(metavar="[OTHER]", help="Another preset. Unset, the loop as it is.")
    ] = "",
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Show how a preset differs from the running loop, or from another preset."""
    Remote(config, loop).send("preset", do="diff", name=name, against=against)
