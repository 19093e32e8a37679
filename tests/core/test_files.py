import os
from pathlib import Path

import pytest

from beamhelm.core.config.service import load_service
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import read_file
from beamhelm.core.wiring import Wiring
from beamhelm.store.devices import read_devices
from beamhelm.store.response import read_response
from beamhelm.store.sdds import read_sdds


@pytest.mark.parametrize(
    "read", [load_service, read_devices, read_sdds, lambda path: read_response(path, Wiring())]
)
def test_only_a_regular_file_is_opened(tmp_path, read):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in [
        (tmp_path / "pipe", "not a regular file"),
        (Path("/dev/zero"), "not a regular file"),
        (tmp_path, "is a folder"),
        (tmp_path / "a\0b", "is not a file name"),
        (tmp_path / "absent", "No such file"),
    ]:
        with pytest.raises(BeamhelmError, match=cause):
            read(path)


def test_a_large_file_is_refused(tmp_path):
    (tmp_path / "f").write_bytes(b"1234")
    assert read_file(tmp_path / "f", 4) == b"1234"
    with pytest.raises(BeamhelmError, match="at most 3 bytes"):
        read_file(tmp_path / "f", 3)


@pytest.mark.parametrize("part", ["a.", '"a" . ', "'.'."])
@pytest.mark.parametrize("line", ["{}b = 1", "[{}b]", "c = {{ {}b = 1 }}"])
def test_a_toml_key_of_many_parts_is_refused_before_it_is_parsed(tmp_path, part, line):
    (tmp_path / "c.toml").write_text("\n" + line.format(part * 100_000))
    with pytest.raises(BeamhelmError, match="line 2: a key has more than 16 parts"):
        load_service(tmp_path / "c.toml")
