"""Elettra 2.0, the ring of the orbit paper, from the table of one cell."""

import csv
from importlib.resources import files

import at

BPMS = "BPM_*"
CORRECTORS = "CH_*"
"""The paper uses the pure correctors only, and none of the coils."""

_CELLS = 12
_ENERGY_EV = 2.4e9
_HARMONIC = 432
_SEXTUPOLE_SLICES = 4


def elettra_lattice() -> at.Lattice:
    table = files("beamhelm.physics").joinpath("data", "elettra2-cell.csv").read_text("utf-8")
    rows = csv.DictReader(line for line in table.splitlines() if not line.startswith("#"))
    elements = [_element(row) for row in list(rows) * _CELLS]
    frequency_hz = _HARMONIC * at.clight / sum(element.Length for element in elements)
    cavity = at.RFCavity(
        "RF", 0.0, 0.0, frequency_hz, _HARMONIC, _ENERGY_EV, PassMethod="IdentityPass"
    )
    return at.Lattice([*elements, cavity], name="Elettra 2.0", energy=_ENERGY_EV, periodicity=1)


def _element(row: dict[str, str]) -> at.Element:
    name, length, k1 = row["element"], float(row["length_m"]), float(row["k1"])
    match row["type"]:
        case "monitor":
            return at.Monitor(name)
        case "kicker":
            return at.Corrector(name, length, [0.0, 0.0])
        case "quadrupole":
            return at.Quadrupole(name, length, k1)
        case "sextupole":
            return at.Sextupole(name, length, float(row["k2"]) / 2, NumIntSteps=_SEXTUPOLE_SLICES)
        case "sbend":
            edges = {"EntranceAngle": float(row["e1_rad"]), "ExitAngle": float(row["e2_rad"])}
            return at.Dipole(name, length, float(row["angle_rad"]), k1, **edges)
    return at.Drift(name, length)
