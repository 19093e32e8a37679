"""Structured logs on standard error: readable on a terminal, JSON anywhere else."""

import logging
import os
import sys
import time
from contextlib import suppress
from typing import Any

import structlog

from beamhelm.core.text import without_numbers

REPEAT_S = 60.0


class _StandardError:
    """One unbuffered write a line. A full disk loses the line, and must not end the process."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="replace"))

    info = warning = error = write


def configure() -> Any:
    renderer = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        logger_factory=_StandardError,
    )
    return structlog.get_logger()


class Repeats:
    """Lets a recurring condition through once a minute. Its numbers may change meanwhile."""

    def __init__(self) -> None:
        self._seen_s: dict[str, float] = {}

    def is_news(self, message: str, now_s: float) -> bool:
        self._seen_s = {key: at_s for key, at_s in self._seen_s.items() if now_s - at_s < REPEAT_S}
        key = without_numbers(message)
        news = key not in self._seen_s and len(self._seen_s) < 30
        if news:
            self._seen_s[key] = now_s
        return news


class _Libraries(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._repeats = Repeats()

    def emit(self, record: logging.LogRecord) -> None:
        if self._repeats.is_news(record.getMessage(), time.monotonic()):
            log = configure()
            write = log.error if record.levelno >= logging.ERROR else log.warning
            write(self.format(record), logger=record.name)


def take_over() -> None:
    """Sends all of this process's logging here, before the first line is written."""
    configure()
    # asyncio, uvicorn and caproto log for each client, so clients could fill the disk.
    logging.getLogger().addHandler(_Libraries())
