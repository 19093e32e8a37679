"""When a camera's frames are fetched, and what a read is given."""

import numpy as np

from beamhelm.core.snapshot import Waveform
from beamhelm.epics.frames import MOST_QUEUED, FrameInbox


def frame(stamp_s):
    return Waveform(np.zeros(1), stamp_s)


def test_a_frame_is_fetched_once_and_a_late_one_reaches_the_next_read():
    inbox = FrameInbox(["cam"])
    assert not inbox.to_fetch(["cam"])
    inbox.announce("cam")
    assert inbox.to_fetch(["cam"]) == {"cam"}
    assert inbox.collect(0.0) == {}
    inbox.announce("cam")
    assert not inbox.to_fetch(["cam"]), "one is still on its way"
    inbox.deliver("cam", frame(1.0))
    assert inbox.collect(0.0)["cam"].stamp_s == 1.0
    assert inbox.to_fetch(["cam"]) == {"cam"}
    inbox.disconnect("cam")
    assert inbox.collect(0.0) == {}


def test_every_frame_comes_once_and_the_backlog_is_bounded():
    inbox = FrameInbox(["cam"])
    inbox.deliver("cam", frame(1.0))
    inbox.collect(0.0)
    for stamp_s in (1.0, 2.0, 2.0, 3.0):
        inbox.deliver("cam", frame(stamp_s))
    newest = inbox.collect(0.0)["cam"]
    assert [one.stamp_s for one in (*newest.earlier, newest)] == [2.0, 3.0]
    assert not inbox.collect(0.0)["cam"].earlier
    for stamp_s in range(4, 1000):
        inbox.deliver("cam", frame(stamp_s))
    assert len(inbox.collect(0.0)["cam"].earlier) == MOST_QUEUED - 1
