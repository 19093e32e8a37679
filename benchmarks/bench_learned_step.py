"""One orbit through each shipped network, as the service runs it and in eager torch."""

import numpy as np
import torch

from beamhelm.loops.orbit.learned.feed_down import FeedDown
from beamhelm.loops.orbit.learned.folded import FoldedController
from beamhelm.loops.orbit.learned.model import load_model
from beamhelm.studies.orbit.paper_networks import Controller
from benchmarks.harness import compare


class EagerFeedDown(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        for name, matrix in weights.items():
            layer = torch.nn.Linear(*matrix.shape, bias=False)
            layer.weight.data = torch.tensor(matrix.T).contiguous()
            self.add_module(name, layer)

    def forward(self, orbit):
        patterns = self.gather(self.kicks(self.rough(self.modes(orbit))))
        return self.basis(self.readout(self.kicks(self.locate(torch.cat([orbit, patterns], 1)))))

    @staticmethod
    def kicks(beam):
        return torch.view_as_real(torch.view_as_complex(beam.view(-1, 2)).square()).view(1, -1)


def run(quick):
    # The faster setting for a batch of one.
    torch.set_num_threads(1)
    model = load_model()
    orbits = list(model.machines.astype(float)) * (1 if quick else 30)
    paper, neural = model.weights("paper-cnn"), model.weights("neural")
    cnn = Controller.convolutional(*model.response.shape)
    cnn.load_state_dict({name: torch.tensor(array) for name, array in paper.items()})
    for name, ours, eager in (
        ("paper-cnn", FoldedController(paper, len(model.response)), cnn.eval()),
        ("neural", FeedDown.from_arrays(neural), EagerFeedDown(neural).eval()),
    ):

        def theirs(orbit, eager=eager):
            return eager(torch.from_numpy(orbit[None]).float())[0].numpy()

        with torch.inference_mode():
            comparison = compare(
                f"One learned step, batch of one: `{name}`",
                "the same network in eager torch",
                *(ours, theirs, orbits),
                lambda one, other: np.abs(one - other).max() < 1e-3 * np.abs(other).max(),
                target=5,
            )
        yield comparison
