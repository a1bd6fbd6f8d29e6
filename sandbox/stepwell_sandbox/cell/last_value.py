"""`_`, the value of the latest cell that showed one.

It is no variable, so no snapshot pays for it. When a cell reads it and the worker no longer has it, the cell fails
before it starts, and the host makes the value again by running the cell that gave it.
"""

import ast
from collections.abc import Callable
from types import CodeType
from typing import Any

from stepwell_sandbox.wire.constants import NO_LAST_VALUE

_IMMUTABLE = frozenset({bool, int, float, complex, str})
_USES_ANY_VARIABLE = compile("globals", "<last value>", "eval")


class LastValue:
    def __init__(self, will_run: Callable[[CodeType], None]) -> None:
        self._will_run = will_run
        self._held: tuple[str, Any] | None = None
        """The step that gave the value, and the value."""
        self._next: tuple[str, Any] | None = None
        self.is_current = True
        """False after a restore, when only the host knows which step gave the latest value."""

    def provide(self, tree: ast.AST | None, names: dict[str, Any], step: str | None) -> None:
        """Before a cell, bind `_` to the value of `step` if `tree` reads it."""
        nodes = ast.walk(tree) if tree and "_" not in names else ()
        uses = {type(getattr(node, "ctx", None)) for node in nodes if "_" in _identifiers(node)}
        if uses != {ast.Load}:
            self.release()
            return
        if not self._held or not (self._held[0] == step if step else self.is_current):
            raise NameError(NO_LAST_VALUE)
        names["__builtins__"]["_"], self.is_current = self._held[1], True
        if type(self._held[1]) not in _IMMUTABLE:
            self._will_run(_USES_ANY_VARIABLE)  # It may be, or be part of, any variable.

    def offer(self, step: str, value: Any) -> None:
        self._next = step, value

    def settle(self, names: dict[str, Any], committed: bool) -> None:
        """After a cell, keep its value if it committed."""
        names["__builtins__"].pop("_", None)
        if not committed:
            self.release()
        elif self._next:
            self._held, self.is_current = self._next, True
        self._next = None

    def release(self) -> None:
        """Drop a value that could be changed unnoticed, or keep memory or a file in use."""
        if self._held and type(self._held[1]) not in _IMMUTABLE:
            self._held = None


def _identifiers(node: ast.AST) -> list[object]:
    return [getattr(node, field, None) for field in ("id", "arg", "name", "asname")]
