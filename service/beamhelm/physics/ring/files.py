"""Reads a lattice file with pyAT. `.m`, `.lte` and `.seq` files are programs, which this runs."""

import contextlib
import io
import math
import warnings
from pathlib import Path
from typing import Any

import at
from at.load.elegant import ElegantParser
from at.load.madx import MadxParser

from beamhelm.core.errors import BeamhelmError

FORMATS = (".mat", ".m", ".json", ".lte", ".seq")
MAX_BYTES = 50_000_000

# Words of ELEGANT's standard RPN definitions that pyAT lacks: (value or function, arguments).
_RPN_WORDS = {
    "c_mks": (at.clight, 0),
    "sqr": (lambda x: x * x, 1),
    "chs": (lambda x: -x, 1),
    "abs": (abs, 1),
    "tan": (math.tan, 1),
    "asin": (math.asin, 1),
    "acos": (math.acos, 1),
    "atan": (math.atan, 1),
    "dtor": (math.radians, 1),
    "rtod": (math.degrees, 1),
    "dsin": (lambda x: math.sin(math.radians(x)), 1),
    "dcos": (lambda x: math.cos(math.radians(x)), 1),
    "dasin": (lambda x: math.degrees(math.asin(x)), 1),
    "dacos": (lambda x: math.degrees(math.acos(x)), 1),
}


def read_lattice(path: Path) -> at.Lattice:
    if path.suffix.lower() not in FORMATS:
        raise BeamhelmError(f"{path}: a lattice file must end in one of {', '.join(FORMATS)}")
    if not path.is_file():
        raise BeamhelmError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise BeamhelmError(f"{path}: a lattice file may hold at most {MAX_BYTES} bytes")
    try:
        # pyAT's readers print their progress, and warn of cavities and energies that we never use.
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return _read(path)
    except Exception as error:  # They raise whatever the file's own expressions raise.
        cause = f"{type(error).__name__}: {error}"
        raise BeamhelmError(f"{path}: pyAT cannot read this lattice ({cause[:300]})") from error


def _read(path: Path) -> at.Lattice:
    match path.suffix.lower():
        case ".lte":
            parser = ElegantParser()
            parser.rpn.operators.update(_RPN_WORDS)
            return _ring_line(parser, path)
        case ".seq":
            return _ring_line(MadxParser(), path)
    return at.load_lattice(path)


def _ring_line(parser: Any, path: Path) -> at.Lattice:
    """The line named RING or, where there is none, the longest."""
    parser.parse_files(path)
    lines = {name.lower(): name for name in parser.sequences}
    if not lines:
        raise ValueError("it defines no line or sequence")
    if "ring" in lines:
        return parser.lattice(use=lines["ring"])
    return max((parser.lattice(use=name) for name in lines.values()), key=lambda r: r.circumference)
