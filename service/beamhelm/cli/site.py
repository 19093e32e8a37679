"""`beamhelm pvs` and `beamhelm screens`: the service, for a site's archiver and displays."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, Overwrite, app
from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.core.config.file import Config
    from beamhelm.epics.phoebus import LoopScreens

LONGEST_ARCHIVED = 100


def _loops(config: "Config") -> "dict[str, LoopScreens]":
    """From the loops' files; no PV is touched, and the service need not run."""
    from beamhelm.daemon.report import layout_of
    from beamhelm.epics.catalog import loop_pvs
    from beamhelm.epics.phoebus import LoopScreens
    from beamhelm.loops.assembly import assemble

    kinds = {name: loop.kind for name, loop in config.loops.items()}
    assembled = {name: assemble(loop) for name, loop in config.loops.items()}
    return {
        name: LoopScreens(loop_pvs(kinds[name], layout_of(kinds[name], parts)), parts.wiring)
        for name, parts in assembled.items()
    }


@app.command()
def pvs(
    config: ConfigFile = DEFAULT_CONFIG,
    everything: Annotated[
        bool, typer.Option("--all", help="Also profiles, images and the PVs that take puts.")
    ] = False,
) -> None:
    """List the service's own PVs for an archiver, one a line."""
    from beamhelm.core.config.file import load_config
    from beamhelm.epics.catalog import HEARTBEAT, pv_name

    site = load_config(config)
    names = [
        pv_name(site.service.prefix, name, pv.suffix)
        for name, loop in _loops(site).items()
        for pv in loop.pvs
        if everything or not (pv.command or (pv.quantity and pv.length > LONGEST_ARCHIVED))
    ]
    typer.echo("\n".join([site.service.prefix + HEARTBEAT, *names]))


@app.command()
def screens(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the screens.")],
    config: ConfigFile = DEFAULT_CONFIG,
    overwrite: Overwrite = False,
) -> None:
    """Write Phoebus screens for the configured loops."""
    from beamhelm.core.config.file import load_config
    from beamhelm.epics import phoebus

    site = load_config(config)
    files = {
        folder / name: xml for name, xml in phoebus.screens(site.service, _loops(site)).items()
    }
    for path, xml in files.items():
        if path.exists() and path.read_bytes() != xml and not overwrite:
            raise BeamhelmError(f"{path} exists and differs; --overwrite replaces it")
    folder.mkdir(parents=True, exist_ok=True)
    for path, xml in files.items():
        path.write_bytes(xml)
    typer.echo(f"Wrote {len(files)} screens. Open {folder / 'index.bob'} in Phoebus.")
