"""An orbit loop's configuration to its wiring and controller."""

import hashlib
from importlib.metadata import entry_points

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import Parts, Policy
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.loops.orbit.least_squares import LeastSquares
from beamhelm.loops.orbit.svd import Svd
from beamhelm.solvers.inverse import rf_mask
from beamhelm.store.devices import read_devices
from beamhelm.store.response import read_response

LEARNED = ("paper-cnn", "neural", "auto")


def assemble(config: OrbitLoop) -> Parts:
    wiring = read_devices(config.devices)
    return orbit_parts(config, wiring, read_response(config.response, wiring))


def orbit_parts(config: OrbitLoop, wiring: Wiring, response: Floats) -> Parts:
    """From devices and a matrix in memory; the configuration's two files are not read."""
    model_hash = hashlib.sha256(response.tobytes()).hexdigest()[:12]
    policy: Policy
    if config.controller == "svd":
        policy = Svd(response, config.solver, rf_mask(wiring))
    elif config.controller == "least-squares":
        policy = LeastSquares(response, wiring, config.solver)
    elif config.controller in LEARNED:
        from beamhelm.loops.orbit.learned.assembly import learned_policy

        policy, digest = learned_policy(config, wiring, response)
        model_hash += f"+{digest}"
    else:
        plugins = entry_points(group="beamhelm.policies").names
        known = ", ".join(["svd", "least-squares", *LEARNED, *sorted(plugins)])
        raise BeamhelmError(f"controller: there is no {config.controller!r}; there are {known}")
    return Parts(wiring, policy, model_hash, response)
