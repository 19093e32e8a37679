"""A Console in memory, served over real sockets, so that a test sets exactly what is shown."""

import asyncio
import contextlib
import threading
import time

import numpy as np

from beamhelm.core.commands import Reply
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.kind import command_table
from beamhelm.core.loopback import free_port
from beamhelm.core.status import Device, Layout, LoopStatus, QuantityLayout
from beamhelm.epics.server import serve
from beamhelm.web import server
from rig.waiting import until

TOKEN = "a-token-for-these-tests-only"
HOSTILE = "<script>window.hacked=1</script>"


def estimate(stamp_s, residual=0.02, **more):
    quantities = {
        "latent": {"value": [0.1, -0.2, 0.3], "low": None, "high": None, "label": "inferred"},
        "residual": {"value": residual, "low": None, "high": None, "label": "measured"},
        "IP:bunch_length": {"value": 2e-5, "low": 1.9e-5, "high": 2.2e-5, "label": "inferred"},
        "TCAV:measured:bunch_length": {
            "value": 10.012e-6,
            "low": 10.011e-6,
            "high": 10.014e-6,
            "label": "measured",
        },
    }
    return {"quantities": quantities, "stamp_s": stamp_s, "stale": False, "alarm": "", **more}


class StandIn:
    def __init__(self):
        bpms = [
            Device(name=name, plane=plane, unit="mm", scale=1e-3)
            for name, plane in [("BPM1X", "x"), (HOSTILE, "x"), ("BPM1Y", "y"), ("BPM2Y", "y")]
        ]
        correctors = [Device(name=f"COR{p}", plane=p, unit="mrad", scale=1e-3) for p in "xy"]
        quantities = {
            "latent": QuantityLayout(unit="", length=3, description="The latent vector."),
            "residual": QuantityLayout(unit="", length=1, description="The residual."),
            "IP:bunch_length": QuantityLayout(unit="m", length=1, description=HOSTILE),
            "TCAV:measured:bunch_length": QuantityLayout(unit="m", length=1, description=""),
        }
        self.layouts = {
            "orbit": Layout(sensors=bpms, actuators=correctors),
            "latent": Layout(
                quantities=quantities, places=["BC14", "IP"], instruments={"TCAV": "IP"}
            ),
        }
        for kind, layout in self.layouts.items():
            table = command_table(kind)
            layout.commands = {action: dict(one.rules) for action, one in table.items()}
            layout.schemas = {action: one.model_json_schema() for action, one in table.items()}
        self.statuses = {
            name: LoopStatus(name=name, kind=name, period_s=0.1) for name in self.layouts
        }
        self.submitted = []
        self.reply = Reply(message="done")
        self.update(
            "orbit",
            reason="started",
            rms_m={"x": 12e-6, "y": 7e-6},
            timings_s={"total": 0.002},
            sensors=[1e-5, -2e-5, None, 1e-5],
            target=[0] * 4,
            setpoints=[5e-4, 0],
            low=[-1e-3] * 2,
            high=[1e-3] * 2,
        )
        self.update("latent", reason="started", estimate=estimate(time.time()))

    def update(self, name, **fields):
        old = self.statuses[name]
        tick = {"ticks": old.ticks + 1, "wall_s": time.time()}
        self.statuses[name] = LoopStatus.model_validate({**dict(old), **tick, **fields})

    async def submit(self, loop, command, origin):
        self.submitted.append((loop, command, origin))
        if command.action == "pictures":
            picture = {"title": f"TCAV {HOSTILE}", "x_label": "z (m)", "y_label": "E (eV)"}
            picture |= {"pixels": np.array([[0, 1.0, 2], [4, 0, 0]]), "extent": (-1, 1, 0, 2)}
            return Reply(data={"pictures": [picture]})
        if getattr(command, "ask", False):
            return Reply(ok=False, needs_confirmation=True, message="moves CORx by 0.3 mrad")
        if command.action == "mode" and self.reply.ok:
            self.update(loop, mode=command.mode)
        return self.reply


@contextlib.contextmanager
def in_background(main):
    """Runs `main(stop)` on an event loop of its own until the block ends."""
    stop = asyncio.Event()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        thread = threading.Thread(target=runner.run, args=(main(stop),))
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()


@contextlib.contextmanager
def serving_http(console, port=None, **settings):
    service = ServiceConfig(http_port=port or free_port(), **settings)
    listener = server.listen(service)
    with in_background(lambda stop: server.serve(console, service, TOKEN, listener, stop)):
        yield f"http://127.0.0.1:{service.http_port}"


@contextlib.contextmanager
def serving_pvs(console, **settings):
    serving = threading.Event()

    async def main(stop):
        server = asyncio.create_task(serve(console, ServiceConfig(**settings), serving.set))
        await stop.wait()
        server.cancel()
        await server

    with in_background(main):
        until(serving.is_set)
        yield
