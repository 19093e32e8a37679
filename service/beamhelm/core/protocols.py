"""The protocols that join the engine to machines, controllers and recorders, and a loop's parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

from beamhelm.core.arrays import Floats
from beamhelm.core.bulletin import Bulletin
from beamhelm.core.checkpointed import State as State
from beamhelm.core.commands import Reply
from beamhelm.core.proposal import Picture, Proposal, QuantitySpec
from beamhelm.core.setting import Setting
from beamhelm.core.snapshot import ChannelInfo, Readings, Snapshot
from beamhelm.core.status import PlaneModes
from beamhelm.core.tick import Approved, Tick
from beamhelm.core.wiring import Wiring


@dataclass(frozen=True)
class Deferred:
    """A handler's answer if it has slow arithmetic to do. The loop goes on ticking meanwhile."""

    work: Callable[[], Any]
    """Runs in a thread. It changes nothing, and spends its time inside NumPy."""
    finish: Callable[[Any], Reply]
    """Takes the result, between two ticks."""


Handler = Callable[[Any, Any, str], Reply | str | Deferred]
"""Takes the `Loop`, the command and its origin. It raises `RefusedError`, or gives the reply."""

Response_co = TypeVar("Response_co", covariant=True)


class Plant(Protocol[Response_co]):
    """Physics or a trained model of it, without noise."""

    def respond(self, settings: Floats) -> Response_co:
        """A ring takes kicks (rad) and gives its orbit (m), or None if the beam is lost."""


class Machine(Protocol):
    """The PVs of one `Wiring`: over EPICS, in memory, or from a recording."""

    def read(self) -> Snapshot: ...

    def write(self, approved: Approved) -> None:
        """Send the puts without waiting; later snapshots say how they ended.

        Raises `RefusedError`, having sent nothing, if the last read is too old to act on.
        """

    def describe(self) -> Mapping[str, ChannelInfo]:
        """The connected channels, by name without an element index.

        The same object is returned until something in it changes.
        """


class Stateful(Protocol):
    """Has state that can be saved as JSON and loaded again."""

    def save(self) -> State: ...

    def load(self, state: State) -> None: ...


class Policy(Stateful, Protocol):
    """Turns readings into a proposal. The same state and readings give the same proposal."""

    def propose(self, readings: Readings) -> Proposal: ...


@runtime_checkable
class Forecaster(Protocol):
    """A policy that can say where its steps will end. Any other is rehearsed on the matrix."""

    def whole_move(self, readings: Readings) -> Proposal:
        """The setpoints that it would come to rest at, and the sensors that it would leave out.

        It changes no state. The readings may hold a target, masks or settings that are on trial.
        """


class KeptFiles(Protocol):
    """What a loop keeps in its state folder whichever model it runs, such as calibrations."""

    def read(self, folder: Path) -> None:
        """Raises `BeamhelmError` for what it cannot use, having taken the rest."""

    def write(self, folder: Path) -> None:
        """Writes only what has changed. May raise `OSError`."""


class Journal(Protocol):
    """Keeps records through `kill -9`. Both calls raise `JournalError` if they cannot."""

    def commit(self, tick: Tick) -> None:
        """Record a tick whose approved step is about to be written."""

    def finish(self, tick: Tick) -> None:
        """Record how a tick ended."""


class Sink(Protocol):
    """Takes each finished tick and never blocks."""

    def publish(self, tick: Tick) -> None: ...


@dataclass(frozen=True)
class Parts:
    """What a loop's configuration assembles to, before any PV is touched."""

    wiring: Wiring
    policy: Policy
    model_hash: str = ""
    """Identifies the matrix and bundle in use."""
    response: Floats | None = None
    """Sensors by actuators, in SI. With one, the guard checks how the machine answers each step."""
    quantities: Mapping[str, QuantitySpec] = field(default_factory=dict)
    places: Sequence[str] = ()
    instruments: Mapping[str, str] = field(default_factory=dict)
    """The place of each diagnostic, by its name."""
    pictures: Callable[[str], Sequence[Picture]] | None = None
    """A place's 15 projections; for "", each camera's measured and predicted (z,E) in turn."""
    rest: Callable[[], Floats | None] | None = None
    """The setpoints to ramp to when an operator opens the loop: a dither's centre."""
    settings: Mapping[str, Setting] = field(default_factory=dict)
    """What `set` can change; a policy finds the values in `Readings.settings`. The engine itself
    applies `target.SENSOR` and `plane.PLANE`."""
    handlers: Mapping[str, Handler] = field(default_factory=dict)
    """The handlers of the kind's own commands, by action."""
    spectrum: Callable[[], dict[str, PlaneModes]] = dict
    """The modes of the latest proposal, by plane."""
    locate: Callable[[Floats], Sequence[str]] | None = None
    """Says what may have caused a change of the sensors, which is NaN where it is not known."""
    learned: Stateful | None = None
    """What the policy has learned of the machine. It outlives a restart with the same model."""
    kept: KeptFiles | None = None
    rejections: Stateful | None = None
    """What the policy knows of faulty sensors. A policy that replaces it is given that."""
    cautions: Sequence[str] = ()
    """Doubts about the configuration, such as a matrix in an unlikely unit. `check` lists them,
    and a single step, which has no soft start, then needs confirming."""
    bulletin: Callable[[Tick], Bulletin | None] | None = None
    """Given every tick while other loops read from this one, it says what is new."""
    predict: Callable[[Floats, Floats], Floats] | None = None
    """Where the matrix changes with the beam: the sensors' change, given `Readings.upstream` and a
    move. The guard then uses this, and `response` only for its scales."""
