"""Writes the reference pages beside this file from the code. `make docs` runs it."""

import inspect
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from fastapi.routing import APIRoute
from pydantic import BaseModel
from typer.main import get_command

from beamhelm.cli.main import command_tree
from beamhelm.core.commands import Command, Console
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.kind import command_table, installed_kinds, loop_kind
from beamhelm.core.pv import Pv
from beamhelm.core.setting import Setting
from beamhelm.core.status import Device, Layout, QuantityLayout
from beamhelm.epics.catalog import HEARTBEAT, loop_pvs
from beamhelm.web.access import MAX_BODY_BYTES
from beamhelm.web.app import create_app
from beamhelm.web.metrics import METRICS

SHARED_BY = 6
"""An argument that so many commands take is described only once."""

Schema = dict[str, Any]
BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def type_of(schema: Schema) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(type_of(one) for one in schema["anyOf"] if one.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if "prefixItems" in schema:
        return f"{len(schema['prefixItems'])} of ({type_of(schema['prefixItems'][0])})"
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    for values in (
        *schema.get("patternProperties", {}).values(),
        schema.get("additionalProperties"),
    ):
        if isinstance(values, dict):
            return f"{type_of(values)} by name"
    bounds = [f"{sign} {schema[key]:g}" for key, sign in BOUNDS.items() if key in schema]
    return f"{schema.get('format', schema['type'])} {', '.join(bounds)}".strip()


def keys(schema: Schema, without: Iterable[str] = ()) -> str:
    def default(key: str, field: Schema) -> str:
        if key in schema.get("required", ()):
            return "required"
        value = field.get("default")
        return "" if value in (None, "", [], {}) else f"`{json.dumps(value)}`"

    rows = [
        [f"`{key}`", type_of(field), default(key, field), field.get("description", "")]
        for key, field in schema["properties"].items()
        if key not in without
    ]
    return table(["Key", "Type", "Default", "Meaning"], rows) if rows else ""


def sections(models: dict[str, type[BaseModel]], without: Iterable[str] = ()) -> Iterator[str]:
    """Each model under its title, then the tables that they nest."""
    schemas = {title: model.model_json_schema() for title, model in models.items()}
    nested = {name: one for s in schemas.values() for name, one in s.get("$defs", {}).items()}
    described: dict[str, str] = {}
    for title, schema in (schemas | nested).items():
        # A key that an earlier table has, with the same meaning, is only named.
        repeated: dict[str, list[str]] = {}
        for key, field in schema["properties"].items():
            first = described.setdefault(json.dumps([key, field]), title)
            if first != title and key not in without and "description" in field:
                repeated.setdefault(first, []).append(key)
        repeated = {first: names for first, names in repeated.items() if len(names) > 1}
        yield from (f"### {title}", schema.get("description", ""))
        yield keys(schema, [*without, *(key for names in repeated.values() for key in names)])
        for first, names in repeated.items():
            anchor = re.sub(r"[^\w ]", "", first.lower()).replace(" ", "-")
            yield f"As in [{first}](#{anchor}): {', '.join(f'`{key}`' for key in names)}."


def configuration() -> Iterator[str]:
    yield "# Configuration"
    yield (
        "`beamhelm.toml` holds `[service]` and one `[loops.NAME]` for each loop. Paths are "
        "relative to the file, and an unknown key is an error. A name in the Type column is a "
        "nested table, such as `[loops.NAME.guard]`. The EPICS network comes from the standard "
        "`EPICS_*` variables."
    )
    yield "## Tables"
    loops = {f'`kind = "{name}"`': loop_kind(name).config for name in sorted(installed_kinds())}
    yield from sections({"`[service]`": ServiceConfig, **loops}, without=["kind"])


def pv_table(pvs: Iterable[Pv]) -> str:
    def kind(pv: Pv) -> str:
        return ", ".join(f"`{state}`" for state in pv.states) or pv.type

    rows = ([f"`{pv.suffix}`", kind(pv), pv.unit, pv.description] for pv in pvs)
    return table(["Suffix", "Type or states", "Unit", "Meaning"], rows)


def own_pvs() -> Iterator[str]:
    example = QuantityLayout(unit="SI, or eV", length=1, description="A number or a waveform.")
    common = loop_pvs("", Layout())
    yield "# The service's own PVs"
    yield (
        "A PV's name is the prefix, the loop's name and a suffix: `BH:orbit:Mode-Sts`. "
        f"`BH:{HEARTBEAT}` counts the seconds since the service started. `beamhelm pvs` lists a "
        "configuration's PVs. Text is an ASCII character waveform; read it with `caget -S`."
    )
    yield (
        "Measurements carry the timestamp of the reading behind them. A PV with no current value "
        "keeps its last one and goes INVALID. That happens to all but the mode and reason while "
        "a loop is not ticking, and to an estimate that is stale or in alarm."
    )
    yield from ("## Every loop", pv_table(common))
    for kind, plane, note in (
        ("orbit", "x", "Each PV of plane X has its twin for Y."),
        ("feedback", "", "Where the table gives planes, each has its own modes."),
    ):
        magnet, rf = (Device(name="", plane=plane, unit=unit, scale=1) for unit in ("A", "Hz"))
        own = loop_kind(kind).pvs(Layout(sensors=[magnet], actuators=[magnet, rf]))
        yield f"## Loops of kind `{kind}`"
        yield f"Waveforms are in the device table's order. {note}"
        yield pv_table(pv for pv in own if pv.suffix != "RmsY-Mon")
    yield "## Settings, masks and presets"
    yield (
        "Puts to these, and to any other `-SP` or `Bump-Cmd`, need `set_from_pvs`. KEY is each "
        "setting, with a colon for its dot: `gain:x-SP`, `plane:y-Sel`. `KEY-SP` takes a number, "
        "and `KEY-Sel` a word such as `auto`. While a word is in force, `KEY-SP` reads NaN."
    )
    setting = Setting(configured=0, description="The value in force.", words=("WORD",))
    layout = Layout(sensors=[magnet], settings={"KEY": setting}, commands={"preset": {}})
    yield pv_table(loop_pvs("", layout)[len(common) :])
    yield "## Loops with an estimate"
    yield "KEY is each published quantity, such as `latent`, `residual` or `IP:bunch_length`."
    yield pv_table(loop_pvs("", Layout(quantities={"KEY": example}))[len(common) :])


def metrics() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "`/metrics` serves these, each labelled `loop`, and the standard `process_*` metrics of "
        "the supervisor. Those marked live are withdrawn while their loop is not ticking."
    )
    rows = (
        [f"`beamhelm_{m.name}`", m.kind, m.label and f"`{m.label}`", "yes" * m.live, m.help]
        for m in METRICS
    )
    yield table(["Name", "Type", "Further label", "Live", "Meaning"], rows)


