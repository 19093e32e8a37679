"""`beamhelm preset`: named machine states."""

from typing import Annotated

import typer

from beamhelm.cli.app import group
from beamhelm.cli.remote import ConfirmingRemote, Remote, SignedRemote

preset = group("preset", "Save, list, compare and load whole machine states.")

Saved = Annotated[
    str, typer.Argument(metavar="NAME", help="A preset, or NAME@2 for an earlier revision.")
]


@preset.command()
def save(
    remote: SignedRemote,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name in use gets a new revision.")],
) -> None:
    """Keep the matrix, golden orbit, offsets, bumps, masks, weights and settings under a name."""
    remote.send("preset", do="save", name=name)


@preset.command()
def load(remote: ConfirmingRemote, name: Saved) -> None:
    """Switch to a preset as a whole. It survives a restart, and `revert preset` undoes it."""
    remote.send("preset", do="load", name=name)


@preset.command("list")
def list_presets(remote: Remote) -> None:
    """Show each preset's date, author and note."""
    remote.send("preset", do="list")


@preset.command()
def diff(
    remote: Remote,
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Unset, the loaded one.")] = "",
    against: Annotated[
        str, typer.Argument(metavar="[OTHER]", help="Another preset. Unset, the loop as it is.")
    ] = "",
) -> None:
    """Show how a preset differs from the running loop, or from another preset."""
    remote.send("preset", do="diff", name=name, against=against)
