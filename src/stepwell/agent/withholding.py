"""Which of a model's cells should not run: those that rest on imagined output, and those that only repeat."""

import re
from collections.abc import Sequence

from stepwell.cells import guesses
from stepwell.cells.fences import find_cells
from stepwell.events import Assigned, CallStarted, CellFinished, InputAdded, OptionsChanged, TurnResumed
from stepwell.log import CellRecord, View
from stepwell.loop.steps import Withheld
from stepwell.messages import ToolCall
from stepwell.prompt import observation
from stepwell.prompt.cell_syntax import normal_form

_GUESSED = (
    "Not run: you wrote this cell before you had seen the real output above, and any output in your own reply was "
    "made up. Go on from the real one, and use variables rather than typed values."
)
_READS_WHAT_MAY_CHANGE = re.compile(
    r"\b(time|now|today|history|uuid\d?|secrets|urandom|default_rng|open|listdir|iterdir|glob|read_\w+|load_table)\b"
)


def as_guess(call: ToolCall, code: str, view: View) -> Withheld | None:
    """For a later cell of a reply: whether the model wrote it as if it had seen what the earlier ones gave."""
    conversation, runs = view.conversation, view.history.runs
    position = [other.id for other in conversation.calls].index(call.id)
    earlier = [runs[other.id][-1] for other in conversation.calls[:position] if other.id in runs]
    if not earlier or view.turn is None:
        return None
    reply = next(message for message in reversed(conversation.messages) if message.role == "assistant")
    between = "" if reply.calls else "\n".join(cell.before for cell in find_cells(reply.text)[1 : position + 1])
    columns = (column for variable in view.namespace.variables.values() for column in variable.columns)
    known = "\n".join((view.turn.task, *columns, *(cell.started.code for cell in earlier)))
    shown = [at for at, cell in enumerate(earlier) if cell.finished.output.stdout.strip() or cell.finished.output.value]
    since_shown = [cell.started.code for cell in earlier[shown[0] + 1 :]] if shown else []
    is_typed = guesses.submits_typed_value("\n".join((*since_shown, code)))
    signs = (bool(shown), guesses.claims_output(between), is_typed)
    if sum(signs) > 1 or guesses.takes_value_from(between, code, "" if is_typed else known):
        return Withheld(_GUESSED)
    return None


def as_repetition(call: ToolCall, code: str, view: View, cap: int) -> Withheld | None:
    """Whether this very cell has run in this turn from the present state, so that its result is known."""
    cells: Sequence[CellRecord] = view.turn.cells if view.turn else ()
    form = normal_form(code)
    same = next((cell for cell in reversed(cells[-8:]) if normal_form(cell.started.code) == form), None)
    if same is None or _READS_WHAT_MAY_CHANGE.search(code) or not _nothing_changed_since(same, view):
        return None
    finished, error = same.finished, same.finished.output.error
    if finished.answer or finished.frame or (error and error.type == "WorkerDied"):
        return None
    if not error and call.id != view.conversation.calls[-1].id:
        return None  # Withholding it would stop the cells after it.
    advice = observation.SAME_FAILURE if error else observation.SAME_OUTPUT
    text = f"Not run, since its result is known.\n\n{observation.output(same, cap)}\n\n{advice}"
    return Withheld(text, digest=observation.output_digest(finished.output))


def _nothing_changed_since(cell: CellRecord, view: View) -> bool:
    for event in reversed(view.path):
        if event.id == cell.started.id:
            return True
        if isinstance(event, Assigned | InputAdded | OptionsChanged | TurnResumed | CallStarted):
            break
        if isinstance(event, CellFinished) and (event.notices or (event.commit and event.commit.delta)):
            break
    return False
