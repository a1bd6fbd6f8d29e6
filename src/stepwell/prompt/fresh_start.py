"""Taking a repeated cell out of the conversation. A model that sees its own cell copies it, at any temperature."""

import re
from collections.abc import Iterator

from stepwell.events import CallFinished
from stepwell.log import CellRecord, View
from stepwell.log.conversation import PASSING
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
    lines = list(map(Line, view.conversation.messages, view.conversation.handles))
    of_this_turn = {cell.handle for cell in view.turn.cells} if view.turn else set()
    cells: list[CellRecord] = []
    withheld: list[str] = []
    starts: list[int] = []
    for start, handle in _latest_steps(lines):
        item = view.history.items[handle]
        if isinstance(item, CallFinished) and item.call.name == "python":
            withheld.append(item.digest)
        elif isinstance(item, CellRecord) and handle in of_this_turn and _is_fruitless(item, cells):
            cells.insert(0, item)
        else:
            break
        starts.append(start)
    results = {observation.output_digest(cell.finished.output) for cell in cells}
    if len(starts) < 2 or not results.issuperset(withheld):
        return None
    kept = cells[0] if cells[0].finished.commit else cells[-1]
    result = Line(Message(role="user", text=_result(kept, view, cap, answer_format)), kept.handle)
    told = [line for line in lines[starts[-1] :] if line.message.role == "user" and line.handle in (None, PASSING)]
    return [*lines[: starts[-1]], result, *told]


def _latest_steps(lines: list[Line]) -> Iterator[tuple[int, int]]:
    """From the last one back, while each has one result: where the step starts, and the handle of that result."""
    for at in range(len(lines) - 1, 0, -1):
        (message, handle), follows_a_reply = lines[at], lines[at - 1].message.role == "assistant"
        if handle is None or handle == PASSING:
            if follows_a_reply:
                return
        elif follows_a_reply or message.text.startswith((_FAILED, _RAN)):
            yield at - follows_a_reply, handle
        else:
            return


def _is_fruitless(cell: CellRecord, later: list[CellRecord]) -> bool:
    """Whether it and the later cells were all undone, or only showed its output again. A tool's call stays in sight."""
    finished = cell.finished
    if finished.answer or any(done.call.name != "submit" for done in cell.calls):
        return False
    if not finished.commit:
        return not any(other.finished.commit for other in later)
    return not finished.output.error and all(
        other.finished.commit
        and not other.finished.commit.delta
        and observation.output_digest(other.finished.output) == observation.output_digest(finished.output)
        and normal_form(other.started.code) == normal_form(cell.started.code)
        for other in later
    )


def _result(cell: CellRecord, view: View, cap: int, answer_format: str) -> str:
    if cell.finished.commit:
        return paragraphs(_RAN, cell.observation, _GO_ON, answer_format)
    shown, error = observation.output(cell, cap), cell.finished.output.error
    if error and error.type == "SyntaxError":  # Of such a line, nothing is worth copying.
        shown = re.sub(r"(?m)^  .*\n", "", shown)
    advice = [hint for hint in observation.hints(cell, view) if hint != observation.SAME_FAILURE]
    return paragraphs(_FAILED, shown, *observation.warning_lines(cell, view), *advice, _ANOTHER_WAY)
