"""Completion and help for code that is being typed. The worker works them out, and changes nothing."""

import asyncio
import contextlib
from dataclasses import dataclass

from stepwell.cells.executor import CellExecutor
from stepwell.errors import ConfigError, WorkerError
from stepwell.util.text import printable
from stepwell.worker.operations import TargetState
from stepwell.worker.worker import RequestFailed
from stepwell_sandbox.wire.protocol import CompleteRequest, InspectRequest, ReplyT, WireRequest

_MOST_MATCHES = 1000
_HELP_CHARS = 100_000


@dataclass(frozen=True)
class Completions:
    """Each of `matches` can take the place of `code[start:end]`."""

    start: int
    end: int
    matches: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    """What each match is: instance, function, class, module, property, param, key, path, keyword or magic."""


async def complete(executor: CellExecutor | None, code: str, cursor: int | None) -> Completions:
    """Without an executor, as for a session that is busy, there are no matches."""
    end = _checked_cursor(code, cursor)
    if not (executor and (reply := await _ask(executor, code, CompleteRequest(_same_length(code[:end]))))):
        return Completions(end, end)
    pairs = list(zip(reply.matches, reply.types, strict=False))[:_MOST_MATCHES]
    shown = {text: kind for text, kind in pairs if executor.journal.masker.mask(text) == text}
    return Completions(min(max(reply.start, 0), end), end, tuple(shown), tuple(shown.values()))


async def inspect(executor: CellExecutor | None, code: str, cursor: int | None) -> str:
    at = _checked_cursor(code, cursor)
    if not (executor and (reply := await _ask(executor, code, InspectRequest(_same_length(code), at)))):
        return ""
    return executor.journal.masker.mask(printable(reply.text[:_HELP_CHARS]))


async def _ask(executor: CellExecutor, code: str, request: WireRequest[ReplyT]) -> ReplyT | None:
    """An editor cancels a request whenever the user types on. That must not end the worker, so the request goes on."""

    async def quietly(target: TargetState) -> ReplyT | None:
        with contextlib.suppress(RequestFailed, WorkerError):
            return await executor.interpreter.ask(target, request)
        return None

    if len(code) > executor.journal.view.options.limits.code_chars:
        return None
    return await asyncio.shield(quietly(executor.target()))


def _checked_cursor(code: object, cursor: object) -> int:
    if not isinstance(code, str):
        raise ConfigError(f"code must be text, not {type(code).__name__}")
    if cursor is None:
        return len(code)
    if not isinstance(cursor, int) or not 0 <= cursor <= len(code):
        raise ConfigError(f"cursor must be a position in the code, from 0 to {len(code)}, not {cursor!r}")
    return cursor


def _same_length(code: str) -> str:
    """A lone surrogate would be sent as its escape, which would move the cursor."""
    return code.encode(errors="replace").decode()
