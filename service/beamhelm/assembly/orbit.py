"""An orbit loop's configuration to its wiring and controller."""

import hashlib

from beamhelm.control.orbit.inverse import rf_mask
from beamhelm.control.orbit.least_squares import LeastSquares
from beamhelm.control.orbit.svd import Svd
from beamhelm.core.arrays import Floats
from beamhelm.core.config.orbit import OrbitLoop
from beamhelm.core.protocols import Parts, Policy
from beamhelm.core.wiring import Wiring
from beamhelm.store.devices import read_devices
from beamhelm.store.response import read_response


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
    else:
        from beamhelm.assembly.learned import learned_policy

        policy, digest = learned_policy(config, wiring, response)
        model_hash += f"+{digest}"
    return Parts(wiring, policy, model_hash, response)
