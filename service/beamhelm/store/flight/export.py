"""A recording as CSV or HDF5, for people's own tools. Numbers are SI."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import Proposal
from beamhelm.store.flight import layout
from beamhelm.store.flight.record import Record
from beamhelm.store.flight.recording import Recording, Stretch
from beamhelm.store.table import csv_lines

STAGES = ("total", "read", "propose", "record", "write")
BATCH_NUMBERS = 500_000
Names = dict[str, list[str]]
ColumnBatch = dict[str, Any]
"""Some rows, column by column. A part of `Names` is one array, of rows by devices."""


def export(
    recording: Recording, path: Path, advance: Callable[[int], None] = lambda _: None
) -> int:
    """Writes one row per tick, and returns how many. Events go in too, or beside a CSV.

    The files appear only when they are whole, so a failure leaves an earlier export as it was.
    """
    kind = path.suffix.casefold()
    if kind not in (".csv", ".h5", ".hdf5"):
        raise BeamhelmError(f"{path}: an export ends in .csv, .h5 or .hdf5")
    if not path.parent.is_dir():
        raise BeamhelmError(f"{path.parent}: no such folder")
    if path.is_dir():
        raise BeamhelmError(f"{path} is a folder")
    recording.require_ticks()
    names, config = _column_names(recording)
    found = recording.events()
    events = {key: [getattr(event, key) for event in found] for key in layout.EVENT_FIELDS}
    batches = _batches(recording, names, kind != ".csv", advance)
    with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as stage:
        drafts = outputs(Path(stage, path.name))
        if kind == ".csv":
            _write_csv(drafts[1], [events], {})
            count = _write_csv(drafts[0], batches, names)
        else:
            count = _write_hdf5(drafts[0], batches, names, events, config)
        if not count:
            raise BeamhelmError(f"{recording.path}: damaged, and no tick is left")
        for draft in drafts:
            draft.replace(path.with_name(draft.name))
    return count


def outputs(path: Path) -> list[Path]:
    """The files that an export to `path` writes."""
    if path.suffix.casefold() == ".csv":
        return [path, path.with_name(f"{path.stem}-events.csv")]
    return [path]


def _own_names(stretch: Stretch) -> Names:
    actuators, scalars = stretch.state["actuators"], stretch.state["scalars"]
    return stretch.names | {"proposed": actuators, "written": actuators, "estimate": scalars}


def _column_names(recording: Recording) -> tuple[Names, object]:
    """The devices of every run, since the table may have changed; and the last configuration."""
    names: dict[str, dict[str, None]] = {}
    config = None
    for stretch in recording.stretches():
        config = stretch.state["config"]
        for part, listed in _own_names(stretch).items():
            names.setdefault(part, {}).update(dict.fromkeys(listed))
    return {part: list(listed) for part, listed in names.items() if listed}, config


def _batches(
    recording: Recording, names: Names, with_arrays: bool, advance: Callable[[int], None]
) -> Iterator[ColumnBatch]:
    places = {part: {name: i for i, name in enumerate(listed)} for part, listed in names.items()}
    for stretch in recording.stretches():
        own, records = _own_names(stretch), stretch.records()
        where = {part: np.array([places[part][name] for name in own[part]], int) for part in names}
        while batch := _take(records):
            ticks = [(record, record.proposal or Proposal()) for record in batch]
            summaries = [_summary(*tick) for tick in ticks]
            columns: ColumnBatch = {key: [row[key] for row in summaries] for key in summaries[0]}
            columns["model_hash"] = [stretch.state["model_hash"]] * len(batch)
            numbers = _numbers(stretch, ticks)
            for part in names:
                columns[part] = np.full((len(batch), len(names[part])), np.nan)
                columns[part][:, where[part]] = numbers[part]
            if with_arrays:
                columns["arrays"] = [_arrays(*tick) for tick in ticks]
            yield columns
            advance(len(batch))


def _take(records: Iterator[Record]) -> list[Record]:
    """The next batch of records: about a thousand of a small ring's, or one with a large frame."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        # A record's own objects weigh as much as a few hundred numbers.
        size += 300 + sum(array.size for array in record.arrays.values())
        if size > BATCH_NUMBERS:
            break
    return batch


def _numbers(stretch: Stretch, ticks: list[tuple[Record, Proposal]]) -> ColumnBatch:
    blank = np.full(len(stretch.state["actuators"]), np.nan)

    def filled(setpoints: Floats | None) -> Floats:
        return blank if setpoints is None or len(setpoints) != len(blank) else setpoints

    values = np.array([record.arrays["values"] for record, _ in ticks])
    estimates = (proposal.estimate.quantities if proposal.estimate else {} for _, proposal in ticks)
    return {part: values[:, where] for part, where in stretch.rows.items()} | {
        "proposed": [filled(proposal.setpoints) for _, proposal in ticks],
        "written": [filled(record.written) for record, _ in ticks],
        "estimate": [
            [found[key].value if key in found else math.nan for key in stretch.state["scalars"]]
            for found in estimates
        ],
    }


