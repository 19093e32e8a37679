import numpy as np
import pytest

from beamhelm.daemon.check import update_rates_hz


def test_a_stall_between_two_reads_does_not_lower_a_pvs_rate():
    reads_s = np.r_[np.arange(0, 0.5, 0.04), np.arange(2.5, 3, 0.04)]
    ten_hz, once, never = reads_s // 0.1 * 0.1, reads_s > 1, 0 * reads_s
    stamps_s = np.transpose([ten_hz, once, never, never + np.nan])
    assert update_rates_hz(stamps_s, 3.0) == pytest.approx([10, 1 / 3, 0, 0])
