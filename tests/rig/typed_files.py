"""Hypothesis strategies for files as people save them, and as accidents leave them."""

import csv
import io
from dataclasses import dataclass
from random import Random

from hypothesis import strategies as st

TITLES = ["", "Storage ring\n\n", "# exported on Monday\n", "sep=;\n"]
DAMAGE = st.text(max_size=4) | st.sampled_from(
    [*',;"\n\0#-=[]{}', "", "0", "nan", "1e999", "9" * 5000, "[" * 5000, "~", "true"]
)


def rewrite(path, contents):
    """A new file is several times quicker to write than one that exists."""
    path.unlink(missing_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


@dataclass(frozen=True)
class Spreadsheet:
    """One of the ways to save a table, none of which changes what it says."""

    separator: str
    decimal_mark: str
    line_end: str
    quoting: int
    title: str
    upper_case: bool
    empty_rows: bool
    byte_order_mark: bool
    random: Random

    def save(self, path, text, shuffle=True):
        """`text` is a plain CSV table. `shuffle` is false where the rows' order means something."""
        header, *rows = csv.reader(text.splitlines())
        if shuffle:
            self.random.shuffle(rows)
        rows = [[self._cell(cell) for cell in row] for row in rows]
        if self.empty_rows:
            rows.insert(len(rows) // 2, [""] * len(header))
        header = [cell.upper() for cell in header] if self.upper_case else header
        order = self.random.sample(range(len(header)), len(header))
        saved = io.StringIO()
        writer = csv.writer(saved, delimiter=self.separator, quoting=self.quoting)
        writer.writerows([row[at] for at in order] for row in (header, *rows))
        text = self.title + saved.getvalue().replace("\r\n", "\n")
        return rewrite(path, "\ufeff" * self.byte_order_mark + text.replace("\n", self.line_end))

    def _cell(self, text):
        try:
            float(text)
        except ValueError:
            return text.upper() if self.upper_case and text in _KEYWORDS else text
        return text.replace(".", self.decimal_mark)


_KEYWORDS = {"x", "y", "true", "false", "bpm", "corrector", "sensor", "actuator", "end of ring"}
_KEYWORDS |= {"enabled", "energy", "x_kick", "y_kick", "poly", "beam_current", "f"}

spreadsheets = st.builds(
    Spreadsheet,
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(TITLES),
    *[st.booleans()] * 3,
    st.integers(0, 99).map(Random),
)


@st.composite
def damaged(draw, text):
    """The text with a few of its characters replaced, or any other text."""
    start = draw(st.integers(0, len(text)))
    end = start + draw(st.sampled_from([0, 1, 1, 3, 10, len(text)]))
    return text[:start] + draw(DAMAGE) + text[end:]
