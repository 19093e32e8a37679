"""`run`, `check` and `status`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, AsJson, ConfigFile, app
from beamhelm.cli.text import aligned
from beamhelm.core.text import first_few
from beamhelm.core.times import show_time

if TYPE_CHECKING:
    from beamhelm.core.status import LoopStatus
    from beamhelm.daemon.check import CheckedPv


@app.command()
def run(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run every configured loop, starting in shadow."""
    from beamhelm.core.config.file import load_config
    from beamhelm.daemon import service

    service.run(load_config(config))


@app.command()
def check(
    loop: Annotated[str | None, typer.Argument(help="Unset, every loop.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Connect to every PV and report what would keep a loop from arming. Writes nothing."""
    from beamhelm.core.config.file import load_config
    from beamhelm.daemon.check import check_loop

    loaded = load_config(config)
    loops = {loop: loaded.loop(loop)} if loop else loaded.loops
    rows = [(name, row) for name, one in loops.items() for row in check_loop(one)]
    # What needs attention comes last, where a terminal leaves it in view.
    rows.sort(key=lambda pair: max((_LEVELS.index(f.level) for f in pair[1].findings), default=-1))
    heading = ("loop", "name", "PV", "server", "Hz", "length", "EGU", "result")
    typer.echo(aligned([heading, *((name, *_cells(row)) for name, row in rows)]))
    levels = [finding.level for _, row in rows for finding in row.findings]
    failures, warnings = levels.count("failure"), levels.count("warning")
    pvs = sum(bool(row.pv) for _, row in rows)
    typer.echo(f"{pvs} PVs: {failures} failures, which forbid arming, and {warnings} warnings")
    raise typer.Exit(bool(failures or warnings))


_LEVELS = ("note", "warning", "failure")


def _cells(row: "CheckedPv") -> tuple[str, ...]:
    result = "; ".join(f"{f.level.upper()}: {f.text}" for f in row.findings) or "ok"
    if not (info := row.info):
        return row.name, row.pv, "-", "-", "-", "-", result
    rate = "-" if row.rate_hz is None else f"{row.rate_hz:.0f}"
    return row.name, row.pv, info.server, rate, str(info.count or "-"), info.unit or "-", result


@app.command()
def status(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show each loop's mode, and why."""
    from beamhelm.web.client import Client

    statuses = Client.from_config(config).statuses()
    if as_json:
        typer.echo(
            json.dumps({name: one.model_dump(mode="json") for name, one in statuses.items()})
        )
    else:
        typer.echo("\n".join(line for one in statuses.values() for line in _summary(one)))


def _summary(status: "LoopStatus") -> list[str]:
    lines = [
        f"{status.ticks} ticks, {status.writes} writes, {status.missed_deadlines} missed deadlines"
    ]
    if status.rms_m:
        lines.append(
            "orbit rms " + ", ".join(f"{p} {1e6 * m:.1f} um" for p, m in status.rms_m.items())
        )
    if estimate := status.estimate:
        found = estimate.quantities
        shown = [f"{key} {found[key].value:.3g}" for key in ("residual", "cost") if key in found]
        if estimate.stale:
            shown.append("(stale)")
        lines.append(" ".join([*shown, estimate.alarm]).strip())
    if status.procedure:
        lines.append(f"{status.procedure} is {status.progress:.0%} done")
    elif status.actor:
        lines.append(f"{status.actor}: {status.why}".rstrip(": "))
    if other := status.candidate:
        rms = other.predicted_rms_m, other.active_predicted_rms_m
        orbit = (
            f"; it expects {1e6 * rms[0]:.1f} um, the active one {1e6 * rms[1]:.1f} um"
            if rms[0] and rms[1]
            else ""
        )
        lines.append(
            f"candidate {other.controller}: differs by {other.step_difference or 0:.3g} rms{orbit}"
        )
    lines += first_few((f"not connected: {pv}" for pv in status.unconnected), 10)
    lines += first_few((f"left out: {name} ({why})" for name, why in status.masked.items()), 10)
    lines += [f"warning: {warning}" for warning in status.warnings]
    lines += [
        f"changed: {c.what} is {c.value}, configured {c.configured} "
        f"({show_time(c.wall_s)}, {f'{c.by}, ' if c.by else ''}{c.origin}) {c.why}".rstrip()
        for c in status.changes
    ]
    if status.last_trip and status.mode != "tripped":
        lines.append(f"last {status.last_trip.message} ({show_time(status.last_trip.wall_s)})")
    return [f"{status.name}: {status.mode} ({status.reason})", *(f"  {line}" for line in lines)]
