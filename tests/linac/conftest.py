import cheetah
import pytest
import torch

from beamhelm.physics.linac.catalogue import load_linac
from beamhelm.physics.linac.plant import LinacPlant

OWN_LINAC = """
name = "Test stand"
lattice = "lattice.json"
image_half_width_m = 1e-3
inputs = [
  { name = "phase", unit = "deg", low = 10, high = 25, sets = "rf.phase" },
  { name = "charge", unit = "pC", low = 100, high = 300, sets = "beam.charge_c", scale = 1e-12 },
  { name = "focus", unit = "1/m2", low = 1, high = 2, sets = "quad.k1", transverse = true },
]
places = [{ name = "exit", spectrometer = true }, { name = "dump", tcav = true }]
elements = [
  { type = "Wake", after = "rf", active_length = 3, amplitudes = [2e14], decays = [800] },
  { type = "Compression", after = "exit", r56 = -0.03 },
]

[beam]
energy_ev = 100e6
energy_spread_ev = 50e3
charge_c = 2e-10
x_size_m = 2e-4
y_size_m = 2e-4
x_emittance_m = 1e-6
y_emittance_m = 1e-6
bunches = [{ length_m = 1e-3 }]
"""


@pytest.fixture
def own_linac(tmp_path):
    """A user's description, beside a lattice that Cheetah itself has saved."""
    t = torch.tensor
    elements = [
        cheetah.Cavity(t(3.0), t(50e6), t(0.0), t(2856e6), "traveling_wave", name="rf"),
        cheetah.Marker(name="exit"),
        cheetah.Quadrupole(t(0.2), t(1.0), name="quad"),
        cheetah.Drift(t(1.0), name="drift"),
        cheetah.Quadrupole(t(0.2), t(-2.0), name="fixed"),
        cheetah.Drift(t(2.0), name="last"),
        cheetah.Marker(name="dump"),
    ]
    cheetah.Segment(elements, name="stand").to_lattice_json(str(tmp_path / "lattice.json"))
    (tmp_path / "linac.toml").write_text(OWN_LINAC)
    return tmp_path / "linac.toml"


@pytest.fixture(scope="session")
def facet():
    return LinacPlant(load_linac("facet2"), particles=16_384, pixels=128)
