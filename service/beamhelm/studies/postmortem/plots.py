"""Line plots as SVG text, so that a report is one file with no script."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from beamhelm.core.arrays import Floats

WIDTH, HEIGHT = 560, 210
LEFT, RIGHT, TOP, BOTTOM = 68, 14, 10, 40
COLOURS = ("#c2410c", "#1d4ed8", "#047857", "#7e22ce", "#a16207")
TIME = "seconds before the trip"


def plot(
    title: str,
    x: Floats,
    lines: Mapping[str, Floats],
    unit: str,
    band: tuple[Floats, Floats] | None = None,
    x_label: str = TIME,
    mark: float | None = None,
) -> str:
    """`band` is drawn in grey behind the lines, and `mark` as a dashed vertical line."""
    every = np.concatenate([*lines.values(), *(band or ())])
    if not np.isfinite(every).any():
        return ""
    x_ticks, y_ticks = _ticks(x), _ticks(every[np.isfinite(every)])

    def across(value: Floats | float) -> Floats:
        return np.interp(value, [x_ticks[0], x_ticks[-1]], [LEFT, WIDTH - RIGHT])  # type: ignore[return-value]

    def down(value: Floats | float) -> Floats:
        return np.interp(value, [y_ticks[0], y_ticks[-1]], [HEIGHT - BOTTOM, TOP])  # type: ignore[return-value]

    shapes = []
    for tick, label in zip(y_ticks, _labels(y_ticks), strict=True):
        shapes.append(f'<path class="grid" d="M{LEFT} {down(tick):.1f}H{WIDTH - RIGHT}"/>')
        shapes.append(_text(LEFT - 6, down(tick) + 4, label, "end"))
    for tick, label in zip(x_ticks, _labels(x_ticks), strict=True):
        shapes.append(f'<path class="grid" d="M{across(tick):.1f} {TOP}V{HEIGHT - BOTTOM}"/>')
        shapes.append(_text(across(tick), HEIGHT - BOTTOM + 16, label))
    shapes.append(_text((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 4, x_label))
    if band and (known := np.isfinite(band[0])).any():
        around = np.append(band[0][known], band[1][known][::-1])
        outline = _path(across(np.append(x[known], x[known][::-1])), down(around))
        shapes.append(f'<path class="band" d="{outline}Z"/>')
    if mark is not None:
        shapes.append(f'<path class="mark" d="M{across(mark):.1f} {TOP}V{HEIGHT - BOTTOM}"/>')
    keys = []
    for (name, y), colour in zip(lines.items(), COLOURS, strict=False):
        shapes.append(f'<path class="line" stroke="{colour}" d="{_path(across(x), down(y))}"/>')
        keys.append(f'<span style="color:{colour}">━ {escape(name)}</span>')
    keys += ["<span>▒ all the others</span>"] * bool(band)
    caption = escape(f"{title} ({unit})" if unit else title)
    return (
        f'<figure><figcaption>{caption}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        f'aria-label="{caption}">{"".join(shapes)}</svg>'
        f'<p class="keys">{" ".join(keys)}</p></figure>'
    )


def _ticks(values: Floats) -> list[float]:
    """Round numbers that enclose the values."""
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-12 * max(abs(low), abs(high)):
        margin = abs(high) / 10 or 1.0
        low, high = low - margin, high + margin
    power = 10.0 ** math.floor(math.log10(high / 5 - low / 5))
    step = next(one * power for one in (1, 2, 5, 10) if one * power >= high / 5 - low / 5)
    return [i * step for i in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _labels(ticks: Sequence[float]) -> list[str]:
    digits = 1 + math.ceil(math.log10(max(map(abs, ticks)) / (ticks[1] - ticks[0])))
    return [f"{tick:.{max(digits, 4)}g}".replace("-", "−") for tick in ticks]


def _text(x: Floats | float, y: Floats | float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _path(x: Floats, y: Floats) -> str:
    """A missing value breaks the line. A point on its own is drawn as a dot."""
    known = np.isfinite(y)
    starts = known & ~np.append(False, known[:-1])
    points = zip(x[known], y[known], starts[known], strict=True)
    return "".join(
        f"M{a:.1f} {b:.1f}h0" if start else f"L{a:.1f} {b:.1f}" for a, b, start in points
    )
