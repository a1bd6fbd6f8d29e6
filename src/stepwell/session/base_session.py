"""What `Session` and `AsyncSession` share: their arguments, and what can be read at any time from any thread."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Never, Self

from stepwell.agent.attempt_branches import was_cut_between_attempts
from stepwell.agent.results import Result
from stepwell.events import Noticed, Options, new_id
from stepwell.hooks import Hooks
from stepwell.log.journal import Observer
from stepwell.loop.approval import Approve, Rules
from stepwell.messages import Message, ToolCall, Usage
from stepwell.models.base import Model
from stepwell.schema.settings import Limits, ModelSettings, ModeName, OnError, Previews, PromptName, Sandbox
from stepwell.session import opening
from stepwell.session.arguments import Data, Paths, StrPath, sort_arguments
from stepwell.session.transcript import Transcript
from stepwell.session.wiring import Runtime
from stepwell.store import Store

Opener = Callable[[], Awaitable[Runtime]]


class BaseSession:
    def __init__(
        self,
        model: str | Model | None = None,
        *,
        store: StrPath | Store | None = None,
        data: Data | None = None,
        files: Paths | None = None,
        bindings: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        messages: Iterable[Message | Mapping[str, Any]] | None = None,
        mode: ModeName | None = None,
        cheap_model: str | Model | None = None,
        recovery_model: str | Model | None = None,
        settings: ModelSettings | None = None,
        instructions: str | None = None,
        tools: Iterable[Any] | None = None,
        approval: Rules | None = None,
        prompt: PromptName | None = None,
        previews: Previews | None = None,
        on_error: OnError | None = None,
        limits: Limits | None = None,
        sandbox: Sandbox | str | None = None,
        hooks: Hooks | Iterable[Hooks] | None = None,
        approve: Approve | None = None,
        observers: Iterable[Observer] | None = None,
        skills: Any = None,
        profile: str | None = None,
        labels: Mapping[str, str] | None = None,
        clock: Callable[[], datetime] | None = None,
        **unknown: Never,
    ) -> None:
        """Start a new session. All arguments are optional, and docs/sessions.md explains each."""
        self._open_with(partial(opening.start, new_id(), sort_arguments(locals())))

    @classmethod
    def resume(
        cls,
        id: str | None = None,
        *,
        model: str | Model | None = None,
        store: StrPath | Store | None = None,
        data: Data | None = None,
        files: Paths | None = None,
        bindings: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        messages: Iterable[Message | Mapping[str, Any]] | None = None,
        mode: ModeName | None = None,
        cheap_model: str | Model | None = None,
        recovery_model: str | Model | None = None,
        settings: ModelSettings | None = None,
        instructions: str | None = None,
        tools: Iterable[Any] | None = None,
        approval: Rules | None = None,
        prompt: PromptName | None = None,
        previews: Previews | None = None,
        on_error: OnError | None = None,
        limits: Limits | None = None,
        sandbox: Sandbox | str | None = None,
        hooks: Hooks | Iterable[Hooks] | None = None,
        approve: Approve | None = None,
        observers: Iterable[Observer] | None = None,
        skills: Any = None,
        profile: str | None = None,
        labels: Mapping[str, str] | None = None,
        clock: Callable[[], datetime] | None = None,
        **unknown: Never,
    ) -> Self:
        """Go on with a session, by id or prefix, or with the latest. Pass callables and secrets again."""
        return cls.__new__(cls)._open_with(partial(opening.resume, id, sort_arguments(locals())))

    def fork(self, checkpoint: str | None = None) -> Self:
        """A new session that goes on from a checkpoint, by default the head."""
        target = checkpoint or (None if self._busy else self.head)
        return type(self).__new__(type(self))._open_with(partial(opening.fork, self._runtime, new_id(), target))

    def _open_with(self, opener: Opener) -> Self:
        raise NotImplementedError

    @property
    def _runtime(self) -> Runtime:
        raise NotImplementedError

    @property
    def _busy(self) -> bool:
        raise NotImplementedError

    @property
    def id(self) -> str:
        return self._runtime.journal.tree.session

    @property
    def head(self) -> str:
        """The current checkpoint."""
        view = self._runtime.view.recent
        cell = view.history.open_cell
        return (cell.started.parent if cell else view.head) or ""

    @property
    def status(self) -> str:
        """`running`, `idle` before the first question, `interrupted`, `failed`, or the latest result's status."""
        turn = self._runtime.view.turn
        if self._busy:
            return "running"
        if was_cut_between_attempts(self._runtime.journal):
            return "interrupted"
        return "idle" if turn is None else turn.ended.status if turn.ended else "interrupted"

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that await approval."""
        turn = self._runtime.view.turn
        return [decided.call for decided in turn.waiting.values()] if turn and turn.is_open else []

    @property
    def result(self) -> Result | None:
        """The result of the latest turn, such as the one that `stream` has just ended."""
        return self._runtime.result

    @property
    def usage(self) -> Usage:
        """All that the session has spent: on every branch, and through its children."""
        return self._runtime.journal.tree.totals.usage

    @property
    def title(self) -> str:
        return self._runtime.journal.tree.totals.title

    @property
    def messages(self) -> list[Message]:
        """The conversation as the model sees it."""
        return list(self._runtime.view.conversation.messages)

    @property
    def notices(self) -> list[str]:
        """What the runtime has had to say on this path, such as of a variable that it could not restore."""
        return [event.text for event in self._runtime.view.path if isinstance(event, Noticed)]

    @property
    def options(self) -> Options:
        return self._runtime.options

    @property
    def store(self) -> Store:
        return self._runtime.store

    @property
    def confinement(self) -> dict[str, str]:
        """What the kernel enforces on the worker."""
        return dict(self._runtime.executor.interpreter.confinement)

    def transcript(self, checkpoint: str | None = None) -> Transcript:
        return Transcript(self.id, store=self.store, checkpoint=checkpoint)
