"""pvAccess puts with completion."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from p4p.client.raw import Cancelled

from beamhelm.core.arrays import Floats


class PvaPuts:
    """p4p's thread finishes them; each operation on the shared lists is atomic."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._operations: dict[str, Any] = {}
        self._pending: set[str] = set()
        self._failed: list[tuple[str, str]] = []

    def put(self, values: Mapping[str, float | Floats]) -> None:
        for name, value in values.items():
            if name not in self._pending:
                self._pending.add(name)
                self._operations[name] = self._context.put(
                    name,
                    partial(self._on_put, name),
                    builder=partial(_assign, value),
                    request="field(value)record[block=true]",
                    get=False,
                )

    def take(self) -> tuple[list[str], list[tuple[str, str]]]:
        pending = list(self._pending.copy())
        return pending, [self._failed.pop(0) for _ in range(len(self._failed))]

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

    def _finish(self, name: str, failure: str) -> None:
        if failure:
            self._failed.append((name, failure))
        self._pending.discard(name)


def _assign(value: float | Floats, structure: Any) -> None:
    structure["value"] = value
