"""Chooses the matrix that a loop starts with: the configured one, or one that was loaded."""

import hashlib
from pathlib import Path

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import BeamhelmError, user_errors
from beamhelm.core.text import some
from beamhelm.loops.sources import Sources
from beamhelm.store.saved_state import Loaded, SavedState, moved_devices

COPIES = "loaded"
"""The folder, in a loop's own, that holds a copy of a loaded matrix."""


def matrix_sha256(config: LoopConfig) -> str:
    """The hash of the configured matrix's file; empty if there is none."""
    path = getattr(config, "response", None)
    if not (isinstance(path, Path) and path.is_file()):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def resume_sources(
    name: str, config: LoopConfig, folder: Path, saved: SavedState
) -> tuple[Sources, Loaded, str]:
    """The assembled loop, what is still loaded, and what operators must be told."""
    kept, sha256 = saved.loaded, matrix_sha256(config)
    edited = kept.configured_sha256 not in (None, sha256)
    kept = kept.model_copy(update={"configured_sha256": sha256})
    news = "the configured matrix was edited, and now applies" if edited else ""
    # A preset's matrix belongs with its golden orbit, so editing the configured one does not
    # replace it.
    if kept.matrix and (kept.preset or not edited):
        try:
            sources = _with_copy(name, config, folder / COPIES / kept.file, saved)
        except BeamhelmError as error:
            news = f"the configured matrix applies, and not {kept.matrix.value}: {error}"
        else:
            stays = "the configured matrix was edited, but the preset's stays until it is reverted"
            return sources, kept, stays if edited else ""
    if news:
        paired = [key for key, change in saved.changes.items() if isinstance(change.value, dict)]
        news += f"; set with another matrix, and still in force: {some(paired)}" if paired else ""
        kept = Loaded(configured_sha256=sha256, warning=news if paired else "")
    return Sources(name, config), kept, news


def _with_copy(name: str, config: LoopConfig, copy: Path, saved: SavedState) -> Sources:
    with user_errors():
        sources = Sources(name, config.model_copy(update={"response": copy}))
    if moved := moved_devices(saved.pvs, sources.parts.wiring):
        raise BeamhelmError(f"PVs have changed for {some(moved)}")
    return sources
