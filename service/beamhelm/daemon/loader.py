"""Swaps a running loop's controller, matrix or model, with the slow work outside the tick."""

import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import cloudpickle

from beamhelm.core.commands import Load, Move, Reply, Revert
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import BeamhelmError, RefusedError
from beamhelm.core.protocols import Forecaster, Parts, Policy
from beamhelm.core.snapshot import Readings
from beamhelm.core.status import Change, Event
from beamhelm.core.text import one_line, some
from beamhelm.core.tick import Tick
from beamhelm.daemon.candidate import Candidate
from beamhelm.daemon.jobs import Steps, in_process, in_thread
from beamhelm.daemon.resume import COPIES, matrix_sha256
from beamhelm.engine.changes import LISTED, reverted_keys, with_effect
from beamhelm.engine.loop import Loop
from beamhelm.engine.moves import confirm
from beamhelm.engine.well_formed import PolicyError, well_formed
from beamhelm.loops.sources import Sources, reconfigured
from beamhelm.store.response import keep_response
from beamhelm.store.saved_state import Loaded

Values = Callable[[], Mapping[str, object]]
"""Gives the overrides to set along with a swap. It is called late, since operators may have changed
others meanwhile."""


class Loader:
    def __init__(self, loop: Loop, folder: Path, sources: Sources, loaded: Loaded) -> None:
        self._loop, self._copies = loop, folder / COPIES
        self.sources = sources
        self.loaded = loaded
        """What outlives a restart. It is replaced whole."""
        self.candidate: Candidate | None = None
        self._swapped = {"response": loaded.matrix} if loaded.matrix else {}
        """The configuration's keys that have another value now."""
        self._unused = [path for path in self._copies.glob("*") if path.name != loaded.file]

    def changes(self) -> list[Change]:
        return [*self._swapped.values(), *filter(None, [self.loaded.preset])]

    def clear_warning(self) -> None:
        self.loaded = self.loaded.model_copy(update={"warning": ""})

    def remove_unused_copies(self) -> None:
        """Deletes old copies of loaded matrices. Call it once the saved state no longer names
        them."""
        while self._unused:
            with suppress(OSError):
                self._unused.pop().unlink()

    def compare_candidate(self, tick: Tick) -> None:
        try:
            if self.candidate:
                self.candidate.compare(tick)
        except Exception as error:  # A candidate's bug must not stop the active controller.
            self.candidate = None
            self._loop.note("warning", f"the candidate failed and was dropped: {error!r}")

    def load(self, command: Load, origin: str) -> Steps[Reply]:
        named = command.controller, command.response, command.model
        label = ", ".join(str(one) for one in named if one) or "the same files, read again"
        if command.candidate:
            confirm(command, "a candidate is only compared, and moves nothing")
        if command.candidate and not any(named):
            self.candidate = None
            return Reply(message="the comparison has ended")
        config = reconfigured(self.sources.config, *named)
        if command.candidate:
            parts = (yield from self._assemble(config, None))[0].parts
            yield from self._factorise(parts, {})
            if parts.kept:
                # The active loop has already warned of a file that cannot be used.
                with suppress(BeamhelmError):
                    parts.kept.read(self._copies.parent)
            self.candidate = Candidate(label, parts.policy)
            return Reply(message=f"comparing with {label} ({parts.model_hash})")
        effect = yield from self.swap(config, dict, command, origin)
        message = f"using {label} ({self.sources.parts.model_hash})"
        if fleeting := [key for key in self._swapped if key != "response"]:
            message += f"; a restart brings back the configured {' and '.join(fleeting)}"
        return Reply(message=with_effect(message, effect))

    def undoes(self, command: Revert) -> bool:
        """Whether the command concerns anything that was loaded."""
        return bool(self._reverted(command))

    def _reverted(self, command: Revert) -> list[str]:
        named = {key.casefold() for key in command.keys}
        if "preset" in named and self.loaded.preset:
            named.add("response")
        return [change.what for change in self.changes() if change.what in named or not named]

    def revert(self, command: Revert, origin: str) -> Steps[Reply]:
        """What was loaded is undone along with the other changes."""
        loop, loaded, preset = self._loop, self._reverted(command), self.loaded.preset
        others = tuple(key for key in command.keys if key.casefold() not in loaded)

        def values() -> dict[str, object]:
            keys = []
            if others or not command.keys:
                keys = reverted_keys(loop, command.model_copy(update={"keys": others}))
            if preset and "preset" in loaded:
                keys += [one.what for one in loop.overrides.differences() if one.why == preset.why]
            return dict.fromkeys(keys)

        undone = f"undone: {some([*loaded, *values()], LISTED)}"
        configured = {key: getattr(loop.config, key) for key in loaded if key in self._swapped}
        config = self.sources.config.model_copy(update=configured)
        effect = yield from self.swap(config, values, command, origin)
        if "preset" in loaded:
            self.loaded = self.loaded.model_copy(update={"preset": None})
        return Reply(message=with_effect(undone, effect))

    def swap(self, config: LoopConfig, values: Values, command: Move, origin: str) -> Steps[str]:
        """Swaps in the new parts if the loop accepts the change. Returns what that leads to, if
        known."""
        loop, before = self._loop, self.sources
        matrix, configured = (getattr(one, "response", None) for one in (config, loop.config))
        copy = None
        if matrix and matrix != configured:
            kept = self._copies / self.loaded.file
            copy = kept if matrix == kept else self._copies / f"{uuid.uuid4().hex}.csv"
        try:
            sources, sha256 = yield from self._assemble(config, None if copy == matrix else copy)
            yield from self._factorise(sources.parts, values())
            if self.sources is not before:
                raise RefusedError("something else was loaded in the meantime")
            old, new = before.parts, sources.parts
            if old.learned and new.learned and old.model_hash == new.model_hash:
                new.learned.load(old.learned.save())
            effect = loop.change(values(), command, origin, new)
            self._adopt(sources, copy, sha256, self.change(command, origin))
        finally:
            if copy and copy.name != self.loaded.file:
                copy.unlink(missing_ok=True)
        return effect

    def change(self, command: Move, origin: str) -> Change:
        """A `Change` that has only its author and time filled in."""
        author = {"origin": origin, "why": command.why, "by": command.by}
        return Change(what="", value="", configured="none", wall_s=time.time(), **author)

    def _assemble(self, config: LoopConfig, copy: Path | None) -> Steps[tuple[Sources, str]]:
        name, old = self.sources.name, self.sources.parts
        work = partial(_read_files, name, config, self._loop.config, copy)
        sources, sha256 = yield from in_process(work)
        if sources is None:
            # A plug-in's controller may not be picklable. Its files have now proved readable.
            sources = yield from in_thread(partial(Sources, name, config))
        new = sources.parts
        if (old.wiring, old.quantities, old.places) != (new.wiring, new.quantities, new.places):
            raise RefusedError(
                "the devices or published quantities would change, which needs a restart"
            )
        return sources, sha256

    def _factorise(self, parts: Parts, values: Mapping[str, object]) -> Steps[None]:
        """Has a new controller propose one step, which is discarded, so that its matrix is
        factorised."""
        loop = self._loop
        if parts.response is not None and loop.last:
            trial = loop.overrides.trial(values, Event(wall_s=0, level="info", message=""))
            readings = loop.guard.readings(loop.last.snapshot, trial)
            yield from in_thread(partial(_rehearse, parts.policy, readings))

    def _adopt(self, sources: Sources, copy: Path | None, sha256: str, change: Change) -> None:
        configured, previous = dict(self._loop.config), dict(self.sources.config)
        swapped = {}
        for key, value in sources.config:
            if value != configured[key]:
                shown = {"what": key, "value": str(value), "configured": str(configured[key])}
                same = value == previous[key]
                swapped[key] = self._swapped[key] if same else change.model_copy(update=shown)
        same_matrix = swapped.get("response") is self._swapped.get("response")
        file = copy.name if copy else ""
        if self.loaded.file not in ("", file):
            self._unused.append(self._copies / self.loaded.file)
        self.sources, self._swapped = sources, swapped
        self.loaded = Loaded(
            matrix=swapped.get("response"),
            file=file,
            preset=self.loaded.preset if same_matrix else None,
            configured_sha256=sha256,
        )


def _read_files(
    name: str, config: LoopConfig, configured: LoopConfig, copy: Path | None
) -> tuple[Sources | None, str]:
    """Runs in a process of its own. Gives the `Sources` if they can be sent from there, and the
    configured file's hash."""
    if (model := getattr(config, "model", None)) and not model.is_dir():
        raise RefusedError(f"{one_line(str(model)):.1000}: not a model bundle: no such folder")
    sources = Sources(name, config)
    if copy and sources.parts.response is not None:
        keep_response(copy, sources.parts.wiring, sources.parts.response)
    sha256 = matrix_sha256(configured)
    try:
        cloudpickle.dumps(sources)
    except Exception:  # Any error may mean this: a process's lock raises RuntimeError.
        return None, sha256
    return sources, sha256


def _rehearse(policy: Policy, readings: Readings) -> None:
    state = policy.save()
    # The preview reports whatever is wrong with the controller.
    with suppress(PolicyError, RefusedError):
        if isinstance(policy, Forecaster):
            well_formed(policy.whole_move, readings)
        well_formed(policy.propose, readings)
    policy.load(state)
