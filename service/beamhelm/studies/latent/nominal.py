"""A linac's nominal beam, as a table to check before any beams are generated."""

import numpy as np

from beamhelm.core.beam import Beam, Beamline, E, X, Y
from beamhelm.core.errors import BeamhelmError

# Beyond these a beam is taken to come from a mistake in the lattice, such as a sign or a unit.
_MOST_SIZE_M, _MOST_RELATIVE_SPREAD, _LEAST_CHARGE_LEFT = 0.05, 0.2, 0.02
_MOST_EMITTANCE_GROWTH, _MOST_LENGTHENING = 1000.0, 10.0

# Each column's heading, scalar and factor.
_COLUMNS = (
    ("charge (pC)", "charge", 1e12),
    ("length (um)", "bunch_length", 1e6),
    ("spacing (um)", "spacing", 1e6),
    ("peak (A)", "peak_current", 1.0),
    ("spread (keV)", "energy_spread", 1e-3),
    ("emit. x (um)", "emittance_x", 1e6),
    ("emit. y (um)", "emittance_y", 1e6),
)


def describe(beamline: Beamline, beam: Beam) -> str:
    scalars = dict(zip(beamline.scalars, beam.scalars.T, strict=True))
    columns = {"energy (MeV)": beam.centroid[:, E] / 1e6}
    columns |= {title: scalars[key] * factor for title, key, factor in _COLUMNS if key in scalars}
    columns |= {"size x (um)": beam.size[:, X] * 1e6, "size y (um)": beam.size[:, Y] * 1e6}
    width = max(map(len, beamline.place_names))
    lines = [
        f"The nominal beam of {beamline.name}:",
        " " * width + "".join(f"{t:>14}" for t in columns),
    ]
    for name, row in zip(beamline.place_names, np.transpose(list(columns.values())), strict=True):
        lines.append(f"{name:{width}}" + "".join(f"{value:14.5g}" for value in row))
    slow = [one.name for one in beamline.inputs if one.slow]
    return "\n".join([*lines, *([f"Slow inputs that vary too: {', '.join(slow)}"] if slow else [])])


def check_plausible(beamline: Beamline, incoming: Beam, beam: Beam) -> None:
    """`incoming` has the source as its only place."""
    start = dict(zip(beamline.scalars, incoming.scalars[0], strict=True))
    for index, place in enumerate(beamline.place_names):
        here = dict(zip(beamline.scalars, beam.scalars[index], strict=True))
        faults = [
            f"its size in {plane} is {beam.size[index, row]:.3g} m"
            for plane, row in (("x", X), ("y", Y))
            if beam.size[index, row] > _MOST_SIZE_M
        ]
        for plane, row in (("x", X), ("y", Y)):
            key = f"emittance_{plane}"
            emittance_m = here[key] * _without_dispersion(beam, index, row)
            if emittance_m > _MOST_EMITTANCE_GROWTH * start[key]:
                faults.append(f"its {key} has grown from {start[key]:.3g} to {emittance_m:.3g} m")
        if here["bunch_length"] > _MOST_LENGTHENING * start["bunch_length"]:
            lengths = f"from {start['bunch_length']:.3g} to {here['bunch_length']:.3g} m"
            faults.append(f"its length has grown {lengths}")
        if (spread := here["energy_spread"] / beam.centroid[index, E]) > _MOST_RELATIVE_SPREAD:
            faults.append(f"its energy spread is {spread:.0%}")
        if (left := here["charge"] / start["charge"]) < _LEAST_CHARGE_LEFT:
            faults.append(f"only {left:.1%} of its charge is left")
        if faults:
            raise BeamhelmError(
                f"the nominal beam is absurd at {place}: {'; '.join(faults)}. Check the signs of "
                "the RF phases, the units and the apertures, or give --force if it is meant"
            )


def _without_dispersion(beam: Beam, place: int, row: int) -> float:
    """The share of a plane's emittance that is left when its dispersion is taken out."""
    covariance, plane = beam.covariance[place], slice(row, row + 2)
    rest = covariance[plane, plane] - np.outer(*[covariance[plane, E]] * 2) / covariance[E, E]
    return float(
        np.sqrt(max(np.linalg.det(rest), 0) / (np.linalg.det(covariance[plane, plane]) or 1))
    )
