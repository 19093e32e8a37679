"""A toy ring on a real IOC, and a service in shadow on it."""

import fcntl
from types import SimpleNamespace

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
# These waits are cut short.
GUARD = {"max_age_s": 1.5, "settle_timeout_s": 2, "resume_delay_s": 0.5}


def start_site(
    folder,
    stack,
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
    locks=None,
    **tables,
):
    ring = ring or ToyRing()
    if pva:
        # pvAccess does not name its server, so parallel tests would claim each other's PVs.
        turn = stack.enter_context((locks / "pva").open("w"))
        fcntl.flock(turn, fcntl.LOCK_EX)
    ioc = stack.enter_context(Ioc(folder, (database or ring.database()) + extra, pva, access))
    prefix = "pva://" if pva else ""
    ring.write_tables(folder, prefix, **tables)
    keys = "\n".join(f"{k} = {v}" for k, v in (GUARD | (guard or {})).items() if v is not None)
    loops = LOOP.format(period_s=period_s, controller=controller, prefix=prefix, guard=keys) + more
    running = Service(folder, loops, [ioc, *others], service)
    stack.callback(running.kill)
    if run:
        running.start()
    return SimpleNamespace(ring=ring, ioc=ioc, service=running, loops=loops, folder=folder)
