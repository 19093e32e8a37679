"""Reads a ring from a lattice file with pyAT. All but `.mat` and `.json` are programs, and run."""

import contextlib
import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import at

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file
from beamhelm.physics.ring.parsers import (
    MAX_BYTES,
    ElegantParser,
    LineParser,
    MadxParser,
    is_open_wiggler,
)

_PARSERS = {".lte": ElegantParser, ".seq": MadxParser, ".madx": MadxParser}
FORMATS = (".mat", ".m", ".json", *_PARSERS)
_MAX_CELLS = 200
# Decks that round their bending angles miss a whole turn by less than this fraction.
_TURN_TOLERANCE = 1e-3


@dataclass
class LatticeSource:
    files: list[Path] = field(default_factory=list)
    """Every file that was read."""
    notes: list[str] = field(default_factory=list)
    """What was assumed in making a ring of them, for the user to check."""


def read_lattice(
    path: Path, use: str | None = None, strengths: Sequence[Path] = ()
) -> tuple[at.Lattice, LatticeSource]:
    """One whole turn, without radiation or acceleration. `strengths` are read after `path`."""
    _check_request(path, use, strengths)
    try:
        # pyAT's readers print their progress, and warn of cavities and energies that we never use.
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            if parser := _PARSERS.get(path.suffix.lower()):
                line, source = _read_deck(parser(), [path, *strengths], use)
            else:
                line = at.load_lattice(path, **({"use": use} if use else {}))
                source = LatticeSource([path.resolve()])
            return _whole_ring(line, path.name, source.notes), source
    except BeamhelmError as error:
        raise BeamhelmError(f"{path}: {error}") from error
    except Exception as error:  # They raise whatever the file's own expressions raise.
        cause = f"{type(error).__name__}: {error}"
        if "variable does not exist" in cause:
            raise BeamhelmError(f"{path}: choose its lattice with --use ({error})") from error
        raise BeamhelmError(f"{path}: pyAT cannot read this lattice ({cause[:300]})") from error


def _check_request(path: Path, use: str | None, strengths: Sequence[Path]) -> None:
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise BeamhelmError(f"{path}: a lattice file must end in one of {', '.join(FORMATS)}")
    if strengths and _PARSERS.get(suffix) is not MadxParser:
        raise BeamhelmError(f"{path}: only a MAD-X lattice takes --strengths")
    if use and suffix in (".m", ".json"):
        raise BeamhelmError(f"{path} holds one lattice, so there is nothing for --use to choose")
    for file in (path, *strengths):
        check_file(file, MAX_BYTES)
    if empty := [file for file in strengths if not file.stat().st_size]:
        raise BeamhelmError(f"{empty[0]} is empty, so it sets no strength")


def _read_deck(
    parser: LineParser, files: list[Path], use: str | None
) -> tuple[at.Lattice, LatticeSource]:
    parser.parse_files(*files)
    try:
        line = _choose_line(parser, use or parser.used)
    except (NameError, KeyError) as error:
        name = parser.undefined(str(getattr(error, "name", None) or error.args[0]))
        parser.check_spelling(name)
        hint = "; name its file with --strengths" if isinstance(parser, MadxParser) else ""
        raise BeamhelmError(f"{name} is not defined, or not known to pyAT{hint}") from error
    notes = [f"The deck's `{command}` commands were not run." for command in parser.not_run]
    notes += parser.check_spelling()
    if wigglers := sorted({element.FamName for element in line if is_open_wiggler(element)}):
        notes.append(f"Wigglers are taken as drifts, as with open gaps: {', '.join(wigglers)}.")
    return line, LatticeSource(parser.files, notes)


def _choose_line(parser: LineParser, wanted: str | None) -> at.Lattice:
    """The wanted line, or the one named RING, or the only one that is nearest to a whole turn."""
    # pyAT spells the dots of a name as underscores.
    names = {name.lower(): name for name in parser.sequences}
    key = (wanted or "ring").lower().replace(".", "_")
    if key in names:
        return parser.line(names[key])
    if wanted:
        raise BeamhelmError(
            f"{parser.undefined(wanted)} is not defined, or not known to pyAT; "
            f"the lines are {', '.join(names.values()) or 'none'}"
        )
    for _, label, command, *_ in parser.postponed:
        # Otherwise a cell would quietly stand in for the ring that could not be built.
        if label and command.lower() in ("line", "sequence"):
            raise NameError(name=label)
    if not names:
        raise BeamhelmError("it defines no line or sequence")
    lines = [parser.line(name) for name in names.values()]
    fewest = min(_cells(line) or math.inf for line in lines)
    if len(best := [line for line in lines if _cells(line) == fewest]) > 1:
        raise BeamhelmError(f"choose one of {', '.join(one.name for one in best)} with --use")
    return best[0] if best else max(lines, key=len)


def _bend_turns(line: at.Lattice) -> float:
    return abs(sum(float(getattr(element, "BendingAngle", 0)) for element in line)) / math.tau


def _cells(line: at.Lattice) -> int | None:
    """How many of this line make one turn; None if no whole number does."""
    turns = _bend_turns(line)
    count = round(1 / max(turns, 1 / _MAX_CELLS))
    return count if abs(count * turns - 1) < _TURN_TOLERANCE else None


def _whole_ring(line: at.Lattice, name: str, notes: list[str]) -> at.Lattice:
    bend = f"{line.name or 'The lattice'} bends by {360 * _bend_turns(line):.6g}°"
    if (cells := _cells(line)) is None:
        raise BeamhelmError(
            f"{bend}, so it is neither a ring nor one of a ring's equal cells. Choose another "
            "line with --use, or steer a transfer line with a `feedback` loop"
        )
    if cells > 1:
        notes.append(f"{bend}, so it is repeated {cells} times to make the ring.")
    elements = [element.deepcopy() for element in list(line) * cells]
    ring = at.Lattice(elements, name=name, energy=line.energy, periodicity=1)
    ring.disable_6d()
    return ring
