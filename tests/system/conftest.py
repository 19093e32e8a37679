from contextlib import ExitStack
from functools import partial

import pytest

from rig.site import start_site


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(tmp_path, stack):
    """Starts a real IOC with a toy ring, and a service in shadow on it."""
    return partial(start_site, tmp_path, stack)
