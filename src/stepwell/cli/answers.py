"""Printing the answer of a turn, and the warnings that go with it."""

from stepwell import Result, ToolCall
from stepwell.cli.event_printer import EventPrinter
from stepwell.display.plain_text import spelled, visible
from stepwell.display.screen import Screen


def show_answer(result: Result, printer: EventPrinter) -> None:
    text = _whole(result)
    just_streamed = printer.out.is_terminal and printer.err.is_terminal and text.strip() == printer.reply_text.strip()
    if not just_streamed:
        printer.out.line(text, "bold")


def show_caveat(result: Result, pending: list[ToolCall], screen: Screen) -> None:
    if result.status != "finished":
        screen.warn(f"No answer ({result.status}): {result.reason}.")
    elif result.reason:
        screen.warn(f"Not checked: {result.reason}.")
    for call in pending:
        screen.warn(f"Waiting: {visible(spelled(call))}")


def _whole(result: Result) -> str:
    """Give all of a table, since `result.text` leaves out the middle of a large one."""
    if ".." in result.text and hasattr(result.value, "to_string"):
        return str(result.value.to_string())
    return result.text
