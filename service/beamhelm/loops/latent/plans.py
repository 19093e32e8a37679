"""The `plan` command: from an operator's targets and bounds to settings and the beam to expect."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.bulletin import Bulletin
from beamhelm.core.commands import Reply
from beamhelm.core.errors import BeamhelmError, NotYetError, RefusedError
from beamhelm.core.wiring import Actuator
from beamhelm.loops.latent.bulletins import Bulletins
from beamhelm.loops.latent.commands import ApplyPlan, Plan
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.planner import TOLERANCE, Aim, Planner, Solution
from beamhelm.loops.latent.trackers.tracker import NINETY

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop

PULL = 0.01
_DRAWS = 100
_ALWAYS_SHOWN = ("bunch_spacing", "bunch_length", "peak_current", "energy", "energy_spread")


class Knobs(NamedTuple):
    """Numbers are in the units of the model's inputs."""

    actuators: Sequence[Actuator]
    now: Floats
    low: Floats
    high: Floats


class Planned(NamedTuple):
    setpoints: Floats
    reply: Reply
    shortfall: str
    """Empty if all that was asked is met."""


def make_plan(model: LatentModel, bulletin: Bulletin, knobs: Knobs, command: Plan) -> Planned:
    if bulletin.root is None:
        raise RefusedError("a plan needs the intervals that the `auto` tracker gives")
    names = [one.name for one in knobs.actuators]
    targets, low, high = (
        _spelt(given, model, names) for given in (command.targets, command.low, command.high)
    )
    asked = [key for key in targets | low | high if key not in names]
    if unknown := [key for key in asked if bulletin.quantities[key].low is None]:
        raise RefusedError(f"{unknown[0]} is withheld: the diagnostics say too little of it")
    last = model.beamline.place_names[-1]
    shown = (key for name in _ALWAYS_SHOWN if (key := f"{last}:{name}") in bulletin.quantities)
    planner = Planner(model, names, list(dict.fromkeys([*asked, *shown])))
    aim = Aim(
        _listed(targets, planner.keys, 0.0),
        np.array([float(key in targets) for key in planner.keys]),
        _listed(low, planner.keys, -np.inf),
        _listed(high, planner.keys, np.inf),
        *_limits(knobs, low | targets, high | targets),
        home=np.zeros(len(names)),
        pull=PULL,
    )
    if (crossed := np.flatnonzero(aim.low > aim.high)).size:
        raise RefusedError(f"{planner.keys[crossed[0]]}: its lower bound is above its upper one")
    if beyond := planner.beyond_reach(bulletin.latent, aim):
        raise RefusedError(f"{', '.join(beyond)} would be outside the model's range")
    now = np.array([bulletin.quantities[key].value for key in planner.keys])
    solution = planner.solve(bulletin.latent, now, aim)
    missed = [
        planner.keys[at] for at in np.flatnonzero(solution.missed > TOLERANCE * planner.scales)
    ]
    # Full compression may also stop a knob short of a value or bound that was asked for.
    short = np.abs(solution.move - solution.move.clip(aim.least, aim.most))
    stopped = [names[at] for at in np.flatnonzero(short > 1e-6 * (knobs.high - knobs.low))]
    missed += stopped
    shortfall = f"{', '.join(missed)} cannot be reached, since {solution.obstacle}" * bool(missed)
    if stopped and isinstance(command, ApplyPlan):
        raise RefusedError(shortfall)
    data = {
        "reachable": not missed,
        "shortfall": shortfall,
        "settings": _settings(knobs, solution.move),
        "quantities": _expected(planner, bulletin, solution, targets),
    }
    message = _in_words(data, asked or planner.keys)
    return Planned(knobs.now + solution.move, Reply(message=message, data=data), shortfall)


def _spelt(given: Mapping[str, float], model: LatentModel, knobs: list[str]) -> dict[str, float]:
    """With each key as the model or the knob table spells it."""
    known = {key.casefold(): key for key in (*model.columns.published, *knobs)}
    try:
        model.columns.rows_of([key for key in given if key.casefold() not in known])
    except BeamhelmError as error:
        raise RefusedError(f"{error}; or one of the knobs {', '.join(knobs)}") from error
    return {known[key.casefold()]: value for key, value in given.items()}


def _listed(given: Mapping[str, float], keys: Sequence[str], default: float) -> Floats:
    return np.array([given.get(key, default) for key in keys])


