import json

import numpy as np
import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.store.bundle import load_bundle, save_bundle

WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3).T


@pytest.fixture
def saved(tmp_path):
    parts = {"net": {"w": WEIGHTS, "scale": np.array(2.0)}}
    return save_bundle(tmp_path / "model", "orbit", {"layers": (2, 3), "rate": 1e-7}, parts)


def test_a_bundle_reads_back_with_its_transposed_weights(saved):
    bundle = load_bundle(saved.path, "orbit")
    np.testing.assert_array_equal(bundle.parts["net"]["w"], WEIGHTS)
    assert bundle.parts["net"]["scale"].shape == ()
    assert (bundle.meta, bundle.digest) == ({"layers": [2, 3], "rate": 1e-7}, saved.digest)


def test_only_a_bundle_is_replaced_and_only_when_asked(saved):
    parts = {"other": {"w": WEIGHTS + 1}}
    with pytest.raises(BeamhelmError, match="already holds a model"):
        save_bundle(saved.path, "orbit", {}, parts)
    assert save_bundle(saved.path, "orbit", {}, parts, replace=True).digest != saved.digest
    assert {p.name for p in saved.path.parent.rglob("*")} == {
        "model",
        "manifest.json",
        "other.safetensors",
    }
    (saved.path / "notes.txt").write_text("mine")
    with pytest.raises(BeamhelmError, match="something other than a model"):
        save_bundle(saved.path, "orbit", {}, parts, replace=True)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"kind": "latent"}, "is for latent, not orbit"),
        ({"version": 2, "parts": None}, "format version 2"),
        ({"meta": {}}, "does not match its digest"),
        ({"parts": {"../elsewhere": "0"}}, "is damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(saved, edit, cause):
    manifest = saved.path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | edit))
    with pytest.raises(BeamhelmError, match=cause):
        load_bundle(saved.path, "orbit")


@pytest.mark.parametrize("name", ["manifest.json", "net.safetensors"])
def test_a_truncated_or_missing_file_is_named(saved, name):
    file = saved.path / name
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(BeamhelmError, match=f"{name} is damaged"):
        load_bundle(saved.path, "orbit")
    file.unlink()
    with pytest.raises(BeamhelmError, match=name):
        load_bundle(saved.path, "orbit")
