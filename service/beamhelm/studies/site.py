"""A ring's starting files: a configuration, a device table and a matrix, on simulated PVs."""

import json
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.loops.orbit.config import RingConfig
from beamhelm.physics.ring.lattice import Ring, load_ring
from beamhelm.store.devices import write_devices
from beamhelm.store.response import write_response

PREFIX = "SIM:SR:"
LIMIT_RAD = 1e-3
MAX_STEP_RAD = 50e-6

_CONFIG = """\
# As written, this runs against `beamhelm sim`. For a real ring, put its own PVs and limits
# in devices.csv and in the conditions below, then run `beamhelm check`.

[service]
prefix = "BH:"
state_dir = "state"
http_port = {http_port}

[loops.orbit]
kind = "orbit"
period_s = 0.1
controller = "{controller}"
devices = "devices.csv"
response = "response.csv"
permits = [{{ pv = "{prefix}CURRENT", min = 5.0 }}]  # a failure trips the loop
holds = [{{ pv = "{prefix}INJECTING", equals = 0 }}]  # a failure only pauses it

[loops.orbit.guard]
read_timeout_s = 1.0  # for the simulator, which is slow; remove it for real IOCs
"""


def ring_wiring(ring: Ring) -> Wiring:
    """All horizontal devices in ring order, then all vertical ones."""
    sensors = tuple(
        Sensor(name, _pv(name), "mm", 1e-3, name[-1].lower(), element=element)
        for name, element in _with_elements(ring.bpm_names, ring.bpm_elements)
    )
    actuators = tuple(
        Actuator(
            *(name, f"{_pv(name)}:SP", "mrad", 1e-3, name[-1].lower()),
            element=element,
            low=-LIMIT_RAD,
            high=LIMIT_RAD,
            max_step=MAX_STEP_RAD,
            readback_pv=f"{_pv(name)}:RB",
        )
        for name, element in _with_elements(ring.corrector_names, ring.corrector_elements)
    )
    return Wiring(sensors, actuators)


def write_site(
    folder: Path,
    source: RingConfig | None = None,
    *,
    controller: str = "least-squares",
    http_port: int = ServiceConfig.model_fields["http_port"].default,
    further_loops: Sequence[Callable[[Path], str]] = (),
) -> Wiring:
    """Write `beamhelm.toml` and the files that it names, or if one exists already, nothing."""
    source = source or RingConfig()
    ring = load_ring(source.lattice, source.bpms, source.correctors)
    wiring = ring_wiring(ring)
    with TemporaryDirectory() as name:
        draft = Path(name)
        write_devices(draft / "devices.csv", wiring)
        write_response(draft / "response.csv", wiring, ring.response)
        tables = [
            _CONFIG.format(prefix=PREFIX, controller=controller, http_port=http_port),
            _ring_table(source),
            *(loop(draft) for loop in further_loops),
        ]
        (draft / "beamhelm.toml").write_text("\n".join(filter(None, tables)), "utf-8")
        files = sorted(draft.iterdir())
        if taken := [file.name for file in files if (folder / file.name).exists()]:
            raise BeamhelmError(f"{folder} already holds {', '.join(taken)}; name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.move(file, folder)
    return wiring


def _ring_table(source: RingConfig) -> str:
    # The lattice stays where it is, since it may include files beside it.
    lattice = source.lattice and str(source.lattice.resolve())
    keys = {"lattice": lattice, "bpms": source.bpms, "correctors": source.correctors}
    lines = [
        f"{key} = {json.dumps(text, ensure_ascii=False)}\n" for key, text in keys.items() if text
    ]
    return "".join(["[loops.orbit.ring]\n", *lines]) if lines else ""


def _pv(name: str) -> str:
    return f"{PREFIX}{name[:-1]}:{name[-1]}"


def _with_elements(names: Sequence[str], elements: Sequence[str]) -> list[tuple[str, str]]:
    """Elements that recur are numbered as ELEGANT numbers them: `BPM_01#2`."""
    keys = [(element, name[-1]) for name, element in zip(names, elements, strict=True)]
    totals, seen = Counter(keys), Counter[tuple[str, str]]()
    labelled = []
    for name, key in zip(names, keys, strict=True):
        seen[key] += 1
        labelled.append((name, f"{key[0]}#{seen[key]}" if totals[key] > 1 else key[0]))
    return labelled