def _limits(
    knobs: Knobs, low: Mapping[str, float], high: Mapping[str, float]
) -> tuple[Floats, Floats]:
    """The least and the most that each may move. Operators give bounds in the knob's own unit."""
    names = [one.name for one in knobs.actuators]
    scales = np.array([one.scale for one in knobs.actuators])
    least = np.maximum(scales * _listed(low, names, -np.inf), knobs.low)
    most = np.minimum(scales * _listed(high, names, np.inf), knobs.high)
    for at, one in enumerate(knobs.actuators):
        if least[at] - most[at] > 1e-9 * one.max_step:
            limits = f"{one.show(knobs.low[at])} to {one.show(knobs.high[at])}"
            raise RefusedError(f"{one.name}: what is asked leaves nothing of its range, {limits}")
    return np.minimum(least, most) - knobs.now, most - knobs.now


def _settings(knobs: Knobs, move: Floats) -> dict[str, dict[str, float | str]]:
    return {
        one.name: {
            "value": (now + change) / one.scale,
            "now": now / one.scale,
            "change": change / one.scale,
            "unit": one.unit,
        }
        for one, now, change in zip(knobs.actuators, knobs.now.tolist(), move.tolist(), strict=True)
    }


def _expected(
    planner: Planner, bulletin: Bulletin, solution: Solution, targets: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """The expected quantities. Each has the estimate's 90% interval, widened by the uncertainty of
    the change."""
    model, columns = planner.model, planner.model.columns
    assert bulletin.root is not None
    draws = bulletin.latent + model.examples[:_DRAWS] @ bulletin.root
    unseen = NINETY * planner.change(draws, solution.move).std(axis=0)
    rows = columns.rows_of(planner.keys)
    margins = model.margins[rows] * np.where(
        columns.logged[rows % columns.width], solution.expected, 1.0
    )
    # The model's errors at two points are alike if they are near, and independent if far apart.
    distance = np.linalg.norm(model.inputs.directions(planner.knobs) @ solution.move)
    widening = np.hypot(unseen, margins * 2**0.5 * min(distance / 2, 1.0)).tolist()
    found = {}
    for key, value, more in zip(planner.keys, solution.expected.tolist(), widening, strict=True):
        now = bulletin.quantities[key]
        below, above = (
            float(np.hypot(np.inf if end is None else end - now.value, more))
            for end in (now.low, now.high)
        )
        found[key] = {
            "value": value,
            "low": value - below,
            "high": value + above,
            "now": now.value,
            "target": targets.get(key),
            "unit": columns.quantities[key.partition(":")[2]][1],
        }
    return found


def _in_words(data: Mapping[str, Any], keys: Sequence[str]) -> str:
    """One line, for a prompt and the history. The command line prints all of `data` as tables."""
    settings = ", ".join(
        f"{name} to {one['value']:.6g} {one['unit']} ({one['change']:+.3g})"
        for name, one in data["settings"].items()
    )
    beam = ", ".join(
        f"{key} {one['value']:.5g} {one['unit']} ({one['low']:.5g} to {one['high']:.5g})"
        for key, one in data["quantities"].items()
        if key in keys
    )
    opening = f"{data['shortfall']}. For the nearest beam, set" if data["shortfall"] else "set"
    return f"{opening} {settings}; expect {beam}"


class LatentPlans:
    """A latent loop has no knobs of its own, so it plans for the model's RF inputs."""

    def __init__(self, model: LatentModel, bulletins: Bulletins) -> None:
        self._model, self._bulletins = model, bulletins

    def plan(self, loop: "Loop", command: Plan, origin: str) -> Reply:
        proposal = loop.last.proposal if loop.last else None
        estimate, bulletin = proposal and proposal.estimate, self._bulletins.latest()
        if not (estimate and bulletin) or estimate.stale:
            why = proposal.why if proposal else f"the loop is {loop.mode}"
            raise NotYetError(f"a plan needs a current estimate of the beam: {why}")
        if estimate.alarm:
            raise RefusedError(f"no plan can be trusted: {estimate.alarm}")
        named = {key.casefold() for key in (*command.targets, *command.low, *command.high)}
        inputs = [
            one
            for one in self._model.inputs.inputs
            # An operator does not expect a plan to change the charge unasked.
            if one.name.casefold() in named or not (one.slow or one.transverse or one.unit == "C")
        ]
        if not inputs:
            raise RefusedError("the model has no input that an operator sets; name one")
        actuators = [
            Actuator(
                one.name, "", one.unit, low=one.low, high=one.high, max_step=one.high - one.low
            )
            for one in inputs
        ]
        shown = np.array([estimate.quantities[f"input:{one.name}"].value for one in inputs])
        known = (estimate.quantities.get(f"offset:{one.name}") for one in inputs)
        offsets = np.array([one.value if one else 0.0 for one in known])
        low = np.minimum([one.low for one in inputs], shown) - offsets
        high = np.maximum([one.high for one in inputs], shown) - offsets
        knobs = Knobs(actuators, shown - offsets, low, high)
        return make_plan(self._model, bulletin, knobs, command).reply
