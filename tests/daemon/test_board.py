import numpy as np

from beamhelm.core.bulletin import Bulletin
from beamhelm.daemon.board import Board


def test_a_half_written_post_is_skipped():
    board = Board()
    assert board.latest() is None
    board.post(Bulletin("model", 1.0, np.arange(3.0), None, {}, {}))
    assert board.latest().taken_s == 1
    board.post(Bulletin("model", 2.0, np.arange(3.0), None, {}, {}))
    board._memory[40] ^= 1
    assert board.latest().taken_s == 1
    board._memory[40] ^= 1
    assert board.latest().taken_s == 2
