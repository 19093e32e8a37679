"""The entry of a worker process, kept apart so that the supervisor loads none of a loop's code."""

import signal
from multiprocessing.connection import Connection

from beamhelm.daemon.link import Message, Orders, Request


def enter(pipe: "Connection[Message, Request]", orders: Orders) -> None:
    # Ctrl-C reaches the whole process group; the supervisor then stops us in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from beamhelm.daemon.worker import work

    work(pipe, orders)
