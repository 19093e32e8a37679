"""The entry of a worker process, kept apart so that the supervisor loads none of a loop's code."""

import signal
from multiprocessing.connection import Connection

from beamhelm.core.config.file import AnyLoop
from beamhelm.core.config.service import ServiceConfig
from beamhelm.daemon.link import Message, Request


def enter(
    pipe: "Connection[Message, Request]", name: str, config: AnyLoop, service: ServiceConfig
) -> None:
    # Ctrl-C reaches the whole process group; the supervisor then stops us in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from beamhelm.daemon.worker import work

    work(pipe, name, config, service)
