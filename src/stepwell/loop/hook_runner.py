"""Running the user's hooks."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any, TypeVar

from stepwell.errors import ConfigError
from stepwell.hooks import Abort, Append, Cancel, Edit, Hooks, Pause, Skip
from stepwell.loop.halt import Halt
from stepwell.util.aio import call_user

log = logging.getLogger("stepwell")
T = TypeVar("T")
Action = Append | Skip | Pause | Cancel

_ALLOWED: dict[str, tuple[type, ...]] = {
    "prompt": (Edit, Cancel),
    "before_model": (Append,),
    "before_tool": (Edit, Skip, Pause),
    "after_tool": (Edit,),
    "turn_end": (Append, Pause),
}
_ONLY_AT_THE_TOP = ("prompt", "turn_end", "abort")


class HookRunner:
    def __init__(self, hooks: Hooks | Iterable[Hooks] = ()) -> None:
        self._points: dict[str, list[Callable[..., Any]]] = {point.name: [] for point in fields(Hooks)}
        for bundle in hooks if isinstance(hooks, Iterable) else [hooks]:
            if not isinstance(bundle, Hooks):
                raise ConfigError("hooks= takes Hooks(before_tool=...), or a list of those")
            for point, functions in self._points.items():
                given = getattr(bundle, point)
                several = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
                if not all(map(callable, several)):
                    raise ConfigError(f"Hooks({point}=...) takes a function, or a list of functions")
                functions.extend(several)

    def for_child(self) -> "HookRunner":
        """The hooks for a child session: those on tools and requests, but not those on the user's turn."""
        child = HookRunner()
        child._points |= {point: hooks for point, hooks in self._points.items() if point not in _ONLY_AT_THE_TOP}
        return child

    async def run(
        self, point: str, subject: T, *leading: Any, edit: Callable[[T, Any], T] | None = None
    ) -> tuple[T, list[Action]]:
        """The subject after all edits, and the other actions. Raises `Halt` if a hook aborts or fails."""
        actions: list[Action] = []
        for hook in self._points[point]:
            name = f"the {point} hook {getattr(hook, '__name__', type(hook).__name__)}"
            try:
                action = await call_user(hook, *leading, subject)
                if action is not None and not isinstance(action, (Abort, *_ALLOWED.get(point, ()))):
                    allowed = ", ".join(kind.__name__ for kind in (*_ALLOWED.get(point, ()), Abort))
                    raise TypeError(f"it returned {type(action).__name__}, not None or one of: {allowed}")
                if isinstance(action, Edit) and edit:
                    subject = edit(subject, action.value)
            except Exception as error:
                log.debug("%s failed", name, exc_info=True)
                raise Halt("aborted", f"{name} failed: {type(error).__name__}: {error}") from error
            if isinstance(action, Abort):
                raise Halt("aborted", action.reason or f"aborted by {name}")
            if isinstance(action, Action):
                actions.append(action)
            if isinstance(action, Skip | Cancel):
                break
        return subject, actions
