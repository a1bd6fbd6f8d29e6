"""The state that commands act on."""

import contextlib
from collections.abc import Mapping

from stepwell import ConfigError, Result, Session
from stepwell.display.plain_text import spend
from stepwell.display.screen import Screen

UNFINISHED = ("paused", "interrupted", "failed", "cancelled")


class Shell:
    """The session in use, which a fork replaces, and the screen that commands write to. `prefix` starts a command."""

    edits: Mapping[str, str | None] = {}
    """For the head after each edit, the head before it."""

    def __init__(self, session: Session, out: Screen, prefix: str = "/", default_model: str | None = None) -> None:
        self.session, self.out, self.prefix, self.default_model = session, out, prefix, default_model

    @property
    def model(self) -> str | None:
        return self.session.options.model or self.default_model

    def status(self) -> str:
        return f"{self.model or 'no model'} · {spend(self.session.usage)} · session {self.session.id[:8]}"

    def show_result(self, result: Result) -> None:
        self.out.line(result.text if result.status == "finished" else f"No answer ({result.status}): {result.reason}.")

    def edited_text(self, text: str) -> str | None:
        """Let the user change `text`. `None` means that they gave up."""
        raise ConfigError(f"Write the new code after the checkpoint: {self.prefix}edit CHECKPOINT CODE")

    def quietly(self) -> contextlib.AbstractContextManager[None]:
        """Inside this block the session's events are not shown, because the command reports on them."""
        return contextlib.nullcontext()

    def switch_to(self, session: Session) -> None:
        left, self.session = self.session, session
        left.close()
