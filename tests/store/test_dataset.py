import numpy as np
import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.store.dataset import Dataset, pack

IMAGES = np.random.default_rng(0).random((10, 80, 80), np.float32)
SETTINGS = {"seed": 1, "shape": (80, 80)}


def rows(start, stop):
    return {"index": np.arange(start, stop), "image": IMAGES[start:stop]}


@pytest.fixture
def dataset(tmp_path):
    dataset = Dataset.create(tmp_path / "set", "latent", SETTINGS, {"edges": np.arange(3.0)})
    dataset.append(pack(rows(0, 4)))
    dataset.append(pack(rows(4, 4)), indices=5)
    dataset.append(pack(rows(4, 10)))
    return dataset


def test_rows_come_back_in_any_order_across_shards(dataset):
    again = Dataset.open(dataset.path, "latent")
    assert (len(again), again.next_index) == (10, 15)
    np.testing.assert_array_equal(again.constants["edges"], [0, 1, 2])
    np.testing.assert_array_equal(again.read(start=3, stop=6)["image"], IMAGES[3:6])
    wanted = [9, 0, 4, 9, 2, 7]
    np.testing.assert_array_equal(again.take(wanted, ["image"])["image"], IMAGES[wanted])
    assert again.take([])["image"].shape == (0, 80, 80)


def test_a_reader_is_undisturbed_by_a_growing_set(dataset):
    reader = Dataset.open(dataset.path, "latent")
    dataset.append(pack(rows(0, 2)))
    assert len(reader.read()["index"]) == 10
    assert reader.fingerprint != dataset.fingerprint


def test_only_the_same_settings_resume(dataset):
    assert len(Dataset.create(dataset.path, "latent", SETTINGS)) == 10
    with pytest.raises(BeamhelmError, match="seed = 1, not 2"):
        Dataset.create(dataset.path, "latent", SETTINGS | {"seed": 2})
    with pytest.raises(BeamhelmError, match="not a data set"):
        Dataset.create(dataset.path.parent, "latent", SETTINGS)


def test_damage_is_named(dataset):
    first = min(dataset.path.glob("0*.h5"))
    data = bytearray(first.read_bytes())
    data[len(data) // 2] ^= 1
    first.write_bytes(data)
    with pytest.raises(BeamhelmError, match=f"{first.name} is damaged"):
        dataset.read()
    first.unlink()
    with pytest.raises(BeamhelmError, match="no shard begins at sample 0"):
        Dataset.open(dataset.path, "latent")
