"""The `beamhelm` program."""

import atexit
import gc
import importlib
import os
import pkgutil
import sys
from importlib.metadata import entry_points

import typer

from beamhelm import cli
from beamhelm.cli.app import app
from beamhelm.core.errors import BeamhelmError, user_errors


def command_tree() -> typer.Typer:
    """Every command; importing a module adds its own. The simulator's come by entry point."""
    for module in pkgutil.iter_modules(cli.__path__):
        importlib.import_module(f"{cli.__name__}.{module.name}")
    for plugin in entry_points(group="beamhelm.commands"):
        plugin.load()
    return app


def main() -> None:
    # Looking for pydantic plug-ins reads every installed package's metadata, a tenth of `status`.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # At exit Python would walk every imported object, only to throw them all away.
    atexit.register(gc.freeze)
    try:
        with user_errors():
            command_tree()(prog_name="beamhelm")
    except BeamhelmError as error:
        sys.exit(f"error: {error}")
