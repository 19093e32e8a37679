"""The latent and seek loops that `init` and `demo` write: the simulated FACET-II."""

from pathlib import Path

KNOB = "L2_phase"
SPACING_M = 130e-6
MONITOR_PV = "SIM:LI:TRUE:IP:bunch_spacing"

_LATENT = """\
[loops.latent]
kind = "latent"
period_s = 0.1
tracker = "{tracker}"
outputs = {{ latent = "SIM:LI:LATENT", residual = "SIM:LI:RESIDUAL" }}
"""

_CAMERA = """\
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
origin_px = ["SIM:CAM{n}:cam1:MinX_RBV", "SIM:CAM{n}:cam1:MinY_RBV"]
binning = ["SIM:CAM{n}:cam1:BinX_RBV", "SIM:CAM{n}:cam1:BinY_RBV"]
flip = ["SIM:CAM{n}:cam1:ReverseX_RBV", "SIM:CAM{n}:cam1:ReverseY_RBV"]
blur_px = [0.8, 0.8]
charge_c = "SIM:LI:TRUE:{place}:charge"  # on a real machine, a toroid
"""

_SEEK = """\
# Holds the bunch spacing with one RF phase. A latent loop's estimate can be the cost too:
# BH:latent:IP:bunch_spacing.
[loops.spacing]
kind = "seek"
period_s = 0.1
knobs = "knobs.csv"
cost = {{ pv = "{cost_pv}", target = {target} }}
gain = 3e5
amplitude = 0.1
average = 2
permits = [{{ pv = "SIM:LI:BEAM_ON", equals = 1 }}]
guard.max_masked_fraction = 1.0  # with no valid cost, as in a tracker's alarm, wait and do not trip
"""

_KNOBS = f"""\
name,pv,readback_pv,unit,min,max,max_step
{KNOB},SIM:LI:{KNOB}:SP,SIM:LI:{KNOB}:RB,deg,-39.25,-37.25,0.15
"""


def latent_loop(folder: Path, tracker: str = "auto") -> str:
    cameras = (_CAMERA.format(n=n, place=p) for n, p in enumerate(("BC11", "LI15", "IP"), 1))
    return "\n".join([_LATENT.format(tracker=tracker), *cameras])


def seek_loop(folder: Path, cost_pv: str = MONITOR_PV) -> str:
    (folder / "knobs.csv").write_text(_KNOBS, "utf-8")
    return _SEEK.format(cost_pv=cost_pv, target=f"{SPACING_M * 1e6:g}e-6")
