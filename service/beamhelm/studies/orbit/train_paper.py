"""The paper's training: system model, controller, fine-tuning, and the MLP for comparison."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.studies.orbit.ensembles import Ensembles
from beamhelm.studies.orbit.paper_networks import ClosedLoop, Controller, MinMax, SystemModel
from beamhelm.studies.training.epochs import InMemory, Schedule, fit, seeded, to_arrays

BATCH = 16
LEARNING_RATE = 1e-3
_VALIDATION_BATCH = 256

Scores = dict[str, dict[str, float]]


@dataclass(frozen=True)
class PaperTraining:
    training: Ensembles
    validation: Ensembles
    test: Ensembles
    response: Floats
    epochs: int
    seed: int
    checkpoints: Path
    fingerprint: str

    def run(self) -> tuple[dict[str, Arrays], Scores]:
        """Each network's weights, and its errors on the test machines."""
        bpms, correctors = self.response.shape
        with seeded(self.seed):
            system = SystemModel(self.response)
            cnn = Controller.convolutional(bpms, correctors)
            mlp = Controller.perceptron(bpms, correctors)
        for network in (system, cnn, mlp):
            network.bpms.cover(self.training.orbits)
            network.kicks.cover(self.training.kicks)
        self._fit_system(system)
        weights: dict[str, Arrays] = {"system": to_arrays(system)}
        scores = self._score_system(system)
        stages: list[tuple[str, Controller, Callable[[str, Controller], None]]] = [
            ("paper-cnn-untuned", cnn, self._imitate),
            ("paper-cnn", cnn, lambda name, start: self._tune(name, ClosedLoop(start, system))),
            ("mlp", mlp, self._imitate),
        ]
        for name, controller, stage in stages:
            stage(name, controller)
            weights[name], scores[name] = to_arrays(controller), self._score(controller)
        return weights, scores

    def _fit_system(self, system: SystemModel) -> None:
        orbits, kicks, last = self.training.orbits, self.training.kicks, self.training.last
        linear = orbits[:, 0] + kicks[:, last] @ self.response.T
        system.residual_m.fill_(float(np.std(orbits[:, last] - linear)))
        # An epoch shows each machine once: at one of SVD's steps or, as often, disturbed.
        disturbed = np.arange(last + 1, orbits.shape[1])
        states = torch.tensor(
            [*range(last + 1), *np.resize(disturbed, last * bool(len(disturbed)))]
        )

        def loss(orbits: Tensor, kicks: Tensor) -> Tensor:
            chosen = torch.arange(len(orbits)), states[torch.randint(len(states), (len(orbits),))]
            return _mse(system(orbits[:, 0], kicks[chosen]), orbits[chosen], system.residual_m)

        self._fit("system", system, loss, lambda part: (part.orbits, part.kicks))

    def _imitate(self, name: str, controller: Controller) -> None:
        def loss(uncorrected: Tensor, kicks: Tensor) -> Tensor:
            return _mse(controller(uncorrected), kicks, controller.kicks.span)

        self._fit(
            name, controller, loss, lambda part: (part.orbits[:, 0], part.kicks[:, part.last])
        )

    def _tune(self, name: str, loop: ClosedLoop) -> None:
        def loss(uncorrected: Tensor) -> Tensor:
            return _mse(loop(uncorrected), torch.zeros_like(uncorrected), loop.system.bpms.span)

        self._fit(name, loop, loss, lambda part: (part.orbits[:, 0],))

    def _fit(
        self,
        name: str,
        network: nn.Module,
        loss: Callable[..., Tensor],
        columns: Callable[[Ensembles], tuple[Floats, ...]],
    ) -> None:
        fit(
            network,
            loss,
            InMemory(columns(self.training), BATCH),
            Schedule(self.epochs, LEARNING_RATE, seed=self.seed),
            validation=InMemory(columns(self.validation), _VALIDATION_BATCH),
            checkpoint=self.checkpoints / f"{name}.safetensors",
            fingerprint=self.fingerprint,
            description=f"Training {name}",
        )

    def _score_system(self, system: SystemModel) -> Scores:
        """On the paper's 11 steps, beside what the nominal matrix predicts alone."""
        orbits, kicks = (
            torch.tensor(array[:, 1 : self.test.last + 1])
            for array in (self.test.orbits, self.test.kicks)
        )
        uncorrected = torch.tensor(self.test.orbits[:, 0])
        with torch.no_grad():
            predicted = torch.stack([system(uncorrected, step) for step in kicks.unbind(1)], 1)
        linear = uncorrected[:, None] + kicks @ system.response.T
        return {
            "system": _errors(predicted, orbits, system.bpms),
            "matrix alone": _errors(linear, orbits, system.bpms),
        }

    def _score(self, controller: Controller) -> dict[str, float]:
        with torch.no_grad():
            kicks = controller(torch.tensor(self.test.orbits[:, 0]))
        return _errors(kicks, torch.tensor(self.test.kicks[:, self.test.last]), controller.kicks)


def _mse(predicted: Tensor, true: Tensor, unit: Tensor) -> Tensor:
    return ((predicted - true) / unit).square().mean()


def _errors(predicted: Tensor, true: Tensor, scaling: MinMax) -> dict[str, float]:
    """MSE of min-max scaled values; the mean absolute error over the observed range; rms in SI."""
    return {
        "mse": _mse(predicted, true, scaling.span).item(),
        "nmae": ((predicted - true).abs().mean() / (true.max() - true.min())).item(),
        "rms": (predicted - true).square().mean().sqrt().item(),
    }
