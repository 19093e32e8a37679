"""`beamhelm frame` and `beamhelm track`, which read saved frames."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from beamhelm.cli.app import AsJson, app

FrameFile = Annotated[
    Path, typer.Argument(help="A NumPy, HDF5, MATLAB, TIFF, PNG or text file, or an export.")
]
CameraChoice = Annotated[str | None, typer.Option(help="Which camera, if the loop has several.")]
ImageName = Annotated[str | None, typer.Option(help="Which image, if there are several.")]


@app.command()
def frame(
    file: FrameFile,
    as_json: AsJson = False,
    shot: Annotated[int, typer.Option(min=0, help="Which shot of a stack, counted from 0.")] = 0,
    name: ImageName = None,
    dark: Annotated[Path | None, typer.Option(help="Frames with no beam, to subtract.")] = None,
    dark_name: Annotated[str | None, typer.Option(help="Which image of the --dark file.")] = None,
    bit_depth: Annotated[
        int | None, typer.Option(min=1, max=32, help="The camera's bits per pixel.")
    ] = None,
) -> None:
    """Find the beam in one camera frame, or say why the frame is of no use."""
    from beamhelm.loops.latent.frames.spot import Spot, find_spot
    from beamhelm.store.frames import open_frames, read_dark

    with open_frames(file, name) as shots:
        counts = shots[shot]
    spot = find_spot(counts, bit_depth, read_dark(dark, dark_name) if dark else None)
    fault = spot.flaw if isinstance(spot, Spot) else spot
    report: dict[str, Any] = {"usable": fault is None, "reason": str(fault or "")}
    for key in ("centroid_px", "rms_px", "counts", "pedestal", "noise", "hot_pixels"):
        report[key] = getattr(spot, key) if isinstance(spot, Spot) else None
    report |= {"size_px": counts.shape[::-1], "shot": shot, "shots": len(shots)}
    print(json.dumps(report) if as_json else _as_text(report))


@app.command()
def track(
    file: FrameFile,
    as_json: AsJson = False,
    config: Annotated[
        Path | None, typer.Option(help="Take the model and the camera from this configuration.")
    ] = None,
    camera: CameraChoice = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A camera's key, such as streak=-1.9."),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A trained bundle. Unset, the shipped one.")
    ] = None,
    no_model: Annotated[bool, typer.Option("--no-model", help="Only measure directly.")] = False,
    other_crossing: Annotated[
        Path | None,
        typer.Option(help="The same beam at the other zero crossing, to remove an x-z tilt."),
    ] = None,
    name: ImageName = None,
) -> None:
    """Measure and track saved TCAV frames. Without a calibration, only pixels are given."""
    from beamhelm.store.frames import open_frames
    from beamhelm.studies.latent.track import SavedFrames

    with open_frames(file, name, camera) as shots:
        saved = SavedFrames(shots, config, camera, keys or [], model, not no_model)
        if saved.calibration_file:
            typer.echo(f"using the calibrations in {saved.calibration_file}", err=True)
        if other_crossing:
            with open_frames(other_crossing, name, camera) as others:
                saved.tracker.measure_tilt(shots, others)
        for index, report in enumerate(saved.reports()):
            # One JSON list, written as it grows: a stack may be larger than memory.
            print(
                ("," if index else "[") + json.dumps(report) if as_json else saved.as_text(report)
            )
        if as_json:
            print("]" if len(shots) else "[]")


def _as_text(report: dict[str, Any]) -> str:
    lines = [
        "frame       {size_px[0]} columns by {size_px[1]} rows; shot {shot} of {shots}, from 0",
        "usable      " + ("yes" if report["usable"] else "no; {reason}"),
    ]
    if report["centroid_px"]:
        lines += [
            "centroid    column {centroid_px[0]:.2f}, row {centroid_px[1]:.2f}",
            "rms size    {rms_px[0]:.2f} columns, {rms_px[1]:.2f} rows",
            "beam        {counts:.4g} counts",
            "background  pedestal {pedestal:.4g}, noise {noise:.3g} rms, {hot_pixels} hot pixels",
        ]
    return "\n".join(lines).format_map(report)
