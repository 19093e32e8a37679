"""The base class and the field types of every configuration table."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
    ValidationInfo,
)
from pydantic_core import CoreSchema

from beamhelm.core.config.docstrings import field_docstrings
from beamhelm.core.files import beside


class Strict(BaseModel):
    """Frozen, finite, and closed to unknown keys. Field docstrings feed the reference manual."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_default=True,
        defer_build=True,
    )

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        """Describes each field. `use_attribute_docstrings` would read the source on import, which
        takes a third of a short command's time."""
        whole = handler(schema)
        properties = handler.resolve_ref_schema(whole).get("properties", {})
        for name, text in field_docstrings(cls).items():
            properties.get(name, {}).setdefault("description", text)
        return whole


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return beside(info.context["folder"], path) if info.context else path


ConfigPath = Annotated[Path, AfterValidator(_beside_the_file)]
PvName = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]


def explain(error: ValidationError) -> str:
    """Each problem as `key: cause`, on one line."""
    causes = {"extra_forbidden": "unknown key", "missing": "this key is required"}
    problems: dict[str, str] = {}
    for problem in error.errors():
        cause = causes.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        problems.setdefault(".".join(map(str, problem["loc"])), cause)
    return "; ".join(f"{key}: {cause}" if key else cause for key, cause in problems.items())
