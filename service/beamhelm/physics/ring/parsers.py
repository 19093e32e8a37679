"""pyAT's readers of ELEGANT and MAD-X, with what real decks need and they lack."""

import math
import re
from pathlib import Path
from typing import Any, ClassVar

import at
from at.load import elegant, madx

from beamhelm.core.files import check_file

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
_EXACT_KICKERS = {"EHKICK": elegant.HKICK, "EVKICK": elegant.VKICK, "EKICKER": elegant.KICKER}
_WIGGLERS = ("WIGGLER", "CWIGGLER", "GFWIGGLER", "UKICKMAP")
# These commands of MAD-X change the lattice, and pyAT passes over them.
_NOT_RUN = ("match", "seqedit", "exec", "if", "while", "ealign", "efcomp", "readtable")
_BRACKETED_VALUE = re.compile(r"(?<![\w.])(?!line\b)([\w.]+\s*:?=)\s*\(", re.IGNORECASE)


class _OpenWiggler(elegant.DRIF):  # type: ignore[misc]
    """A wiggler's focusing depends on the beam's energy, which an ELEGANT lattice does not give."""

    str_attr: ClassVar[set[str]] = {"input_file", "bx_file", "by_file", "field_output", "group"}


class LineParser:
    """What the two readers share."""

    postponed: list[tuple[Any, ...]]
    bases: list[Path]
    sequences: list[str]

    def __init__(self) -> None:
        super().__init__()
        self.files: list[Path] = []
        """Every file that was read, including those that another one names."""

    def parse_files(self, *names: str | Path, **options: Any) -> None:
        folder = self.bases[-1] if self.bases else Path()
        for name in names:
            check_file(folder / name, MAX_BYTES)
            self.files.append((folder / name).resolve())
        super().parse_files(*names, **options)  # type: ignore[misc]

    def line(self, name: str) -> at.Lattice:
        return self.lattice(use=name)  # type: ignore[attr-defined]

    @property
    def used(self) -> str | None:
        """The line that the last USE statement names."""
        named = [
            argument.rpartition("=")[2].strip("\"'")
            for command, arguments in self._unknown_commands()
            for argument in arguments
            if command == "use" and re.fullmatch(r"((sequence|period)=)?[^=]+", argument)
        ]
        return named[-1] if named else None

    @property
    def not_run(self) -> list[str]:
        commands = {command.partition("(")[0] for command, _ in self._unknown_commands()}
        return [command for command in _NOT_RUN if command in commands]

    def undefined(self, name: str) -> str:
        """The name for want of which `name` could not be defined, or else `name` itself."""
        reasons = {str(label).lower(): str(reason) for reason, label, *_ in self.postponed}
        while name.lower() in reasons:
            name = reasons.pop(name.lower())
        return name

    def _unknown_commands(self) -> list[tuple[str, list[str]]]:
        return [(command.lower(), rest) for _, label, command, *rest in self.postponed if not label]


class ElegantParser(LineParser, elegant.ElegantParser):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.rpn.operators.update(_RPN_WORDS)
        self.env: dict[str, Any] = (
            self.env | _EXACT_KICKERS | dict.fromkeys(_WIGGLERS, _OpenWiggler)
        )


class MadxParser(LineParser, madx.MadxParser):  # type: ignore[misc]
    def _statement(self, line: str) -> bool:
        # pyAT keeps a file name's letter case only between double quotes.
        return bool(super()._statement(line.replace("'", '"')))

    def _format_statement(self, line: str) -> str:
        # pyAT takes a value that opens with a bracket for a list.
        return str(super()._format_statement(_BRACKETED_VALUE.sub(r"\1+(", line)))


def is_open_wiggler(element: at.Element) -> bool:
    return bool(getattr(element, "origin", "") == _OpenWiggler.__name__)
