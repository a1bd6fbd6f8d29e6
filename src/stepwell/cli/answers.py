"""Telling how a turn ended."""

from stepwell import Result, ToolCall
from stepwell.cli.approval_prompt import visible
from stepwell.cli.event_printer import Progress, spelled
from stepwell.cli.screen import Screen


def show_answer(result: Result, progress: Progress) -> None:
    text = _whole(result)
    just_streamed = progress.out.is_terminal and progress.err.is_terminal and text.strip() == progress.said.strip()
    if not just_streamed:
        progress.out.line(text, "bold")


def show_caveat(result: Result, pending: list[ToolCall], screen: Screen) -> None:
    if result.status != "finished":
        screen.warn(f"No answer ({result.status}): {result.reason}.")
    elif result.reason:
        screen.warn(f"Not checked: {result.reason}.")
    for call in pending:
        screen.warn(f"Waiting: {visible(spelled(call))}")


def _whole(result: Result) -> str:
    """The text of a large table leaves out rows and columns, and an answer should not."""
    if ".." in result.text and hasattr(result.value, "to_string"):
        return str(result.value.to_string())
    return result.text
