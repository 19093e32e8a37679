"""`beamhelm demo`: `init`, `sim`, `run` and `mode … closed`, in a scratch folder."""

import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from beamhelm.core.commands import SetMode
from beamhelm.core.config.file import load_config
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.core.status import LoopStatus
from beamhelm.web.client import Client
from beamhelm_sim import example
from beamhelm_sim.children import Child
from beamhelm_sim.fault_client import search_loopback, switch_fault
from beamhelm_sim.fault_names import OFF, Fault
from beamhelm_sim.network import SERVING
from beamhelm_sim.options import PlantKind

START_S = 120.0
SPACING_S, PHASE_STEP_S = 2.0, 20.0
SPACING = "IP:bunch_spacing"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CLOSE = SetMode(mode="closed", confirm=True, why="the demo")
_COLUMNS = "{:>6}  {:>14}  {:>14}  {:>15}  {:>14}"
_HEADINGS = ("time s", "orbit x rms um", "orbit y rms um", "latent residual", "spacing um")


@dataclass(frozen=True)
class Running:
    """A simulator, and a service on it that is ready and in `shadow`."""

    client: Client
    children: Sequence[Child]
    simulator_port: int
    service_port: int

    def close(self, loop: str) -> None:
        """A loop refuses until it has seen its PVs update, so this keeps asking for a while."""
        deadline_s = time.monotonic() + 10
        while not (reply := self.client.submit(loop, _CLOSE)).ok:
            if time.monotonic() > deadline_s:
                raise BeamhelmError(f"the {loop} loop did not close: {reply.message}")
            time.sleep(0.2)


@contextmanager
def running(config: Path, plant: PlantKind | None, seed: int = 0) -> Iterator[Running]:
    """Start `sim` and `run` on free loopback ports, and stop them afterwards."""
    simulator_port, service_port = free_port(), free_port()
    client = Client.from_config(config)
    options = ["--config", str(config)]
    with ExitStack() as children:
        arguments = ["sim", *options, f"--seed={seed}", *([f"--plant={plant}"] if plant else [])]
        environment = os.environ | loopback_environment(simulator_port)
        sim = children.enter_context(Child(arguments, environment))
        # A client that has searched in vain for a while searches less and less often.
        _wait(lambda: any(line.startswith(SERVING) for line in sim.lines), [sim])
        environment = os.environ | loopback_environment(service_port, simulator_port)
        service = children.enter_context(Child(["run", *options], environment))
        _wait(client.ready, [sim, service])
        yield Running(client, [sim, service], simulator_port, service_port)


def _wait(done: Callable[[], bool], children: Sequence[Child]) -> None:
    deadline_s = time.monotonic() + START_S
    while not done():
        for child in children:
            child.check()
        if time.monotonic() > deadline_s:
            output = [line for child in children for line in child.lines]
            raise BeamhelmError("\n".join([f"not ready after {START_S:g} s:", *output]))
        time.sleep(0.1)


def demonstrate(plant: PlantKind | None, http_port: int, seconds: float | None) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), TemporaryDirectory(prefix="beamhelm-demo-") as folder:
        _check_port(http_port)
        print("Starting a simulated ring and linac, and the service ...", flush=True)
        config = write_files(Path(folder), http_port)
        with running(config, plant) as demo:
            try:
                _introduce(demo, config)
                _narrate(demo, math.inf if seconds is None else seconds)
            finally:
                _ignore_signals()
    print("Stopped.")


