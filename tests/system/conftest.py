import fcntl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from rig.ioc import Ioc
from rig.service import Service
from rig.toy_ring import ToyRing

LOOP = """
[loops.orbit]
kind = "orbit"
period_s = {period_s}
controller = "{controller}"
devices = "devices.csv"
response = "response.csv"
permits = [{{ pv = "{prefix}SR:CURRENT", min = 5.0 }}]
holds = [{{ pv = "{prefix}SR:INJECTION", equals = "Idle" }}]
[loops.orbit.guard]
{guard}
"""
# A loaded test machine may stall an IOC for longer than a period. Other waits are cut short.
GUARD = {"read_timeout_s": 2, "max_age_s": 1.5, "settle_timeout_s": 2, "resume_delay_s": 0.5}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(tmp_path, tmp_path_factory, stack):
    """Starts a real IOC with a toy ring, and a service in shadow on it."""

    def start(
        ring=None,
        database=None,
        extra="",
        pva=False,
        access="",
        controller="least-squares",
        period_s=0.1,
        guard=None,
        more="",
        service="",
        run=True,
        others=(),
        **tables,
    ):
        ring = ring or ToyRing()
        if pva:
            # pvAccess does not name its server, so parallel tests would claim each other's PVs.
            turn = stack.enter_context((tmp_path_factory.getbasetemp().parent / "pva").open("w"))
            fcntl.flock(turn, fcntl.LOCK_EX)
        ioc = stack.enter_context(Ioc(tmp_path, (database or ring.database()) + extra, pva, access))
        prefix = "pva://" if pva else ""
        ring.write_tables(tmp_path, prefix, **tables)
        keys = "\n".join(f"{k} = {v}" for k, v in (GUARD | (guard or {})).items() if v is not None)
        loops = (
            LOOP.format(period_s=period_s, controller=controller, prefix=prefix, guard=keys) + more
        )
        running = Service(tmp_path, loops, [ioc, *others], service)
        stack.callback(running.kill)
        if run:
            running.start()
        return SimpleNamespace(ring=ring, ioc=ioc, service=running, loops=loops, folder=tmp_path)

    return start
