"""pvAccess puts with completion."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from p4p.client.raw import Cancelled

from beamhelm.core.arrays import Floats
from beamhelm.epics.client import Puts


class PvaPuts(Puts):
    def __init__(self, context: Any) -> None:
        super().__init__()
        self._context = context
        self._operations: dict[str, Any] = {}

    def _send(self, values: Mapping[str, float | Floats]) -> None:
        for name, value in values.items():
            self._operations[name] = self._context.put(
                name,
                partial(self._on_put, name),
                builder=partial(_assign, value),
                request="field(value)record[block=true]",
                get=False,
            )

    def disconnect(self, name: str) -> None:
        if name in self._pending:
            self._operations.pop(name).close()
            self._finish(name, "the server disconnected")

    def close(self) -> None:
        for operation in self._operations.values():
            operation.close()

    def _on_put(self, name: str, result: object) -> None:
        if not isinstance(result, Cancelled):
            self._finish(name, repr(result) if isinstance(result, Exception) else "")


def _assign(value: float | Floats, structure: Any) -> None:
    structure["value"] = value
