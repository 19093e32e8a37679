"""A training run between two epochs, and the safetensors file that keeps it."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer

from beamhelm.core.errors import BeamhelmError
from beamhelm.store.atomic import write_atomically

VERSION = "1"

Tensors = dict[str, Tensor]


@dataclass
class History:
    """The mean loss of each epoch."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


@dataclass
class TrainingRun:
    model: nn.Module
    optimiser: Optimizer
    recipe: str
    """The schedule and the data. Only a run with the same recipe may resume."""
    history: History = field(default_factory=History)
    best: Tensors = field(default_factory=dict)
    """The weights with the lowest validation loss so far."""

    @property
    def epoch(self) -> int:
        return len(self.history.training)

    def finish_epoch(self, training_loss: float, validation_loss: float | None) -> None:
        self.history.training.append(training_loss)
        if validation_loss is not None:
            if validation_loss < min([math.inf, *self.history.validation]):
                self.best = _copied(self.model.state_dict())
            self.history.validation.append(validation_loss)

    def save(self, path: Path) -> None:
        groups = {"model": self.model.state_dict(), "best": self.best}
        groups |= {str(index): one for index, one in self.optimiser.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": tensor
            for group, members in groups.items()
            for name, tensor in _copied(members).items()
        }
        history = json.dumps(asdict(self.history))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(
            path, save(tensors, {"version": VERSION, "recipe": self.recipe, "history": history})
        )

    def load(self, path: Path) -> None:
        remedy = "delete it to start afresh"
        try:
            with safe_open(path, "pt") as file:
                about = file.metadata() or {}
            if (about.get("version"), about.get("recipe")) != (VERSION, self.recipe):
                raise BeamhelmError(f"{path} is from training on other data or settings; {remedy}")
            groups: dict[str, Tensors] = {}
            for key, tensor in load_file(path).items():
                group, name = key.split("/", 1)
                groups.setdefault(group, {})[name] = tensor.clone()
            self.model.load_state_dict(groups.pop("model"))
            self.best = groups.pop("best", {})
            state = {int(index): one for index, one in groups.items()}
            self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
            self.history = History(**json.loads(about["history"]))
        except (SafetensorError, RuntimeError, KeyError, ValueError) as error:
            raise BeamhelmError(f"{path} is damaged, or of another network; {remedy}") from error


def _copied(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
