"""`beamhelm init`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, app, example_loops
from beamhelm.cli.ring_options import RingOptions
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
    ring_options: RingOptions,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    fast_correctors: Annotated[
        Text, typer.Option(metavar="GLOB", help="The magnets of a fast feedback to run beside.")
    ] = None,
    pytac: Annotated[Path | None, typer.Option(metavar="DIR", help=_PYTAC)] = None,
    bpm_pv: Annotated[Text, typer.Option(metavar="PATTERN", help=_BPM_PV)] = None,
    corrector_pv: Annotated[
        Text,
        typer.Option(metavar="PATTERN", help="The correctors' setpoint PVs, with the same fields."),
    ] = None,
    readback_pv: Annotated[
        Text, typer.Option(metavar="PATTERN", help="The correctors' readback PVs.")
    ] = None,
    rf_pv: Annotated[Text, typer.Option(metavar="PV", help="The RF frequency, in Hz.")] = None,
    current_pv: Annotated[Text, typer.Option(metavar="PV", help="The beam current.")] = None,
    hold_pv: Annotated[
        Text, typer.Option(metavar="PV", help="A flag that is not zero during an injection.")
    ] = None,
    hand_over_pv: Annotated[
        Text,
        typer.Option(
            metavar="PV", help="A flag that is not zero while others may move the correctors."
        ),
    ] = None,
    bpm_unit: Annotated[str, typer.Option(help="The unit of --bpm-pv.")] = "mm",
    corrector_unit: Annotated[str, typer.Option(help="The unit of --corrector-pv.")] = "mrad",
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
    pvs = (bpm_pv, corrector_pv, readback_pv, rf_pv, current_pv)
    patterned = any((*pvs, calibration, cells)) or (bpm_unit, corrector_unit) != ("mm", "mrad")
    if linac:
        others = (patterned, pytac, fast_correctors, hold_pv, hand_over_pv)
        if ring_options != RingOptions() or any(others):
            raise typer.BadParameter("--lattice and the other options are for a ring, not --linac")
        typer.echo(_init_linac(folder, linac))
        return
    from beamhelm.studies.pv_patterns import PvPatterns
    from beamhelm.studies.pytac import pytac_site
    from beamhelm.studies.site import simulated_site, write_site

    source = ring_options.as_config()
    if patterned:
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
    write_site(folder, site, further_loops=() if source.lattice or site.real else example_loops)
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
