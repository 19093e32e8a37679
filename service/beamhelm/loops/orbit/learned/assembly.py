"""An orbit bundle as a controller, matched to a loop's devices by name."""

from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.text import some
from beamhelm.core.wiring import Signal, Wiring
from beamhelm.loops.orbit.config import OrbitLoop, SolverConfig
from beamhelm.loops.orbit.learned.auto import Auto
from beamhelm.loops.orbit.learned.folded import FoldedController
from beamhelm.loops.orbit.learned.model import PAPER_CONTROLLERS, OrbitModel, load_model
from beamhelm.loops.orbit.learned.policies import Lineariser, Neural, PaperPolicy
from beamhelm.loops.orbit.least_squares import LeastSquares

Learned = Auto | Neural | PaperPolicy

MAX_MATRIX_DIFFERENCE = 0.5
"""The largest relative rms difference between the loop's matrix and the model's. One that is
measured on a corrected machine differs from the lattice's by 0.1."""


def learned_policy(config: OrbitLoop, wiring: Wiring, response: Floats) -> tuple[Learned, str]:
    """The configured controller, and its bundle's digest."""
    model = load_model(config.model)
    return model_policy(model, config.controller, wiring, response, config.solver), model.hash


def model_policy(
    model: OrbitModel, name: str, wiring: Wiring, response: Floats, settings: SolverConfig
) -> Learned:
    rows, columns = match_devices(model, wiring, response)
    familiarity = model.familiarity
    if name != "auto":
        settings = settings.model_copy(update={"learn_matrix": False})
    solver = LeastSquares(response, wiring, settings)
    if name in PAPER_CONTROLLERS:
        network = FoldedController(model.weights(name), len(rows))
        return PaperPolicy(name, network, familiarity, solver, rows, columns)
    lineariser = Lineariser(model.feed_down, familiarity, rows)
    return Auto(lineariser, solver) if name == "auto" else Neural(lineariser, solver)


def match_devices(model: OrbitModel, wiring: Wiring, response: Floats) -> tuple[Ints, Ints]:
    """Where each of the model's BPMs and correctors is. The loop may have further actuators."""
    rows = _places(model, model.bpm_names, wiring.sensors)
    columns = _places(model, model.corrector_names, wiring.actuators)
    if len(rows) < len(wiring.sensors):
        unknown = (wiring.sensors[row].name for row in np.delete(range(len(response)), rows))
        raise _misfit(model, f"it does not know {some(unknown)}")
    difference = response[np.ix_(rows, columns)] - model.response
    fraction = np.linalg.norm(difference) / np.linalg.norm(model.response)
    if fraction > MAX_MATRIX_DIFFERENCE:
        raise _misfit(model, f"it was trained on a response matrix that differs by {fraction:.0%}")
    return rows, columns


def _places(model: OrbitModel, names: Sequence[str], devices: Sequence[Signal]) -> Ints:
    places = {device.name.casefold(): place for place, device in enumerate(devices)}
    if missing := [name for name in names if name.casefold() not in places]:
        raise _misfit(model, f"the device table lacks {some(missing)}")
    return np.array([places[name.casefold()] for name in names])


def _misfit(model: OrbitModel, cause: str) -> BeamhelmError:
    return BeamhelmError(
        f"the model {model.bundle.path} does not fit this ring: {cause}. "
        "Train one for it with `generate orbit` and `train orbit`, or use least-squares"
    )
