"""SDDS files, as ELEGANT and the APS tools write them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file


@dataclass(frozen=True)
class SddsPage:
    parameters: dict[str, Any]
    columns: dict[str, NDArray[Any]]
    units: dict[str, str]
    """By column; empty where the file gives none."""
    contents: str
    """The file's own description of itself."""


def read_sdds(path: Path) -> list[SddsPage]:
    check_file(path)
    import pysdds

    try:
        file = pysdds.read(path)
        units = {column.name: column.nm.get("units", "") for column in file.columns}
        contents = (file.description and file.description.contents) or ""
        return [
            SddsPage(
                {parameter.name: parameter.data[page] for parameter in file.parameters},
                {column.name: column.data[page] for column in file.columns},
                units,
                contents,
            )
            for page in range(file.n_pages)
        ]
    # pysdds reports damage with anything from a bare Exception to struct.error.
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise BeamhelmError(f"{path}: cannot be read as SDDS: {cause:.200}") from error
