"""The options that `sim` and `demo` share."""

from enum import StrEnum
from typing import Annotated

import typer


class PlantKind(StrEnum):
    LEARNED = "learned"
    PHYSICS = "physics"


PlantOption = Annotated[
    PlantKind | None,
    typer.Option(
        "--plant",
        help="The trained models, or pyAT and Cheetah. Unset, the models where they fit.",
    ),
]
