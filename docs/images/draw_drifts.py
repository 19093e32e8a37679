"""Draws drifts.png from the table of drifts in figures.md, so that the two cannot disagree."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

HERE = Path(__file__).parent
STYLES = ("s:C7", "^:C1", "x--k", "o-C0")


def draw() -> Figure:
    page = (HERE.parent / "figures.md").read_text("utf-8")
    table = page[page.index("| Ring | Drift in an hour |") :].partition("\n\n")[0]
    header, _, *rows = ([c.strip() for c in row.split("|")[1:-1]] for row in table.splitlines())
    figure = Figure((9, 6), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    for ring, axes in zip((rows[:4], rows[4:]), grid.T, strict=True):
        drifts_um = [float(row[1].split()[0]) for row in ring]
        cells = [[cell.replace(",", "").split("/") for cell in row[2:]] for row in ring]
        for plot, curves in zip(axes, np.array(cells, float).T, strict=True):
            for name, style, curve in zip(header[2:], STYLES, curves, strict=True):
                plot.loglog(drifts_um, curve, style, label=name.strip("`"), fillstyle="none")
            plot.grid(alpha=0.3)
        axes[0].set_title(ring[0][0])
        axes[1].set_xlabel("Drift in an hour (µm)")
    grid[0, 0].set_ylabel("Correctable orbit (µm rms)")
    grid[1, 0].set_ylabel("A corrector's step (nrad rms)")
    grid[0, 0].legend()
    return figure


if __name__ == "__main__":
    draw().savefig(HERE / "drifts.png", dpi=90)
