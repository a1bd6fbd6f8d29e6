"""`continue_as`. The variables never leave the worker, so functions and fitted models carry over too."""

import sys
from collections.abc import Callable
from typing import Any

from stepwell_sandbox.cell.stopping import Stopped

_SHARED = (int, float, type(None))
"""Equal values of these types may be one object by chance, so identity does not show where they came from."""


class Frames:
    def __init__(self, call: Callable[..., Any], check: Callable[[], None]) -> None:
        self.readonly: frozenset[str] = frozenset()
        self._call = call
        self._check = check
        self._carried: dict[str, Any] | None = None

    def continue_as(self, task: str, /, **variables: Any) -> None:
        self._check()  # A cell that has already been stopped starts no frame.
        scope = vars(sys.modules["__main__"])
        bindings = {
            name: old
            for name, value in variables.items()
            for old in sorted(self.readonly & scope.keys())
            if scope[old] is value and (name == old or not isinstance(value, _SHARED))
        }
        try:
            self._call("continue_as", task, bindings)
        except Stopped:
            self._carried = variables
            raise

    def take(self) -> dict[str, Any] | None:
        """The variables of the new frame, if the cell that has just ended asked for one."""
        carried, self._carried = self._carried, None
        return carried
