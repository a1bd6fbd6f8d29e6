"""Printing the answer of a turn, and the warnings that go with it."""

from stepwell import Result, ToolCall
from stepwell.cli.event_printer import EventPrinter
from stepwell.display.caveats import caveats
from stepwell.display.plain_text import spelled, visible
from stepwell.display.provenance_text import whole_text
from stepwell.display.screen import Screen


def show_answer(result: Result, printer: EventPrinter) -> None:
    """Draw the answer on a terminal, unless it has just been streamed there. A pipe gets all of its text."""
    from stepwell.display.answer_values import submitted_table

    out, value = printer.out, result.value
    if not out.is_terminal:
        out.line(whole_text(value) if ".." in result.text and hasattr(value, "to_string") else result.text)
    elif printer.err.is_terminal and result.text.strip() == printer.reply_text.strip():
        return
    elif isinstance(value, str):
        out.markdown(value, "" if "\n" in value else "bold")
    elif table := submitted_table(result):
        printer.show_table(table, out)
    else:
        out.line(result.text, "bold")


def show_caveats(result: Result, pending: list[ToolCall], screen: Screen) -> None:
    for sentence in caveats(result):
        screen.warn(sentence)
    for call in pending:
        screen.warn(f"Waiting: {visible(spelled(call))}")
