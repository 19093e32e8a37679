import time


def until(condition, timeout_s=30.0, what=None):
    """The condition's first true value. `what` describes the situation if none comes."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"timed out: {what() if what else condition}"
        time.sleep(0.03)
    return value
