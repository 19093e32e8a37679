"""The latent and spacing loops that `init` and `demo` write: the simulated FACET-II."""

from pathlib import Path

KNOB = "L2_phase"
SPACING_M = 130e-6

_LATENT = """\
[loops.latent]
kind = "latent"
period_s = 0.1
tracker = "{tracker}"
outputs = {{ latent = "SIM:LI:LATENT", residual = "SIM:LI:RESIDUAL" }}
"""

_CAMERA_REGION_AND_CHARGE = """\
origin_px = ["SIM:CAM{n}:cam1:MinX_RBV", "SIM:CAM{n}:cam1:MinY_RBV"]
binning = ["SIM:CAM{n}:cam1:BinX_RBV", "SIM:CAM{n}:cam1:BinY_RBV"]
flip = ["SIM:CAM{n}:cam1:ReverseX_RBV", "SIM:CAM{n}:cam1:ReverseY_RBV"]
charge_c = "SIM:LI:TRUE:{place}:charge"  # on a real machine, a toroid
"""

_SPACING = f"""\
# Holds the bunch spacing that the latent loop estimates, through that loop's model. It can hold
# more targets at once, such as "IP:energy" = 9.98e9.
[loops.spacing]
kind = "feedback"
period_s = 0.1
latent = "latent"
devices = "knobs.csv"
targets = {{ "IP:bunch_spacing" = {SPACING_M * 1e6:g}e-6 }}
permits = [{{ pv = "SIM:LI:BEAM_ON", equals = 1 }}]
"""

_KNOBS = """\
name,pv,readback_pv,unit,min,max,max_step
L1_amplitude,SIM:LI:L1_amplitude:SP,SIM:LI:L1_amplitude:RB,V,225.2e6,227.4e6,0.3e6
L1_phase,SIM:LI:L1_phase:SP,SIM:LI:L1_phase:RB,deg,-21.49,-19.09,0.3
L2_amplitude,SIM:LI:L2_amplitude:SP,SIM:LI:L2_amplitude:RB,V,5315e6,5375e6,9e6
L2_phase,SIM:LI:L2_phase:SP,SIM:LI:L2_phase:RB,deg,-39.45,-37.05,0.3
"""


def latent_loop(folder: Path, tracker: str = "auto") -> str:
    from beamhelm.studies.latent.site import CAMERA

    template = CAMERA + _CAMERA_REGION_AND_CHARGE
    cameras = (template.format(n=n, place=p) for n, p in enumerate(("BC11", "LI15", "IP"), 1))
    return "".join([_LATENT.format(tracker=tracker), *cameras])


def spacing_loop(folder: Path) -> str:
    (folder / "knobs.csv").write_text(_KNOBS, "utf-8")
    return _SPACING
