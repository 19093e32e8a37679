"""The one training loop. It is seeded, and resumes to the result it would have reached."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.progress import Advance, progress
from beamhelm.studies.training.checkpoint import History, TrainingRun

CHECKPOINT_EVERY_S = 10.0
WARM_UP = 0.03

Batch = Sequence[NDArray[Any] | Tensor]
Loss = Callable[..., Tensor]


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    """AdamW's; with none it is plain Adam."""
    cosine: bool = False
    """Warm up briefly, then lower the rate to zero along a cosine."""
    seed: int = 0

    def rate(self, fraction_done: float) -> float:
        if not self.cosine:
            return self.learning_rate
        warm = min(1.0, fraction_done / WARM_UP)
        return self.learning_rate * warm * (1 + math.cos(math.pi * fraction_done)) / 2


class Batches(Protocol):
    def __len__(self) -> int:
        """Batches in an epoch."""

    def epoch(self, rng: np.random.Generator) -> Iterable[Batch]:
        """All its randomness must come from `rng`."""


@dataclass(frozen=True)
class InMemory:
    """Shuffled batches of arrays whose first axis is the sample."""

    arrays: Sequence[NDArray[Any]]
    batch_size: int

    def __len__(self) -> int:
        return math.ceil(len(self.arrays[0]) / self.batch_size)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        order = rng.permutation(len(self.arrays[0]))
        for start in range(0, len(order), self.batch_size):
            yield [array[order[start : start + self.batch_size]] for array in self.arrays]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and leave its generators as they were."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def fit(
    model: nn.Module,
    loss: Loss,
    training: Batches,
    schedule: Schedule,
    *,
    validation: Batches | None = None,
    checkpoint: Path | None = None,
    fingerprint: str = "",
    description: str = "Training",
) -> History:
    """Minimise `loss(*batch)`, on a GPU if there is one. The model ends on the CPU, in eval mode.

    With `validation` it ends with the weights of its best epoch.
    `fingerprint` identifies the data, so that a checkpoint of other training is refused.
    """
    if not len(training):
        raise BeamhelmError("there are too few samples to train on")
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    learnt = [parameter for parameter in model.parameters() if parameter.requires_grad]
    fused = not any(parameter.is_complex() for parameter in learnt)
    optimiser = torch.optim.AdamW(learnt, weight_decay=schedule.weight_decay, fused=fused)
    run = TrainingRun(model, optimiser, f"{schedule} {len(training)} {fingerprint}")
    if checkpoint and checkpoint.exists():
        run.load(checkpoint)
    saved_s = monotonic()
    with (
        progress(
            description, schedule.epochs * len(training), run.epoch * len(training)
        ) as advance,
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        while run.epoch < schedule.epochs:
            trained = _train_epoch(run, loss, training, schedule, advance)
            validated = _validate(model, loss, validation, schedule.seed) if validation else None
            run.finish_epoch(trained, validated)
            note = f"epoch {run.epoch}, loss {trained:.3g}"
            advance(0, note if validated is None else f"{note}, validation {validated:.3g}")
            if checkpoint and (
                run.epoch == schedule.epochs or monotonic() - saved_s > CHECKPOINT_EVERY_S
            ):
                run.save(checkpoint)
                saved_s = monotonic()
    if run.best:
        model.load_state_dict(run.best)
    model.cpu().eval()
    return run.history


def _train_epoch(
    run: TrainingRun, loss: Loss, batches: Batches, schedule: Schedule, advance: Advance
) -> float:
    # Each epoch has its own seed, so a checkpoint needs no generator's state.
    rng = np.random.default_rng([schedule.seed, run.epoch + 1])
    (group,) = run.optimiser.param_groups
    device, count = group["params"][0].device, len(batches)
    losses = []
    run.model.train()
    with seeded(int(rng.integers(2**63))):
        for index, batch in enumerate(batches.epoch(rng)):
            group["lr"] = schedule.rate((run.epoch + (index + 0.5) / count) / schedule.epochs)
            run.optimiser.zero_grad()
            value = loss(*(torch.as_tensor(part, device=device) for part in batch))
            torch.autograd.backward(value)
            run.optimiser.step()
            losses.append(value.item())
            if not math.isfinite(losses[-1]):
                raise BeamhelmError(
                    f"training diverged in epoch {run.epoch + 1}: the loss is {losses[-1]}"
                )
            advance()
    return float(np.mean(losses))


def _validate(model: nn.Module, loss: Loss, batches: Batches, seed: int) -> float:
    """The mean loss, with the same noise on every call so that epochs compare."""
    device = next(model.parameters()).device
    losses, sizes = [], []
    model.eval()
    with seeded(seed), torch.no_grad():
        for batch in batches.epoch(np.random.default_rng([seed, 0])):
            losses.append(loss(*(torch.as_tensor(part, device=device) for part in batch)).item())
            sizes.append(len(batch[0]))
    return float(np.average(losses, weights=sizes))


def to_arrays(model: nn.Module) -> dict[str, NDArray[Any]]:
    """A network's weights, as a part of a bundle."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}
