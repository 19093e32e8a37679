"""The simulator's commands. Importing this attaches them; each imports its work when it runs."""

from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, Seed, app, example_loops
from beamhelm_sim import example
from beamhelm_sim.fault_names import Fault
from beamhelm_sim.options import PlantOption

example_loops.extend([example.latent_loop, example.spacing_loop])

SimulatorPort = Annotated[
    int | None,
    typer.Option(
        "--port",
        min=1024,
        max=65533,
        help="The simulator's Channel Access port. Unset, as the EPICS_* variables say.",
    ),
]


@app.command()
def demo(
    plant: PlantOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The dashboard's HTTP port.")] = 8080,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop this long after the loops have closed.")
    ] = None,
) -> None:
    """Run a simulated ring and linac, and close the loops on them. All stays on this machine."""
    from beamhelm_sim.demo import demonstrate

    demonstrate(plant, port, seconds)


@app.command()
def sim(
    config: ConfigFile = DEFAULT_CONFIG,
    plant: PlantOption = None,
    seed: Seed = 0,
    port: SimulatorPort = None,
    interface: Annotated[
        str, typer.Option(help="The address to serve on. Off loopback, only SIM: names are served.")
    ] = "127.0.0.1",
) -> None:
    """Serve a configuration's PVs from a simulated machine."""
    from beamhelm.core.config.file import load_config
    from beamhelm_sim.network import simulator_ports
    from beamhelm_sim.simulator import simulate

    simulate(load_config(config), plant, seed, interface, port or simulator_ports()[0])


@app.command()
def fault(
    name: Annotated[Fault | None, typer.Argument(help="Unset, show them all.")] = None,
    devices: Annotated[
        list[str] | None, typer.Argument(help="The BPMs, correctors, cameras or inputs; or `off`.")
    ] = None,
    port: SimulatorPort = None,
) -> None:
    """Switch a fault in the running simulator."""
    from beamhelm_sim.fault_client import fault_states, search_loopback, switch_fault
    from beamhelm_sim.network import simulator_ports

    search_loopback([port] if port else simulator_ports())
    states = {name: switch_fault(name, devices or [])} if name else fault_states()
    for one, state in states.items():
        print(f"{one:20}{state}")
