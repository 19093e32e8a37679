"""An evaluation as Markdown tables, and as a folder with plots."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from beamhelm.loops.orbit.learned.model import OrbitModel
from beamhelm.physics.ring.lattice import Ring
from beamhelm.store.atomic import staged_folder
from beamhelm.studies.orbit.evaluate import CaseResult, summarise
from beamhelm.studies.orbit.trial import CorrectionRun

_KEY = """\
Simulated on pyAT, with instrument errors. Orbits are rms in µm, as the BPMs read them without
noise. Excess is the distance from the floor, given as median / 95th percentile over the machines
that kept their beam. A machine is at the floor within 1% of it; steps are the mean to get there."""
_COLUMNS = ("First-step excess", "Last orbit", "Last excess", "At the floor", "Steps")
_FAULTS = {"lost": "Lost", "tripped": "Tripped", "wrong_bpms": "Wrong BPMs"}


def tables(results: Sequence[CaseResult]) -> str:
    return "\n\n".join([_KEY, *(_case_table(result) for result in results)])


def training_tables(model: OrbitModel) -> str:
    meta = model.bundle.meta
    misses = ([name, f"{1e6 * miss:.1f}"] for name, miss in meta["first_step_miss_m"].items())
    parts = [_table(["First step, on the test machines", "Median miss (µm)"], misses)]
    if errors := meta.get("errors"):
        rows = (
            [name, f"{one['mse']:.2e}", f"{one['nmae']:.2%}", f"{1e6 * one['rms']:.1f}"]
            for name, one in errors.items()
        )
        parts.append(_table(["The paper's networks", "MSE", "NMAE", "Rms (µm or µrad)"], rows))
    return "\n\n".join(parts)


def write_report(
    folder: Path, ring: Ring, model: OrbitModel, results: Sequence[CaseResult]
) -> None:
    figures = {}
    if first := results[0].runs:
        figures = {"orbits": _orbits(ring, first["auto"]), "errors": _distributions(first)}
    for result in results:
        if result.runs and result.case.steps > 1:
            figures[f"convergence-{result.case.name}"] = _convergence(result)
    pictures = (f"![{name}]({name}.png)" for name in figures)
    title = f"# Orbit correction on {ring.name}, with model {model.hash}"
    text = [title, tables(results), "## Training", training_tables(model), "## Plots", *pictures]
    with staged_folder(folder) as draft:
        for name, figure in figures.items():
            figure.savefig(draft / f"{name}.png", dpi=110)
        (draft / "report.md").write_text("\n\n".join(text) + "\n", "utf-8")
        (draft / "results.json").write_text(json.dumps(summarise(results), indent=2), "utf-8")


def _case_table(result: CaseResult) -> str:
    case, summary = result.case, summarise([result])
    if result.skipped:
        return f"## {case.title}\n\nSkipped: {result.skipped}."
    guard = "Step limit and soft start lifted for all" if case.lifted else "The guard's defaults"
    intro = (
        f"{summary['machines']} machines; median orbit {summary['uncorrected_rms_um']:.0f}, "
        f"floor {summary['floor_rms_um']:.1f}. {guard}; steps allowed: {case.steps}."
    )
    rows = (
        [
            name,
            _pair(one["first_step_excess_um"]) if case.lifted else "-",
            _number(one["steady_rms_um"]),
            _pair(one["steady_excess_um"]),
            str(one["at_the_floor"]),
            _number(one["mean_steps"]),
            *(str(one[fault]) for fault in _FAULTS),
        ]
        for name, one in summary["controllers"].items()
    )
    header = ["Controller", *_COLUMNS, *_FAULTS.values()]
    return f"## {case.title}\n\n{intro}\n\n{_table(header, rows)}"


def _pair(spread: dict[str, Any]) -> str:
    return f"{_number(spread['median'])} / {_number(spread['p95'])}"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _orbits(ring: Ring, runs: Sequence[CorrectionRun]) -> Figure:
    typical = sorted(runs, key=lambda run: run.rms_m[0])[len(runs) // 2]
    figure = Figure((10, 6), layout="constrained")
    figure.suptitle("The median machine, before and after `auto`")
    for axes, plane, rows in zip(
        figure.subplots(2, sharex=True),
        "xy",
        (ring.bpms.places.planes == plane for plane in (0, 1)),
        strict=True,
    ):
        for orbit, label, style in zip(
            typical.orbits, ("before", "after"), (".:", ".-"), strict=True
        ):
            axes.plot(ring.bpm_s_m[rows], 1e6 * orbit[rows], style, label=label)
        axes.set(ylabel=f"{plane} (µm)")
        axes.grid(alpha=0.3)
    axes.set(xlabel="s (m)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure


def _distributions(contenders: dict[str, list[CorrectionRun]]) -> Figure:
    figure = Figure((11, 2 + 0.3 * len(contenders)), layout="constrained")
    titles = ("After the first step", "After the last step")
    for axes, step, title in zip(
        figure.subplots(1, 2, sharey=True), (1, None), titles, strict=True
    ):
        excesses = [
            np.array([run.excess_after(step) for run in runs]) for runs in contenders.values()
        ]
        kept = [1e6 * one[np.isfinite(one)] for one in excesses]
        axes.boxplot(kept, orientation="horizontal", whis=(5, 95), flierprops={"markersize": 2})
        axes.set(xscale="log", xlabel="Excess (µm); whiskers at 5 and 95%", title=title)
        axes.grid(alpha=0.3)
    axes.set_yticks(range(1, len(contenders) + 1), list(contenders))
    return figure


def _convergence(result: CaseResult) -> Figure:
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    for name, runs in result.runs.items():
        steps = range(max(len(run.excess_m) for run in runs))
        if len(steps) < 3:  # It competes in the first step alone.
            continue
        medians = [1e6 * np.median([run.excess_after(step) for run in runs]) for step in steps]
        axes.semilogy(steps, medians, ".--" if name.startswith("svd") else "o-", label=name)
    axes.set(xlabel="Steps", ylabel="Median excess (µm)", title=result.case.title)
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    return figure
