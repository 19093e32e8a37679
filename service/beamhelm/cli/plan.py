"""`beamhelm plan`."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from beamhelm.cli.app import AsJson, app
from beamhelm.cli.remote import SignedRemote
from beamhelm.cli.text import aligned
from beamhelm.core.assignments import targets_and_bounds
from beamhelm.core.errors import BeamhelmError

_WANTED = (
    "A quantity's target in SI, such as IP:bunch_spacing=150e-6, or a knob's setting in its own "
    "unit. LOW..HIGH gives bounds, and either end may be left out."
)


@app.command()
def plan(
    remote: SignedRemote,
    wanted: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help=_WANTED)],
    apply: Annotated[bool, typer.Option("--apply", help="Then ramp to these settings.")] = False,
    as_json: AsJson = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Apply it without a prompt.")] = False,
) -> None:
    """Give the settings for a wanted beam, and the beam to expect. `restore` undoes --apply."""
    fields = targets_and_bounds(wanted)
    if apply and "apply" not in remote.client.layout(remote.loop).commands:
        raise BeamhelmError(
            f"{remote.loop} has no knobs to move; apply a plan on a `feedback` loop"
        )
    remote.quiet = True
    planned = remote.send("plan", **fields).data
    typer.echo(json.dumps(planned, indent=2) if as_json else _tables(planned))
    if not apply:
        return
    if not (yes or (sys.stdin.isatty() and typer.confirm("Go ahead?", abort=True, err=True))):
        raise BeamhelmError(f"{remote.loop}: nothing was moved; confirm with --yes")
    # The settings that were shown, and not those of a new plan from a later pulse.
    settings = {name: one["value"] for name, one in planned["settings"].items()}
    remote.send("apply", targets=settings, confirm=True)
    remote.quiet = as_json
    remote.follow()


def _tables(planned: Mapping[str, Any]) -> str:
    knobs = [
        (name, one["unit"], f"{one['now']:.6g}", f"{one['value']:.6g}", f"{one['change']:+.3g}")
        for name, one in planned["settings"].items()
    ]
    beam = [
        (
            *(key, one["unit"], f"{one['now']:.5g}", f"{one['value']:.5g}"),
            f"{one['low']:.5g} to {one['high']:.5g}",
            "" if one["target"] is None else f"{one['target']:.5g}",
        )
        for key, one in planned["quantities"].items()
    ]
    parts = [
        planned["shortfall"] and f"{planned['shortfall']}. This is the nearest beam.",
        aligned([("knob", "unit", "now", "planned", "change"), *knobs]),
        aligned([("quantity", "unit", "now", "expected", "90% interval", "target"), *beam]),
    ]
    return "\n\n".join(filter(None, parts))
