"""The progress bar of every long command."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Protocol

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

LOG_EVERY_S = 15.0


class Advance(Protocol):
    def __call__(self, amount: int = 1, note: str | None = None) -> None: ...


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Advance]:
    """A bar on standard error; where that is a log, an occasional line instead."""
    console = Console(stderr=True)
    columns = (
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}"),
    )
    logged_s = monotonic()
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, completed=done, note="")

        def advance(amount: int = 1, note: str | None = None) -> None:
            nonlocal logged_s, done
            done += amount
            # The work may outgrow its first count, as a live recording does.
            bar.update(task, completed=done, total=max(total, done))
            if note is not None:
                bar.update(task, note=note)
            if not console.is_terminal and monotonic() - logged_s > LOG_EVERY_S:
                logged_s = monotonic()
                console.print(bar.make_tasks_table(bar.tasks))

        yield advance
