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
from beamhelm.core.proposal import Proposal, Quantity
from beamhelm.core.protocols import Parts, Policy, State
from beamhelm.core.snapshot import ChannelInfo, Readings, Snapshot
from beamhelm.core.tick import Approved, Tick
from beamhelm.core.wiring import Wiring
from beamhelm.engine.loop import Loop
from beamhelm.loops.assembly import assemble
from beamhelm.loops.sources import reconfigured, recorded_config
from beamhelm.store.flight.layout import VERSION, load_channels
from beamhelm.store.flight.record import Record
from beamhelm.store.flight.recording import Recording, Stretch

SAME_STEP = 1e-6
"""Steps count as the same within this fraction of `max_step`: processors round differently."""
SAME_ESTIMATE = 1e-3
"""Estimates count as the same within this fraction of a quantity's largest element, or of its
interval if that is wider."""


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
    notes: list[str] = field(default_factory=list)
    """Reasons to expect differences."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class _Playback:
    """The machine and the policy of a rerun: both answer from the present record."""

    record: Record
    recorded: Proposal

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
        return self.recorded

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
    recording.require_ticks()
    result = Replayed()
    built_for: object = None
    for stretch in recording.stretches():
        state = stretch.state
        if (sources := (state["config"], state["files"], state["model_hash"])) != built_for:
            built_for = sources
            config, parts, same_keys = _rebuild(stretch, controller, response, model)
        if same_keys and parts.model_hash == state["model_hash"]:
            parts.policy.load(state["policy"])
        elif same_keys and not model:
            result.note(
                f"this was recorded with model {state['model_hash']}, and is replayed with "
                f"{parts.model_hash}; --model names another"
            )
        for record, what in _rerun(stretch, parts, config):
            result.ticks += 1
            result.writes += record.sent is not False
            result.differing += bool(what)
            if what and len(result.first) < most:
                result.first.append(Difference(record.number, record.wall_s, what))
            if what and 0 < stretch.source.version < VERSION:
                result.note("an earlier release recorded this, and its rules may have differed")
            advance()
    if not result.ticks:
        raise BeamhelmError(f"{recording.path}: damaged, and no tick is left")
    return result


def _rebuild(
    stretch: Stretch, controller: str | None, response: Path | None, model: Path | None
) -> tuple[LoopConfig, Parts, bool]:
    """The loop to replay with, and whether its keys are the recorded ones, but for `model`."""
    with TemporaryDirectory() as folder:
        recorded = recorded_config(stretch, Path(folder))
        config = reconfigured(recorded, controller, response, model)
        if model and _assembles(config.model_copy(update={"model": Path(folder, "nothing")})):
            raise BeamhelmError(
                "this controller uses no model; name one that does with --controller"
            )
        parts = assemble(config)
    keys, recorded_keys = (one.model_dump(exclude={"model"}) for one in (config, recorded))
    return config, parts, keys == recorded_keys


def _assembles(config: LoopConfig) -> bool:
    try:
        assemble(config)
    except (BeamhelmError, OSError):
        return False
    return True


def _rerun(stretch: Stretch, parts: Parts, config: LoopConfig) -> Iterator[tuple[Record, str]]:
    """Reruns a stretch from its checkpoint, even where a time window starts later."""
    playback = _Playback(load_channels(stretch.state["channels"]), parts.policy)
    loop = Loop(replace(parts, policy=playback), config, playback)
    loop.load(stretch.state["loop"])
    for record in stretch.records(from_checkpoint=True):
        playback.record, playback.recorded = record, record.proposal or Proposal()
        tick = loop.tick()
        if record.number > stretch.after:
            yield record, _compare(parts.wiring, playback, tick)


def _compare(wiring: Wiring, playback: _Playback, tick: Tick) -> str:
    record = playback.record
    if record.verdict and record.verdict != tick.verdict:
        return f"it was {record.verdict} ({record.reason}) and is {tick.verdict} ({tick.reason})"
    approved = tick.approved.setpoints if tick.approved else None
    then, now = playback.recorded, playback.proposal or tick.proposal or Proposal()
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
    if then.tobytes() == now.tobytes() or np.array_equal(then, now, equal_nan=True):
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
    rerun = now.estimate.quantities
    for key, before in then.estimate.quantities.items():
        if key in rerun and not _same(before, after := rerun[key]):
            if np.ndim(before.value) or np.ndim(after.value):
                return f"the estimate's {key} differs"
            return f"the estimate's {key} was {before.value:.4g}, and is {after.value:.4g}"
    return ""


def _same(before: Quantity, after: Quantity) -> bool:
    if isinstance(before.value, float) and np.all(before.value == after.value):
        return True
    if np.shape(before.value) != np.shape(after.value):
        return False
    width = 0.0 if before.low is None or before.high is None else before.high - before.low
    scale = np.nan_to_num(np.fmax(np.abs(before.value), width)).max(initial=0.0)
    return np.allclose(before.value, after.value, 0, SAME_ESTIMATE * scale, equal_nan=True)
