"""`beamhelm run` in its own process, steered as users steer it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from beamhelm.core.kind import command_table
from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.web.client import Client
from rig.ioc import OWN_REPEATER
from rig.waiting import PATIENCE_S, until

BEAMHELM = [sys.executable, "-m", "beamhelm"]


class Service:
    """`loops` is the TOML of the loop tables, and `service` more keys for `[service]`."""

    def __init__(self, folder, loops, iocs=(), service=""):
        self.folder, self.config = folder, folder / "beamhelm.toml"
        self.http_port, self.ca_port = free_port(), free_port()
        self.config.write_text(
            f'[service]\nprefix = "BH:"\nstate_dir = "state"\nhttp_port = {self.http_port}\n'
            f"{service}\n{loops}"
        )
        self.environment = os.environ | loopback_environment(self.ca_port, *(i.port for i in iocs))
        self.environment |= OWN_REPEATER
        if iocs:
            self.environment["EPICS_PVA_ADDR_LIST"] = " ".join(
                f"127.0.0.1:{i.search_port}" for i in iocs
            )
        self.client = Client.from_config(self.config)
        self.process = None

    @property
    def log(self):
        return (self.folder / "service.log").read_text()

    def start(self):
        with (self.folder / "service.log").open("a") as log:
            self.process = subprocess.Popen(
                [*BEAMHELM, "run", "--config", self.config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
            )
        try:
            until(
                lambda: self.client.ready() or self.process.poll() is not None,
                what=lambda: self.log,
            )
            assert self.process.poll() is None, self.log
        except BaseException:
            self.kill()
            raise
        return self

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def cli(self, *arguments):
        return subprocess.run(
            [*BEAMHELM, *map(str, arguments), "--config", self.config],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=self.environment,
            check=False,
        )

    def status(self, loop="orbit"):
        return self.client.status(loop)

    def wait(self, condition, loop="orbit", timeout_s=PATIENCE_S):
        """The first status that meets the condition."""

        def met():
            status = self.status(loop)
            return condition(status) and status

        def situation():
            status = self.status(loop)
            return f"{status.mode} ({status.reason}), {status.writes} writes, rms {status.rms_m}"

        return until(met, timeout_s, situation)

    def ticks(self, count, loop="orbit"):
        """The status after this many ticks that began after this call."""
        asked_s = time.time()
        first = self.wait(lambda status: status.wall_s > asked_s, loop).ticks
        return self.wait(lambda status: status.ticks >= first + count - 1, loop)

    def submit(self, action, loop="orbit", **fields):
        return self.client.submit(loop, command_table()[action](**fields))

    def order(self, action, loop="orbit", **fields):
        reply = self.submit(action, loop, **fields)
        assert reply.ok, reply.message
        return reply

    def close_loop(self, loop="orbit"):
        return self.order("mode", loop, mode="closed", confirm=True)

    def stop(self):
        """The exit code after SIGTERM."""
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.kill()

    def kill(self):
        if self.process:
            # The group is the one that `start` made; it is gone once all its members are.
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