def _interrupt(*_: object) -> None:
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals() -> None:
    """A second Ctrl-C must not cut the cleaning up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _check_port(http_port: int) -> None:
    host = ServiceConfig.model_fields["http_host"].default
    try:
        socket.create_server((host, http_port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise BeamhelmError(
            f"HTTP port {http_port}: {cause}; choose another with --port"
        ) from error


def write_files(folder: Path, http_port: int) -> Path:
    from beamhelm.studies.site import write_site

    linac = [example.latent_loop, example.spacing_loop]
    write_site(folder, controller="auto", http_port=http_port, further_loops=linac)
    return folder / "beamhelm.toml"


def _introduce(demo: Running, config: Path) -> None:
    ports = (demo.simulator_port, demo.service_port)
    addresses = " ".join(f"127.0.0.1:{port}" for port in ports)
    plants = [line for line in demo.children[0].lines if line.startswith(("ring:", "linac:"))]
    lines = [
        *sorted(plants, reverse=True),
        "",
        f"Dashboard  {demo.client.url}/",
        f"Token      {load_config(config).service.token_path}",
        f"Metrics    {demo.client.url}/metrics",
        f"Commands   beamhelm status --config {config}",
        f"Faults     beamhelm fault --port {demo.simulator_port} dead-bpm BPM007X",
        f'PVs        export EPICS_CA_AUTO_ADDR_LIST=NO EPICS_CA_ADDR_LIST="{addresses}"',
        "",
        f"The ring is misaligned, and the linac's {example.KNOB} is off.",
        "The residual is the untuned model's, then the tracked one's. Ctrl-C stops everything.",
        "",
        _COLUMNS.format(*_HEADINGS),
    ]
    print("\n".join(lines), flush=True)


def _narrate(demo: Running, seconds: float) -> None:
    # At its nominal settings the beam is what the untuned model shows, and leaves nothing to track.
    search_loopback([demo.simulator_port])
    switch_fault(Fault.PHASE_STEP, [example.KNOB])
    settled_s = time.time() + 0.2
    _wait(lambda: bool(demo.client.status("orbit").rms_m), demo.children)
    _wait(lambda: _estimated_since(demo.client.status("latent"), settled_s), demo.children)
    _print_row("open", demo.client.statuses())
    demo.close("latent")
    demo.close("orbit")
    start_s, modes = time.monotonic(), {"orbit": "closed", "latent": "closed"}
    script = [(SPACING_S, _hold_the_spacing), (PHASE_STEP_S, _step_the_phase)]
    while True:
        for child in demo.children:
            child.check()
        elapsed_s, statuses = time.monotonic() - start_s, demo.client.statuses()
        _print_row(f"{elapsed_s:.1f}", statuses)
        for name, status in statuses.items():
            if status.mode != modes.setdefault(name, status.mode):
                modes[name] = status.mode
                print(f"The {name} loop is now {status.mode}: {status.reason}", flush=True)
        if elapsed_s >= seconds:
            return
        if script and elapsed_s >= script[0][0]:
            script.pop(0)[1](demo)
        time.sleep(min(0.25 if elapsed_s < SPACING_S else 2.0, seconds - elapsed_s))


def _estimated_since(status: LoopStatus, wall_s: float) -> bool:
    return status.estimate is not None and status.estimate.stamp_s > wall_s


def _hold_the_spacing(demo: Running) -> None:
    print(f"Closing the spacing loop: the RF is to hold {1e6 * example.SPACING_M:g} um.")
    # The other two loops are worth watching without it.
    try:
        demo.close("spacing")
    except BeamhelmError as error:
        print(error, flush=True)


def _step_the_phase(demo: Running) -> None:
    switch_fault(Fault.PHASE_STEP, [OFF])
    print(f"{example.KNOB} has jumped; the spacing loop is not told.", flush=True)


def _print_row(when: str, statuses: Mapping[str, LoopStatus]) -> None:
    estimate = statuses["latent"].estimate
    tracked = {key: one.value for key, one in estimate.quantities.items()} if estimate else {}
    rms_m = statuses["orbit"].rms_m
    cells = (
        _number(rms_m.get("x"), 1e6, 1),
        _number(rms_m.get("y"), 1e6, 1),
        f"{_number(tracked.get('untuned_residual'), 1, 3)} -> "
        + _number(tracked.get("residual"), 1, 3),
        _number(tracked.get(SPACING), 1e6, 1),
    )
    print(_COLUMNS.format(when, *cells), flush=True)


def _number(value: object, scale: float, digits: int) -> str:
    return f"{value * scale:.{digits}f}" if isinstance(value, float) else "-"
