"""Taking a repeated cell out of the conversation. A model that sees its own cell copies it, at any temperature."""

import re
from itertools import takewhile

from stepwell.log import CellRecord, View
from stepwell.messages import Message
from stepwell.prompt import observation
from stepwell.prompt.cell_syntax import normal_form
from stepwell.prompt.compaction import Line
from stepwell.prompt.render import paragraphs

_FAILED = "A cell has been tried. It failed and was undone."
_ANOTHER_WAY = "Write the whole cell anew, in short lines and in a way that avoids this error."
_RAN = "A cell has run, and its variables are kept."
_GO_ON = "Do not compute that again. If it answers the question, write one short cell that submits those variables."


def without_repetition(view: View, cap: int, answer_format: str) -> list[Line] | None:
    """The conversation with the latest fruitless replies replaced by their result; `None` if none can go."""
    conversation = view.conversation
    lines = list(map(Line, conversation.messages, conversation.handles))
    cells = _fruitless(view.turn.cells if view.turn else [])
    handles = {cell.handle for cell in cells}
    start = next((at for at, line in enumerate(lines) if line.handle in handles and _begins_a_step(lines, at)), None)
    if start is None or not any(line.message.role == "assistant" for line in lines[start - 1 :]):
        return None
    start -= lines[start - 1].message.role == "assistant"
    last = cells[-1]
    if last.finished.commit:
        text = paragraphs(_RAN, cells[0].observation, _GO_ON, answer_format)
    else:
        shown, error = observation.output(last, cap), last.finished.output.error
        if error and error.type == "SyntaxError":  # Of such a line, nothing is worth copying.
            shown = re.sub(r"(?m)^  .*\n", "", shown)
        text = paragraphs(_FAILED, shown, *observation.warning_lines(last, view), _ANOTHER_WAY)
    told = [line for line in lines[start:] if line.message.role == "user" and line.handle is None]
    return [*lines[:start], Line(Message(role="user", text=text), last.handle), *told]


def _fruitless(cells: list[CellRecord]) -> list[CellRecord]:
    """The last cells, while they all failed or are all the same. One that called a tool has to stay in sight."""

    def is_like_the_last(cell: CellRecord) -> bool:
        if any(done.call.name != "submit" for done in cell.calls) or cell.finished.answer:
            return False
        if not cells[-1].finished.commit:
            return not cell.finished.commit
        return bool(cell.finished.commit) and normal_form(cell.started.code) == normal_form(cells[-1].started.code)

    return list(takewhile(is_like_the_last, reversed(cells)))[::-1]


def _begins_a_step(lines: list[Line], at: int) -> bool:
    """Whether this is the first result of a reply, or what took the place of earlier replies."""
    return at > 0 and (lines[at - 1].message.role == "assistant" or lines[at].message.text.startswith((_FAILED, _RAN)))
