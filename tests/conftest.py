import os
from pathlib import Path

import pytest
from hypothesis import settings

from beamhelm.core.loopback import free_port, loopback_environment

# libca reads the environment once, at its first call, so this must come before any test.
os.environ.update(loopback_environment(free_port()))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Other people's files, which may not be copied into this project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside sample files are not beside this checkout")
    return folder
