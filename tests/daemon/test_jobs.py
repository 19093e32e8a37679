"""Slow work beside the tick: whatever it does, the worker gets a refusal and keeps no process."""

import multiprocessing
import os
from functools import partial

import pytest

from beamhelm.core.commands import Load
from beamhelm.core.errors import BeamhelmError
from beamhelm.daemon import jobs
from rig.waiting import until


def refusal(steps):
    job = jobs.Job(steps, Load(), "a test")
    job.advance()
    until(lambda: job.due)
    with pytest.raises(BeamhelmError) as error:
        job.advance()
    job.abandon()
    until(lambda: not multiprocessing.active_children())
    return str(error.value)


def test_a_file_that_blocks_for_ever_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "LIMIT_S", 1.0)
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "within 1 s" in refusal(jobs.in_process(pipe.read_bytes))


def test_a_crash_or_a_bug_only_refuses_the_command():
    assert "has died" in refusal(jobs.in_process(partial(os._exit, 1)))
    assert "ZeroDivisionError" in refusal(jobs.in_thread(lambda: 1 / 0))
