from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from beamhelm.core.errors import BeamhelmError
from beamhelm.studies.training import epochs as training
from beamhelm.studies.training.epochs import InMemory, Schedule, fit, seeded, to_arrays

X = np.random.default_rng(0).normal(size=(96, 3)).astype(np.float32)
Y = X.sum(axis=1, keepdims=True)
SCHEDULE = Schedule(epochs=6, learning_rate=0.03, cosine=True, weight_decay=0.01)


def network(width=16):
    with seeded(1):
        return nn.Sequential(nn.Linear(3, width), nn.Dropout(0.1), nn.Tanh(), nn.Linear(width, 1))


def train(checkpoint=None, schedule=SCHEDULE, stop_after=None, truth=Y):
    model = network()
    calls = iter(range(10**6))

    def loss(x, y):
        if next(calls) == stop_after:
            raise KeyboardInterrupt
        return nn.functional.mse_loss(model(x), y)

    batches, validation = InMemory([X[:80], Y[:80]], 16), InMemory([X[80:], truth[80:]], 16)
    history = fit(model, loss, batches, schedule, validation=validation, checkpoint=checkpoint)
    return model, history


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0.0)
    whole, history = train()
    assert history.validation[-1] < history.validation[0] / 5
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", stop_after=20)
    resumed, resumed_history = train(tmp_path / "run", stop_after=19)
    assert resumed_history == history
    np.testing.assert_equal(to_arrays(resumed), to_arrays(whole))


def test_the_best_epoch_is_kept():
    model, history = train(truth=-Y)
    with torch.no_grad():
        kept = nn.functional.mse_loss(model(torch.tensor(X[80:])), torch.tensor(-Y[80:])).item()
    assert kept == pytest.approx(min(history.validation), rel=1e-4)
    assert kept < history.validation[-1]


def test_a_checkpoint_of_other_training_is_refused(tmp_path):
    train(tmp_path / "run")
    with pytest.raises(BeamhelmError, match="other data or settings"):
        train(tmp_path / "run", replace(SCHEDULE, seed=2))
    (tmp_path / "run").write_bytes(b"not a checkpoint")
    with pytest.raises(BeamhelmError, match="damaged"):
        train(tmp_path / "run")
