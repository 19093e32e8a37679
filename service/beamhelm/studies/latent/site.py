"""A linac's starting files: a configuration, and for a bare Cheetah lattice, its description."""

import json
import os
from pathlib import Path

from beamhelm.core.beam import Beamline
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.catalogue import built_in
from beamhelm.physics.linac.loading import load_linac, read_names

_CONFIG = """\
# As written, this runs against `beamhelm sim`. For a real linac, put in its own PVs and
# calibrations, delete the diagnostics that it lacks, and run `beamhelm check`.

[service]
prefix = "BH:"
state_dir = "state"

[loops.latent]
kind = "latent"
period_s = 0.1
{model}"""

CAMERA = """
[loops.latent.cameras.TCAV{n}]
place = "{place}"
prefix = "SIM:CAM{n}:image1:"
screen_in = {{ pv = "SIM:CAM{n}:SCREEN_IN" }}
tcav_on = {{ pv = "SIM:TCAV{n}:ON" }}
pixel_m = 10e-6
streak = "SIM:TCAV{n}:STREAK"
dispersion_m = "SIM:CAM{n}:DISPERSION"
energy_ev = "SIM:CAM{n}:ENERGY"
reference_px = "SIM:CAM{n}:REFERENCE_PX"
blur_px = [0.8, 0.8]
"""

_SPECTRUM = """
[loops.latent.spectra.spectrum{n}]
place = "{place}"
pv = "SIM:SPEC{n}:PROFILE"
first_ev = "SIM:SPEC{n}:FIRST"
step_ev = "SIM:SPEC{n}:STEP"
"""

_READBACK = """
[loops.latent.measurements.readback{n}]
input = "{name}"
pv = "SIM:LI:{name}:MEAS"
noise = {noise:.2g}
"""

_DESCRIPTION = """\
# Made from the lattice's element names alone. Put in your own beam, ranges and places.
name = {name}
lattice = "lattice.json"
image_half_width_m = 1e-3

inputs = [
  {{ name = "charge", unit = "C", low = 180e-12, high = 220e-12, sets = "beam.charge_c" }},
{cavities}]

places = [{{ name = {last}, tcav = true }}]

[beam]
energy_ev = 100e6
energy_spread_ev = 50e3
charge_c = 200e-12
x_size_m = 2e-4
y_size_m = 2e-4
x_emittance_m = 1e-6
y_emittance_m = 1e-6
bunches = [{{ length_m = 1e-3 }}]
"""
_CAVITIES = """\
  { name = "rf_phase", unit = "deg", low = -2, high = 2, sets = "Cavity.phase", mode = "add" },
  { name = "rf_amplitude", low = 0.99, high = 1.01, sets = "Cavity.voltage", mode = "multiply" },
"""


def write_linac_site(folder: Path, source: str) -> str | None:
    """Write `beamhelm.toml`, or if a file exists already, nothing.

    Returns the linac to train on, as `generate` takes it from inside the folder; None if the
    shipped model serves.
    """
    bare = source.casefold().endswith(".json")
    names = ["beamhelm.toml", *(["linac.toml", "lattice.json"] if bare else [])]
    if taken := [name for name in names if (folder / name).exists()]:
        raise BeamhelmError(f"{folder} already holds {', '.join(taken)}; name another folder")
    files = _describe(Path(source)) if bare else {}
    beamline = None if bare else load_linac(source).beamline
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    try:
        beamline = beamline or load_linac(str(folder / "linac.toml")).beamline
    except BeamhelmError:
        for name in files:
            (folder / name).unlink()
        raise
    shipped = source == "facet2"
    (folder / "beamhelm.toml").write_text(_configuration(beamline, shipped), "utf-8")
    if source in built_in():
        return None if shipped else source
    return "linac.toml" if bare else os.path.relpath(source, folder)


def _configuration(beamline: Beamline, shipped: bool) -> str:
    text, places = (
        _CONFIG.format(model="" if shipped else 'model = "model"\n'),
        beamline.place_names,
    )
    for template, indices in ((CAMERA, beamline.tcavs), (_SPECTRUM, beamline.spectrometers)):
        text += "".join(template.format(n=n, place=places[at]) for n, at in enumerate(indices, 1))
    read = [one for one in beamline.inputs if not (one.slow or one.transverse or one.in_image)]
    for n, one in enumerate(read, 1):
        text += _READBACK.format(n=n, name=one.name, noise=(one.high - one.low) / 500)
    return text


def _describe(lattice: Path) -> dict[str, bytes]:
    elements = read_names(lattice)
    if not elements:
        raise BeamhelmError(f"{lattice} has no elements")
    cavities = _CAVITIES if any(kind == "Cavity" for _, kind in elements) else ""
    name, last = (json.dumps(one, ensure_ascii=False) for one in (lattice.stem, elements[-1][0]))
    text = _DESCRIPTION.format(name=name, cavities=cavities, last=last)
    return {"lattice.json": lattice.read_bytes(), "linac.toml": text.encode()}
