"""`paper-cnn` as the name of a model. The configuration uses this, so it loads no NumPy."""

import json
from contextlib import suppress
from pathlib import Path

from beamhelm.core.files import beside

PAPER_CNN = "paper-cnn"


def locate(model: Path, folder: Path = Path()) -> Path:
    """A bundle's absolute path, or else the shipped model's name. A folder of that name wins."""
    path = beside(folder, model)
    return model if model == Path(PAPER_CNN) and not path.exists() else path.absolute()


def is_paper_cnn(located: Path) -> bool:
    # A bundle that cannot be read is refused, with the cause, when it is loaded.
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        manifest = json.loads((located / "manifest.json").read_bytes())
        return bool(manifest["meta"]["architecture"] == PAPER_CNN)
    return located == Path(PAPER_CNN)
