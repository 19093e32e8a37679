import time

PATIENCE_S = 120.0
"""Only a test that fails waits this long, so it can allow for a very slow machine."""


def until(condition, timeout_s=PATIENCE_S, what=None):
    """The condition's first true value. `what` describes the situation if none comes."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"timed out: {what() if what else condition}"
        time.sleep(0.03)
    return value
