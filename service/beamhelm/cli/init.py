"""`beamhelm init`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli import ring_options
from beamhelm.cli.app import DEFAULT_CONFIG, app, example_loops
from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.studies.site import Site

_PYTAC = "Take the devices, PVs, units and limits from this folder of pytac's CSV files."
_BPM_PV = (
    "The BPMs' PVs, such as 'SR:BPM{number:03}:{PLANE}'. Its fields are number, row (from zero), "
    "element, occurrence, plane, PLANE, hv, HV, and with --cells also cell and index."
)
Text = str | None


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    lattice: ring_options.Lattice = None,
    use: ring_options.Use = None,
    strengths: ring_options.Strengths = None,
    bpms: ring_options.Bpms = None,
    correctors: ring_options.Correctors = None,
    correctors_x: ring_options.CorrectorsX = None,
    correctors_y: ring_options.CorrectorsY = None,
    fast_correctors: Annotated[
        Text, typer.Option(metavar="GLOB", help="The magnets of a fast feedback to run beside.")
    ] = None,
    pytac: Annotated[Path | None, typer.Option(metavar="DIR", help=_PYTAC)] = None,
    bpm_pv: Annotated[Text, typer.Option(metavar="PATTERN", help=_BPM_PV)] = None,
    corrector_pv: Annotated[Text, typer.Option(metavar="PATTERN", help="The setpoints'.")] = None,
    readback_pv: Annotated[Text, typer.Option(metavar="PATTERN", help="The readbacks'.")] = None,
    rf_pv: Annotated[Text, typer.Option(metavar="PV", help="The RF frequency, in Hz.")] = None,
    current_pv: Annotated[Text, typer.Option(metavar="PV", help="The beam current.")] = None,
    hold_pv: Annotated[
        Text, typer.Option(metavar="PV", help="A flag that is not zero during an injection.")
    ] = None,
    hand_over_pv: Annotated[
        Text, typer.Option(metavar="PV", help="One that is not zero while others may steer.")
    ] = None,
    bpm_unit: Annotated[str, typer.Option(help="That of --bpm-pv.")] = "mm",
    corrector_unit: Annotated[str, typer.Option(help="That of --corrector-pv.")] = "mrad",
    calibration: Annotated[
        float | None, typer.Option(help="Radians for one --corrector-unit, if that is no angle.")
    ] = None,
    cells: Annotated[
        int | None, typer.Option(min=1, help="How many equal cells the ring has, for a pattern.")
    ] = None,
    linac: Annotated[
        Text, typer.Option(help="For a linac: facet2, hires, its TOML file or a Cheetah lattice.")
    ] = None,
) -> None:
    """Write a ring's configuration, device table, response matrix and optics, or a linac's."""
    if linac:
        if lattice:
            raise typer.BadParameter("--lattice is for a ring; give it or --linac")
        typer.echo(_init_linac(folder, linac))
        return
    from beamhelm.studies.pv_patterns import PvPatterns
    from beamhelm.studies.pytac import pytac_site
    from beamhelm.studies.site import simulated_site, write_site

    source = ring_options.ring_config(
        lattice, use, strengths, bpms, correctors, correctors_x, correctors_y
    )
    pvs = (bpm_pv, corrector_pv, readback_pv, rf_pv, current_pv)
    if any((*pvs, calibration, cells)) or (bpm_unit, corrector_unit) != ("mm", "mrad"):
        if pytac:
            raise BeamhelmError(
                "give --pytac, or the options that name PVs and units, but not both"
            )
        site = PvPatterns(*pvs, bpm_unit, corrector_unit, calibration, cells).site(source)
    else:
        site = pytac_site(pytac, source) if pytac else simulated_site(source)
    site = replace(
        site, fast_correctors=fast_correctors, hold_pv=hold_pv, hand_over_pv=hand_over_pv
    )
    write_site(folder, site, further_loops=() if lattice or site.real else example_loops)
    typer.echo(_summary(site, shlex.quote(str(folder / DEFAULT_CONFIG))))


def _summary(site: "Site", config: str) -> str:
    ring = site.ring
    counts = [(ring.bpms.planes.count(one), ring.correctors.planes.count(one)) for one in "xy"]
    across, up = (f"{bpms} BPMs and {correctors} correctors" for bpms, correctors in counts)
    devices = f"{across} in each plane" if across == up else f"{across} in x, and {up} in y"
    lines = [
        f"Wrote {config}, with {devices}.",
        f"The ring is {ring.lattice.circumference:.6g} m round, and its tunes are "
        f"{ring.tunes[0]:.3f} and {ring.tunes[1]:.3f}.",
        *ring.source.notes,
        "The RF frequency's row in devices.csv is disabled: set its limits, then enable it."
        if ring.rf_frequency_hz
        else "The lattice has no cavity, so devices.csv has no row for the RF frequency.",
    ]
    if not site.current_pv:
        lines.append("The loop will not close until `permits` names the beam current's PV.")
    if site.real:
        lines += ["To see whether the PVs answer:", f"  beamhelm check --config {config}"]
    else:
        commands = (f"  beamhelm {command} --config {config}" for command in ("sim", "run"))
        lines += ["To try it, in two terminals:", *commands]
    return "\n".join(lines)


def _init_linac(folder: Path, source: str) -> str:
    from beamhelm.studies.latent.site import write_linac_site

    untrained = write_linac_site(folder, source)
    lines = [f"Wrote {folder / DEFAULT_CONFIG}."]
    if untrained:
        lines += [
            f"Check the beam and the ranges in {untrained}. Then train its model, in that folder:",
            f"  beamhelm generate latent beams --linac {shlex.quote(untrained)} --pixels 64",
            "  beamhelm train latent beams model",
        ]
    lines += ["To try it, in two terminals in that folder:", "  beamhelm sim", "  beamhelm run"]
    return "\n".join(lines)