def _arrays(record: Record, proposal: Proposal) -> list[tuple[int, str, Any]]:
    """A record's arrays, each with its name and with how many rows before this one it belongs."""
    found = proposal.estimate.quantities if proposal.estimate else {}
    frames = [(record.number - tick, name, data) for tick, name, data in record.frames()]
    return [frame for frame in frames if frame[2].size] + [
        (0, key, one.value) for key, one in found.items() if isinstance(one.value, np.ndarray)
    ]


def _summary(record: Record, proposal: Proposal) -> dict[str, Any]:
    alarm = ""
    if estimate := proposal.estimate:
        alarm = estimate.alarm or ("stale" if estimate.stale else "")
    return {
        "tick": record.number,
        "wall_s": record.wall_s,
        "mode": record.mode,
        "procedure": record.detail["procedure"],
        "verdict": record.verdict,
        "reason": record.reason,
        "sent": {True: "yes", False: "no", None: "unknown"}[record.sent],
        "actor": proposal.actor,
        "why": proposal.why,
        "masked": "; ".join([*record.detail["masked"], *proposal.rejected]),
        "alarm": alarm,
    } | {f"{stage}_s": record.timings_s.get(stage, math.nan) for stage in STAGES}


def _without_nul(text: str) -> str:
    """The text without NULs, which HDF5 refuses and most readers of CSV take for its end."""
    return text.replace("\0", " ")


def _as_text(cell: object) -> object:
    """The text as a CSV cell, escaped if a spreadsheet would take it for a formula."""
    if isinstance(cell, str):
        cell = _without_nul(cell)
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return "" if isinstance(cell, float) and math.isnan(cell) else cell


def _write_csv(path: Path, batches: Iterable[ColumnBatch], names: Names) -> int:
    count = 0
    with path.open("w", newline="", encoding="utf-8") as file:
        for batch in batches:
            plain = [key for key in batch if key not in names]
            if not count:
                devices = [f"{part}:{name}" for part in names for name in names[part]]
                file.writelines(csv_lines([plain + devices], end="\r\n"))
            rows = zip(*(map(_as_text, batch[key]) for key in plain), strict=True)
            numbers = np.hstack([batch[part] for part in names]) if names else None
            file.writelines(lines := csv_lines(rows, numbers, end="\r\n"))
            count += len(lines)
    return count


def _write_hdf5(
    path: Path, batches: Iterable[ColumnBatch], names: Names, events: ColumnBatch, config: object
) -> int:
    import h5py

    count = 0
    with h5py.File(path, "w") as file:
        file.attrs["format_version"] = layout.VERSION
        file.attrs["config"] = json.dumps(config)
        for part, listed in names.items():
            file[f"names/{part}"] = np.array(listed, dtype=h5py.string_dtype())
        group = file.create_group("events")
        for key, column in events.items():
            if column:
                _append(group, key, column)
        for batch in batches:
            _append_arrays(file, batch.pop("arrays"), count)
            for key, column in batch.items():
                _append(file, key, column)
            count += len(batch["tick"])
    return count


def _append_arrays(file: Any, rows: list[list[tuple[int, str, Any]]], first: int) -> None:
    """A camera's size may change, so each size has its own stack, with the rows it belongs to."""
    stacks: dict[tuple[str, tuple[int, ...]], list[tuple[int, Any]]] = {}
    for index, arrays in enumerate(rows, first):
        for back, name, array in arrays:
            if back <= index:
                stacks.setdefault((name, array.shape), []).append((index - back, array))
    for (name, shape), found in stacks.items():
        stack = file.require_group(f"arrays/{name.replace('/', '_')}/{'x'.join(map(str, shape))}")
        _append(stack, "row", [index for index, _ in found])
        _append(stack, "data", [array for _, array in found])


def _append(group: Any, name: str, values: list[Any]) -> None:
    import h5py

    if isinstance(values[0], str):
        data = np.array([*map(_without_nul, values)], dtype=h5py.string_dtype())
    else:
        data = np.array(values)
    if name not in group:
        chunk = max(1, min(256, 1_000_000 // max(1, data[:1].nbytes)))
        chunks = (chunk, *(max(1, size) for size in data.shape[1:]))
        group.create_dataset(
            name, (0, *data.shape[1:]), data.dtype, maxshape=(None,) * data.ndim, chunks=chunks
        )
    dataset = group[name]
    dataset.resize(len(dataset) + len(data), axis=0)
    dataset[-len(data) :] = data
