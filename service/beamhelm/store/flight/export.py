"""A recording as CSV or HDF5, for people's own tools. Numbers are SI."""

import csv
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import Proposal
from beamhelm.store.flight import layout
from beamhelm.store.flight.layout import Record
from beamhelm.store.flight.recording import Recording, Stretch

STAGES = ("total", "read", "propose", "record", "write")
Row = dict[str, Any]


def export(recording: Recording, path: Path) -> int:
    """Writes one row per tick, and returns how many. Events go in too, or beside a CSV."""
    kind = path.suffix.casefold()
    if kind not in (".csv", ".h5", ".hdf5"):
        raise BeamhelmError(f"{path}: an export ends in .csv, .h5 or .hdf5")
    names = _column_names(recording)
    events = [event.model_dump() for event in recording.events()]
    if kind == ".csv":
        _write_csv(outputs(path)[1], events, {})
        return _write_csv(path, _rows(recording, names, waveforms=False), names)
    with h5py.File(path, "w") as file:
        file.attrs["format_version"] = layout.VERSION
        for part, listed in names.items():
            file[f"names/{part}"] = np.array(listed, dtype=h5py.string_dtype())
        _write_hdf5(file.create_group("events"), events)
        return _write_hdf5(file, _rows(recording, names, waveforms=True))


def outputs(path: Path) -> list[Path]:
    """The files that an export to `path` writes."""
    events = [path.with_name(f"{path.stem}-events.csv")]
    return [path, *events * (path.suffix.casefold() == ".csv")]


def _own_names(stretch: Stretch) -> dict[str, list[str]]:
    actuators, scalars = stretch.state["actuators"], stretch.state["scalars"]
    return stretch.names | {"proposed": actuators, "written": actuators, "estimate": scalars}


def _column_names(recording: Recording) -> dict[str, list[str]]:
    """The device table may have changed from one run to the next, so these are unions."""
    names: dict[str, dict[str, None]] = {}
    for stretch in recording.stretches():
        for part, listed in _own_names(stretch).items():
            names.setdefault(part, {}).update(dict.fromkeys(listed))
    return {part: list(listed) for part, listed in names.items() if listed}


def _rows(recording: Recording, names: dict[str, list[str]], waveforms: bool) -> Iterator[Row]:
    places = {part: {name: i for i, name in enumerate(listed)} for part, listed in names.items()}
    for stretch in recording.stretches():
        own, rows = _own_names(stretch), stretch.rows
        columns = {
            part: np.array([places[part][name] for name in own[part]], int) for part in names
        }
        for record in stretch.records():
            proposal = record.proposal or Proposal()
            found = proposal.estimate.quantities if proposal.estimate else {}
            row = _summary(record, proposal) | {"model_hash": stretch.state["model_hash"]}
            values: Row = {part: record.arrays["values"][where] for part, where in rows.items()}
            values |= {"proposed": proposal.setpoints, "written": record.written}
            values["estimate"] = [
                found[key].value if key in found else math.nan for key in own["estimate"]
            ]
            for part in names:
                row[part] = np.full(len(names[part]), np.nan)
                if values[part] is not None and len(values[part]) == len(columns[part]):
                    row[part][columns[part]] = values[part]
            if waveforms:
                row["arrays"] = {
                    name: w.data for name, w in record.snapshot.waveforms.items() if w.data.size
                }
                row["arrays"] |= {key: q.value for key, q in found.items() if np.ndim(q.value)}
            yield row


def _summary(record: Record, proposal: Proposal) -> Row:
    estimate = proposal.estimate
    return {
        "tick": record.number,
        "wall_s": record.detail["wall_s"],
        "mode": record.mode,
        "procedure": record.detail["procedure"],
        "verdict": record.verdict,
        "reason": record.reason,
        "sent": {True: "yes", False: "no", None: "unknown"}[record.sent],
        "actor": proposal.actor,
        "why": proposal.why,
        "masked": "; ".join([*record.detail["masked"], *proposal.rejected]),
        "alarm": (estimate.alarm or "stale" * estimate.stale) if estimate else "",
    } | {f"{stage}_s": record.timings_s.get(stage, math.nan) for stage in STAGES}


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        else cell
    )


def _write_csv(path: Path, rows: Iterable[Row], names: dict[str, list[str]]) -> int:
    count = 0
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for count, row in enumerate(rows, 1):
            plain = [key for key in row if key not in names]
            if count == 1:
                writer.writerow(
                    plain + [f"{part}:{name}" for part in names for name in names[part]]
                )
            numbers = [x if x == x else "" for part in names for x in row[part].tolist()]
            writer.writerow(
                [_as_text(row[key]) if row[key] == row[key] else "" for key in plain] + numbers
            )
    return count


def _write_hdf5(group: Any, rows: Iterable[Row]) -> int:
    count, remaining = 0, iter(rows)
    while batch := list(islice(remaining, 256)):
        arrays: dict[tuple[str, tuple[int, ...]], list[tuple[int, Any]]] = {}
        for index, row in enumerate(batch, count):
            for name, array in row.pop("arrays", {}).items():
                arrays.setdefault((name, array.shape), []).append((index, array))
        for key in batch[0]:
            _append(group, key, [row[key] for row in batch])
        # A camera's size may change, so each size has its own stack, with the rows it belongs to.
        for (name, shape), found in arrays.items():
            stack = group.require_group(
                f"arrays/{name.replace('/', '_')}/{'x'.join(map(str, shape))}"
            )
            _append(stack, "row", [index for index, _ in found])
            _append(stack, "data", [array for _, array in found])
        count += len(batch)
    return count


def _append(group: Any, name: str, values: list[Any]) -> None:
    data = np.array(values, dtype=h5py.string_dtype() if isinstance(values[0], str) else None)
    if name not in group:
        chunk = max(1, min(256, 1_000_000 // max(1, data[:1].nbytes)))
        chunks = (chunk, *(max(1, size) for size in data.shape[1:]))
        group.create_dataset(
            name, (0, *data.shape[1:]), data.dtype, maxshape=(None,) * data.ndim, chunks=chunks
        )
    dataset = group[name]
    dataset.resize(len(dataset) + len(data), axis=0)
    dataset[-len(data) :] = data
