import re
from pathlib import Path

import cheetah
import pytest
import torch

from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant

MANUAL = Path(__file__).parents[3] / "docs" / "linac.md"


@pytest.fixture
def own_linac(tmp_path):
    """The manual's example, beside a lattice that Cheetah itself has saved."""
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
    (tmp_path / "linac.toml").write_text(
        re.findall(r"(?s)```toml\n(.*?)```", MANUAL.read_text("utf-8"))[0]
    )
    return tmp_path / "linac.toml"


@pytest.fixture(scope="session")
def facet():
    return LinacPlant(load_linac("facet2"), particles=16_384, pixels=128)
