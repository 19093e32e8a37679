"""Trained models: a folder of safetensors files and a manifest. Loading runs no code from it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save

from beamhelm.core.arrays import Arrays
from beamhelm.core.errors import BeamhelmError
from beamhelm.store.atomic import is_vacant, staged_folder
from beamhelm.store.manifest import Manifest

MAX_PART_BYTES = 2**31


class _BundleManifest(Manifest):
    noun = "model bundle"
    filename = "manifest.json"
    newest = 1
    digest: str
    parts: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]
    """Each part's SHA-256."""
    meta: dict[str, Any]

    def true_digest(self) -> str:
        content = json.dumps([self.kind, self.parts, self.meta], sort_keys=True)
        return _sha256(content.encode())[:16]


@dataclass(frozen=True)
class Bundle:
    kind: str
    meta: Mapping[str, Any]
    """Whatever its networks need to be rebuilt, and how they were trained."""
    parts: Mapping[str, Arrays]
    digest: str
    """Covers the weights and `meta`."""
    path: Path


def shipped(kind: str) -> Path:
    return Path(__file__).parents[1] / "models" / kind


def check_free(path: Path, *, replace: bool = False) -> None:
    """Refuse a place where saving a bundle would destroy something unasked."""
    if is_vacant(path):
        return
    if not (path / _BundleManifest.filename).is_file() or any(
        entry.name != _BundleManifest.filename and entry.suffix != ".safetensors"
        for entry in path.iterdir()
    ):
        raise BeamhelmError(f"{path} holds something other than a model bundle; name a new folder")
    if not replace:
        raise BeamhelmError(f"{path} already holds a model; name a new folder or give --overwrite")


def save_bundle(
    path: Path,
    kind: str,
    meta: Mapping[str, Any],
    parts: Mapping[str, Arrays],
    *,
    replace: bool = False,
) -> Bundle:
    check_free(path, replace=replace)
    # safetensors stores an array's memory as it lies, whatever its strides.
    files = {
        name: save({key: np.asarray(array, order="C") for key, array in arrays.items()})
        for name, arrays in parts.items()
    }
    hashes = {name: _sha256(data) for name, data in files.items()}
    manifest = _BundleManifest.new(kind=kind, digest="", parts=hashes, meta=meta)
    manifest.digest = manifest.true_digest()
    with staged_folder(path) as folder:
        manifest.write(folder)
        for name, data in files.items():
            (folder / f"{name}.safetensors").write_bytes(data)
    return Bundle(kind, manifest.meta, parts, manifest.digest, path)


def load_bundle(path: Path | None, kind: str) -> Bundle:
    """The bundle at `path`, or with None the shipped one."""
    path = path or shipped(kind)
    manifest = _BundleManifest.read(path, kind)
    if manifest.digest != manifest.true_digest():
        raise BeamhelmError(f"{path / manifest.filename} is damaged: it does not match its digest")
    parts = {
        name: _read_part(path / f"{name}.safetensors", sha256)
        for name, sha256 in manifest.parts.items()
    }
    return Bundle(kind, manifest.meta, parts, manifest.digest, path)


def _read_part(path: Path, sha256: str) -> Arrays:
    if not path.is_file():
        raise BeamhelmError(f"{path} is missing from its bundle")
    if path.stat().st_size > MAX_PART_BYTES:
        raise BeamhelmError(f"{path}: a bundle's file may hold at most {MAX_PART_BYTES} bytes")
    data = path.read_bytes()
    if _sha256(data) != sha256:
        raise BeamhelmError(f"{path} is damaged: it does not match the manifest's hash")
    try:
        return load(data)
    except (SafetensorError, KeyError) as error:
        raise BeamhelmError(f"{path} is damaged: {error}") from error


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
