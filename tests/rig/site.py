"""A toy ring on a real IOC, and a service in shadow on it."""

import os
import re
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
GUARD = {"resume_delay_s": 0.5}
# The one-writer claim on a pvAccess PV goes by its name alone, so parallel tests need their own.
OWN_NAMES = f"T{os.getpid()}:"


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
    **tables,
):
    ring = ring or ToyRing()
    database, prefix = (database or ring.database()) + extra, ""
    if pva:
        names = sorted(set(re.findall(r'record\(\w+, "(.+?)"', database)))
        database += "".join(f'alias("{name}", "{OWN_NAMES}{name}")\n' for name in names)
        prefix = f"pva://{OWN_NAMES}"
    ioc = stack.enter_context(Ioc(folder, database, pva, access))
    ring.write_tables(folder, prefix, **tables)
    keys = "\n".join(f"{k} = {v}" for k, v in (GUARD | (guard or {})).items() if v is not None)
    loops = LOOP.format(period_s=period_s, controller=controller, prefix=prefix, guard=keys) + more
    running = Service(folder, loops, [ioc, *others], service)
    stack.callback(running.kill)
    if run:
        running.start()
    return SimpleNamespace(ring=ring, ioc=ioc, service=running, loops=loops, folder=folder)
