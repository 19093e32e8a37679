"""Signals take effect some time after they are sent, so these wait or ask."""

from contextlib import contextmanager, suppress

import psutil

from rig.waiting import until


def freeze(process):
    """Until one of its threads has taken the signal, the others run on."""
    process = psutil.Process(process.pid)
    process.suspend()
    until(lambda: process.status() == psutil.STATUS_STOPPED)


def thaw(process):
    psutil.Process(process.pid).resume()


@contextmanager
def frozen(process):
    freeze(process)
    try:
        yield
    finally:
        thaw(process)


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
