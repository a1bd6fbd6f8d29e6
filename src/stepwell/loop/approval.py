"""Which calls need approval, and asking for it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from stepwell.errors import ConfigError
from stepwell.hooks import Deny, Pause
from stepwell.loop.halt import Halt
from stepwell.messages import ToolCall
from stepwell.util.aio import call_user

Decision = Literal["approve", "deny", "pause", "quit"] | bool | Deny | Pause
Approve = Callable[[ToolCall], Decision | Awaitable[Decision]]
Rules = Literal["all"] | Mapping[str, str] | Iterable[tuple[str, str]]


def parse_rules(rules: Rules) -> tuple[tuple[str, str], ...]:
    if rules == "all":
        return (("*", "ask"),)
    if isinstance(rules, str):
        raise ConfigError(f'approval= takes "all" or rules such as {{"send_*": "ask"}}, not {rules!r}')
    pairs = tuple((pattern, rule) for pattern, rule in (rules.items() if isinstance(rules, Mapping) else rules))
    for pattern, rule in pairs:
        if rule not in ("allow", "ask", "deny"):
            raise ConfigError(f"the approval rule for {pattern!r} is {rule!r}; use allow, ask or deny")
    return pairs


def rule_for(name: str, rules: Sequence[tuple[str, str]], needs_approval: bool) -> str:
    """Find the rule for a tool. The first that matches overrides the tool's own `approval` flag."""
    default = "ask" if needs_approval else "allow"
    return next((rule for pattern, rule in rules if fnmatchcase(name, pattern)), default)


def interpret(decision: object) -> Deny | Pause | None:
    """Read the user's decision; `None` is approval. Anything that is not clearly a decision stops the turn."""
    if isinstance(decision, Deny | Pause):
        return decision
    if decision is True or decision == "approve":
        return None
    if decision is False or decision == "deny":
        return Deny()
    if decision == "pause":
        return Pause()
    if decision == "quit":
        raise Halt("cancelled", "the user quit when asked for approval")
    raise Halt("aborted", f"approve returned {decision!r}, not approve, deny, pause or quit")


class Approver:
    """Puts calls to the user's callback, one at a time across a session and its children."""

    def __init__(self, callback: Approve | None) -> None:
        self.callback = callback
        self.lock = asyncio.Lock()

    async def ask(self, call: ToolCall) -> Deny | Pause | None:
        if self.callback is None:
            return Deny("it needs approval, and the session has no approve callback")
        try:
            decision = await call_user(self.callback, call)
        except Exception as error:
            raise Halt("aborted", f"approve failed: {type(error).__name__}: {error}") from error
        return interpret(decision)