def http() -> Iterator[str]:
    app = create_app(cast(Console, SimpleNamespace(statuses={}, layouts={})), "", ServiceConfig())
    rows = []
    for route in app.routes:
        if isinstance(route, APIRoute):
            path = re.sub(r"{(\w+)}", lambda match: match[1].upper(), route.path)
            rows.append([f"`{' '.join(route.methods or ())} {path}`", route.description])
    yield from ("# HTTP", table(["Request", "Answer"], rows))
    yield (
        "Send the token as `Authorization: Bearer TOKEN`. Every failure has a JSON `message`: "
        "401 without the token, 404 for an unknown loop, 409 when the loop refuses, 413 beyond "
        f"{MAX_BODY_BYTES:,} bytes, 421 for a host name that is not in `http_names`, and 422 for "
        "a bad body. A 409 with `needs_confirmation` describes a move; to make it, repeat the "
        'request with `"confirm": true`.'
    )
    yield (
        "An action answers with `ok`, `message` and `data`. The fields of a status and a layout "
        "are those of `LoopStatus` and `Layout` in `beamhelm.core.status`. Numbers are SI, and "
        "`null` where there is no value."
    )
    yield from ("## Actions", "Every action's JSON body may hold these.")
    yield keys(Command.model_json_schema())
    yield command_rules()
    actions = {f"`{name}`": kind for name, kind in command_table().items()}
    yield from sections(actions, without=Command.model_fields)


def command_rules() -> str:
    rows = (
        [
            f"`{action}`" + f" `{request}`" * (request != action),
            ", ".join(kind for kind in sorted(installed_kinds()) if action in command_table(kind)),
            rule.effect,
            ", ".join(rule.modes),
            "yes" * rule.during_procedure,
        ]
        for action, command in command_table().items()
        for request, rule in command.rules.items()
    )
    return table(["Action", "Kinds", "Effect", "Modes", "During a procedure"], rows)


def described_commands(name: str, command: Any) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Each command's name, its summary, and its arguments with their meanings."""
    for word, child in sorted(getattr(command, "commands", {}).items()):
        yield from described_commands(f"{name} {word}", child)
    if not hasattr(command, "commands"):
        context = command.context_class(command, info_name=name)
        records = filter(None, (one.get_help_record(context) for one in command.params))
        rows = [(f"`{re.sub(r' <.*>', '', usage)}`", meaning) for usage, meaning in records]
        yield name, inspect.cleandoc(command.help or ""), rows


def commands() -> Iterator[str]:
    found = list(described_commands("beamhelm", get_command(command_tree())))
    counts = Counter(row for _, _, rows in found for row in rows)
    shared = [row for row, count in counts.items() if count >= SHARED_BY and "--" in row[0]]
    yield from ("# Commands", "`LOOP` is a loop's name. Many commands share these options.")
    yield table(["Option", "Meaning"], shared)
    for name, summary, rows in found:
        loop = [row for row in rows if row[0] == "`LOOP`"]
        yield from (f"## {name}{' LOOP' * bool(loop)}", summary)
        if own := [row for row in rows if row not in shared + loop]:
            yield table(["Argument", "Meaning"], own)
        if common := [usage for usage, meaning in rows if (usage, meaning) in shared]:
            yield f"Shared options: {', '.join(common)}."


def pages() -> dict[Path, str]:
    note = "<!-- Generated from the code by `make docs`. -->"
    makers = {"configuration": configuration, "pvs": own_pvs, "metrics": metrics}
    makers |= {"http": http, "commands": commands}
    return {
        Path(__file__).with_name(f"{name}.md"): "\n\n".join(filter(None, [note, *make()])) + "\n"
        for name, make in makers.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
