"""pyAT's readers of ELEGANT and MAD-X, with what real decks need and they lack."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import at
from at.load import elegant, madx
from at.load.file_input import ElementDescr
from at.load.parser import StrParameter

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file
from beamhelm.physics.ring.madx_names import Statement, check_names, words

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
_ONE_ASSIGNMENT = "write each value as in `name = 1.5;`, and start a comment with `!`"
_ASSIGNMENT = re.compile(r"[\w.]+:?=")
_ATTRIBUTE_ASSIGNMENT = re.compile(r"^\s*([\w.]+)\s*->\s*(?=\w+\s*:?=)")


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

    def parse_lines(self, lines: Iterable[str], **options: Any) -> None:
        file = Path(getattr(lines, "name", "")).name
        try:
            # A byte-order mark would become part of the first name, and so hide its value.
            text = [line.removeprefix("\ufeff") for line in lines]
            super().parse_lines(self._mended(text, file), **options)  # type: ignore[misc]
        except UnicodeDecodeError as error:
            raise BeamhelmError(f"{file} is not UTF-8 text") from error
        except Exception as error:
            # pyAT names no file, and counts lines from zero.
            if place := re.match(r"(?s)Line (\d+) (.*)", str(error)):
                number = min(int(place[1]) + 1, len(text))
                raise BeamhelmError(
                    f"cannot read line {number} of {file}: {place[2]:.300}"
                ) from error
            raise

    def _mended(self, lines: list[str], file: str) -> Iterable[str]:
        return lines

    def check_spelling(self, *undefined: str) -> list[str]:
        """Once a line has been built, or has failed for want of `undefined`. Returns notes."""
        return []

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
    def __init__(self) -> None:
        self._statements: list[Statement] = []
        self._evaluated: set[str] = set()
        super().__init__()

    def _mended(self, lines: list[str], file: str) -> Iterable[str]:
        order = len(self._statements)
        # pyAT joins lines without a space, and drops a last statement that has no semicolon.
        for number, line in enumerate([*lines, ";"], 1):
            self._place = order, f"line {min(number, len(lines))} of {file}"
            yield f" {line}"

    def evaluate(self, expr: str) -> Any:
        self._evaluated.add(expr)
        return super().evaluate(expr)

    def check_spelling(self, *undefined: str) -> list[str]:
        read = words(" ".join(self._evaluated).replace(".", "_"))
        # After `none = 0`, which SAVE writes, pyAT gives zero to every variable that is not set.
        needed = {name for name in read if isinstance(self.get(name), int | float | StrParameter)}
        # Otherwise it passes over an assignment that reads one, and the earlier value stays.
        for missing, _, command, *_ in self.postponed:
            if "=" in command and self._gen_key(command.partition("=")[0]) in needed:
                needed.add(missing)
        return check_names(self._statements, needed.union(undefined))

    def _statement(self, line: str) -> bool:
        waiting, place = len(self.postponed), self._place
        self._statements.append(Statement(*place, line.lower().replace(".", "_")))
        # pyAT keeps a file name's letter case only between double quotes.
        line = line.replace("'", '"')
        # It takes `qf->k1 = 2` for a new variable, but understands `qf, k1 = 2`.
        goes_on = bool(super()._statement(_ATTRIBUTE_ASSIGNMENT.sub(r"\1,", line)))
        self._place = place  # A CALL has moved it.
        # Only in a strengths file: a deck's own commands have keys, such as `betx`, of any name.
        if len(self.in_file) > 1:
            for _, label, command, *arguments in self.postponed[waiting:]:
                keys = [command, *(one.partition("=")[0] for one in arguments if "=" in one)]
                if not label and any(map(self._is_variable, keys)):
                    raise ValueError(_ONE_ASSIGNMENT)
        return goes_on

    def _is_variable(self, name: str) -> bool:
        value = self.get(self._gen_key(name.removesuffix(":")))
        return value is not None and not isinstance(value, ElementDescr)

    def _decode(self, label: str | None, command: str, *arguments: str) -> None:
        # pyAT would take `k = 2,1` for `k = 2`, and `a = 1 b = 2` for `a = 1`.
        if not label and any(arguments) and _ASSIGNMENT.match(command):
            raise ValueError(_ONE_ASSIGNMENT)
        super()._decode(label, command, *arguments)

    def _format_statement(self, line: str) -> str:
        # pyAT takes a value that opens with a bracket for a list.
        return str(super()._format_statement(_BRACKETED_VALUE.sub(r"\1+(", line)))


def is_open_wiggler(element: at.Element) -> bool:
    return bool(getattr(element, "origin", "") == _OpenWiggler.__name__)
