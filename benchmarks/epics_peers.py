"""Feedback scripts on other EPICS clients, each in its own process since their libraries clash.

A peer is a `read` of every BPM, setpoint and readback, and a `write` of the setpoints. Those with
monitors ask the IOC for a shot and wait for its updates; that is how they get one fresh orbit.
None checks or records anything, and only p4p, which must, waits for its puts to complete.
"""

import asyncio
import os
import threading
import time
from functools import partial

import numpy as np

from benchmarks.harness import Timing

SHOT = "B0:SHOT.PROC"
GAIN = 0.5
TIMEOUT_S = 20


class Latest:
    """The newest value of each monitored PV. The BPMs come first."""

    def __init__(self, count, bpms, complete):
        self.values, self._bpms, self.complete = np.zeros(count), bpms, complete
        self._awaited = self._counted = count

    def expect_shot(self):
        self.complete.clear()
        self._awaited = self._counted = self._bpms

    def update(self, index, value):
        self.values[index] = value
        if index < self._counted:
            self._awaited -= 1
            if not self._awaited:
                self.complete.set()


def pyepics_many(names, setpoints, bpms):
    import epics

    def write(values):
        epics.caput_many(setpoints, values)
        epics.caput(SHOT, 1)

    return lambda: np.array(epics.caget_many(names)), write


def aioca_monitors(names, setpoints, bpms):
    import aioca

    run = asyncio.new_event_loop().run_until_complete
    latest = Latest(len(names), bpms, asyncio.Event())

    async def subscribe():
        aioca.camonitor(names, lambda value, index: latest.update(index, value))
        await asyncio.wait_for(latest.complete.wait(), TIMEOUT_S)

    async def read():
        latest.expect_shot()
        await aioca.caput(SHOT, 1)
        await asyncio.wait_for(latest.complete.wait(), TIMEOUT_S)
        return latest.values

    async def write(values):
        await aioca.caput(setpoints, values)

    run(subscribe())
    return lambda: run(read()), lambda values: run(write(values))


def _caproto(names, setpoints):
    from caproto.threading.client import Batch, Context

    context = Context()
    pvs, outputs, (shot,) = (context.get_pvs(*group) for group in (names, setpoints, [SHOT]))
    for pv in (*pvs, shot):
        pv.wait_for_connection(timeout=TIMEOUT_S)

    def write(values):
        with Batch() as batch:
            for pv, value in zip(outputs, values, strict=True):
                batch.write(pv, [value])

    return pvs, partial(shot.write, [1], wait=False), write


def caproto_batch(names, setpoints, bpms):
    from caproto.threading.client import Batch

    pvs, shoot, write = _caproto(names, setpoints)
    latest = Latest(len(names), len(names), threading.Event())
    callbacks = [lambda reply, at=at: latest.update(at, reply.data[0]) for at in range(len(pvs))]

    def ask():
        with Batch() as batch:
            for pv, callback in zip(pvs, callbacks, strict=True):
                batch.read(pv, callback)

    return partial(_await_shot, latest, ask), lambda values: (write(values), shoot())


def caproto_monitors(names, setpoints, bpms):
    pvs, shoot, write = _caproto(names, setpoints)
    latest = Latest(len(names), bpms, threading.Event())
    # caproto holds callbacks weakly.
    latest.callbacks = [
        lambda _, reply, at=at: latest.update(at, reply.data[0]) for at in range(len(pvs))
    ]
    for pv, callback in zip(pvs, latest.callbacks, strict=True):
        pv.subscribe().add_callback(callback)
    assert latest.complete.wait(TIMEOUT_S)
    return partial(_await_shot, latest, shoot), write


def p4p_monitors(names, setpoints, bpms):
    from p4p.client.thread import Context

    context = Context("pva", useenv=True, nt=False)
    latest = Latest(len(names), bpms, threading.Event())
    latest.subscriptions = [
        context.monitor(name, lambda update, at=at: latest.update(at, update.value))
        for at, name in enumerate(names)
    ]
    assert latest.complete.wait(TIMEOUT_S)
    return partial(_await_shot, latest, partial(context.put, SHOT, 1)), partial(
        context.put, setpoints
    )


def _await_shot(latest, ask):
    latest.expect_shot()
    ask()
    assert latest.complete.wait(TIMEOUT_S)
    return latest.values


def feedback(peer, environment, wiring, response, period_s, ticks):
    """The mean tick, from the start of the read to the end of the write."""
    os.environ.update(environment)
    setpoints, bpms = [one.pv for one in wiring.actuators], [one.pv for one in wiring.sensors]
    names = [*bpms, *setpoints, *(one.readback_pv for one in wiring.actuators)]
    read, write = peer(names, setpoints, len(bpms))
    inverse, times_s = GAIN * np.linalg.pinv(response), []
    for tick in range(-3, ticks):
        if tick == 0:
            times_s, cpu_s = [], time.process_time()
        began_s = time.perf_counter()
        orbit, kicks, _ = np.split(read(), [len(bpms), len(bpms) + len(setpoints)])
        write((kicks - inverse @ orbit).tolist())
        times_s.append(time.perf_counter() - began_s)
        time.sleep(max(period_s - times_s[-1], period_s / 10))
    return Timing(float(np.mean(times_s)), (time.process_time() - cpu_s) / ticks)
