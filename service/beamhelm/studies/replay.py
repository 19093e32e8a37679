"""Reruns a recording through the service's own tick, and finds where the rerun differs.

The recorded readings answered the recorded steps. So the guard is given the recorded proposal
again, and the controller under test proposes beside it from the same readings.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import BeamhelmError, RefusedError
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import Parts, Policy, State
from beamhelm.core.snapshot import ChannelInfo, Readings, Snapshot
from beamhelm.core.tick import Approved, Tick
from beamhelm.core.wiring import Wiring
from beamhelm.engine.loop import Loop
from beamhelm.loops.assembly import assemble
from beamhelm.loops.sources import reconfigured, recorded_config
from beamhelm.store.flight.layout import Record, load_channels
from beamhelm.store.flight.recording import Recording, Stretch

SAME_STEP = 1e-6
"""Of `max_step`. Another processor rounds differently."""
SAME_ESTIMATE = 1e-3
"""Of its largest element."""


@dataclass(frozen=True)
class Difference:
    tick: int
    wall_s: float
    what: str


@dataclass
class Replayed:
    ticks: int = 0
    writes: int = 0
    differing: int = 0
    first: list[Difference] = field(default_factory=list)


class _Tape:
    """The machine and the policy of a rerun: both answer from the present record."""

    record: Record

    def __init__(self, channels: Mapping[str, ChannelInfo], tested: Policy) -> None:
        self._channels, self._tested = channels, tested
        self.proposal: Proposal | None = None

    def read(self) -> Snapshot:
        self.proposal = None
        if "channels" in self.record.detail:
            self._channels = load_channels(self.record.detail["channels"])
        return self.record.snapshot

    def write(self, approved: Approved) -> None:
        if self.record.verdict == "refused":
            raise RefusedError(self.record.reason)

    def describe(self) -> Mapping[str, ChannelInfo]:
        return self._channels

    def propose(self, readings: Readings) -> Proposal:
        self.proposal = self._tested.propose(readings)
        return self.record.proposal or Proposal()

    def save(self) -> State:
        return self._tested.save()

    def load(self, state: State) -> None:
        self._tested.load(state)


def replay(
    recording: Recording,
    controller: str | None = None,
    response: Path | None = None,
    model: Path | None = None,
    most: int = 10,
    advance: Callable[[], None] = lambda: None,
) -> Replayed:
    """With the recorded controller unless told otherwise; lists the first `most` differences."""
    controllers = (controller or s.state["config"].get("controller") for s in recording.stretches())
    if model and all(one in ("svd", "least-squares") for one in controllers):
        raise BeamhelmError(
            "a classical controller uses no model; name one that does with --controller"
        )
    result = Replayed()
    built_for: object = None
    for stretch in recording.stretches():
        state = stretch.state
        sources = state["config"], state["files"], state["model_hash"]
        if sources != built_for:
            built_for = sources
            with TemporaryDirectory() as folder:
                recorded = recorded_config(stretch, Path(folder))
                config = reconfigured(recorded, controller, response, model)
                parts = assemble(config)
            same = config == recorded
            if same and parts.model_hash != state["model_hash"]:
                raise BeamhelmError(
                    f"{stretch.segment}: this was recorded with model {state['model_hash']}, not "
                    f"{parts.model_hash}; name the one to replay with --model"
                )
        if same or (
            config.model_dump(exclude={"model"}) == recorded.model_dump(exclude={"model"})
            and parts.model_hash == state["model_hash"]
        ):
            parts.policy.load(state["policy"])
        for record, what in _rerun(stretch, parts, config):
            result.ticks += 1
            result.writes += record.sent is not False
            result.differing += bool(what)
            if what and len(result.first) < most:
                result.first.append(Difference(record.number, record.detail["wall_s"], what))
            advance()
    return result


def _rerun(stretch: Stretch, parts: Parts, config: LoopConfig) -> Iterator[tuple[Record, str]]:
    tape = _Tape(load_channels(stretch.state["channels"]), parts.policy)
    loop = Loop(replace(parts, policy=tape), config, tape)
    loop.load(stretch.state["loop"])
    for record in stretch.records():
        tape.record = record
        tick = loop.tick()
        yield record, _compare(parts.wiring, record, tick, tape.proposal or tick.proposal)


def _compare(wiring: Wiring, record: Record, tick: Tick, proposal: Proposal | None) -> str:
    if record.verdict != tick.verdict:
        return f"it was {record.verdict} ({record.reason}) and is {tick.verdict} ({tick.reason})"
    approved = tick.approved.setpoints if tick.approved else None
    then, now = record.proposal or Proposal(), proposal or Proposal()
    return (
        _setpoints(wiring, "approved", record.arrays.get("approved"), approved)
        or _setpoints(wiring, "proposed", then.setpoints, now.setpoints)
        or _estimates(then, now)
    )


def _setpoints(wiring: Wiring, which: str, then: Floats | None, now: Floats | None) -> str:
    if then is None and now is None:
        return ""
    if then is None or now is None:
        return f"a step was {which} only in the {'rerun' if then is None else 'recording'}"
    if np.array_equal(then, now, equal_nan=True):
        return ""
    gaps = np.abs(now - then) / [actuator.max_step for actuator in wiring.actuators]
    worst = int(np.argmax(gaps))
    if gaps[worst] <= SAME_STEP:
        return ""
    actuator = wiring.actuators[worst]
    before, after = actuator.show(then[worst]), actuator.show(now[worst])
    return f"{actuator.name} was {which} at {before}, and now at {after}"


def _estimates(then: Proposal, now: Proposal) -> str:
    if not (then.estimate and now.estimate):
        return "" if then.estimate is now.estimate else "only one of the two has an estimate"
    # A tracker's other quantities follow from its latent vector. A seek loop has only its cost.
    key, shown = ("latent", "residual") if "latent" in then.estimate.quantities else ("cost",) * 2
    both = then.estimate.quantities, now.estimate.quantities
    before, after = (np.asarray(quantities[key].value) for quantities in both)
    if (
        before.shape == after.shape
        and np.abs(after - before).max() <= SAME_ESTIMATE * np.abs(before).max()
    ):
        return ""
    was, is_now = (float(quantities[shown].value) for quantities in both)
    return f"the estimate differs; the {shown} was {was:.4g}, and is {is_now:.4g}"
