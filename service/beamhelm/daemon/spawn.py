"""The entry of a worker process, kept apart so that the supervisor loads none of a loop's code."""

import signal
from multiprocessing.connection import Connection

from beamhelm.daemon.link import Message, Request, WorkerArgs


def enter(pipe: "Connection[Message, Request]", args: WorkerArgs) -> None:
    # Ctrl-C reaches the whole process group; the supervisor then stops us in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from beamhelm.daemon.worker import work

    work(pipe, args)
