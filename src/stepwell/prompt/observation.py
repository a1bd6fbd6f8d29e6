"""What the model is told of a cell, and of what happened between its turns."""

import json
import re
from collections.abc import Mapping

from stepwell.events import CallFinished
from stepwell.log import CellRecord, View
from stepwell.prompt import mending, variables
from stepwell.prompt.cell_syntax import normal_form
from stepwell.prompt.render import paragraphs
from stepwell.schema.state import FILE_PREFIX, Output
from stepwell.util.text import clip, digest, listed

_CELLS_TOLD = 8
_HAD_EFFECT = ("ok", "error", "unknown", "cancelled")
SAME_FAILURE = "An earlier cell failed in just this way. Do not send that line again; write it another way."
SAME_OUTPUT = (
    "You have run this same cell before, with the same output. Do not send it again. "
    "If that output answers the question, call submit(...) with the result now; if not, try another way."
)


def observe(cell: CellRecord, view: View, cap: int, *, offer_mending: bool = False) -> str:
    """The result of the model's own cell, in at most about `cap` characters."""
    finished, previews = cell.finished, view.options.previews
    warnings = clip("\n".join(warning_lines(cell, view)), cap // 3)
    lines = (*_remarks(cell, offer_mending), *hints(cell, view), *_staleness(cell, view), *finished.notices)
    remarks = clip("\n".join(lines), cap // 3)
    changed = variables.changed_by_cell(finished.commit.variables, previews, cap // 3) if finished.commit else ""
    shown = output(cell, cap - len(warnings) - len(remarks) - len(changed))
    if finished.answer:
        return paragraphs(shown, warnings, changed, remarks, "The answer was submitted.")
    return paragraphs(shown or "The cell ran and printed nothing.", warnings, changed, remarks)


def warning_lines(cell: CellRecord, view: View) -> list[str]:
    """What the cell's filters, joins and conversions did to the data."""
    with_values = view.options.previews == "values"
    return [f"Warning: {warning if with_values else warning.message}" for warning in cell.finished.output.warnings]


def output(cell: CellRecord, cap: int) -> str:
    shown, error = cell.finished.output, cell.finished.output.error
    fields = {
        "stdout": shown.stdout.rstrip("\n"),
        "value": shown.value or "",
        "stderr": shown.stderr.rstrip("\n"),
        "error": (error.traceback.rstrip("\n") or f"{error.type}: {error.message}") if error else "",
    }
    if error:  # A library's long warning must not crowd out the cause.
        fields["stderr"] = clip(fields["stderr"], cap // 4, f"history[{cell.handle}].stderr")
    fields = _fitted(fields, cap - 40, cell.handle)
    printed = "\n".join(filter(None, (fields["stdout"], fields["value"])))
    return paragraphs(
        printed and f"Output:\n{printed}",
        fields["stderr"] and f"Stderr:\n{fields['stderr']}",
        fields["error"] and f"Error:\n{fields['error']}",
    )


def output_digest(output: Output) -> str:
    return digest(output.stdout, output.value or "", output.error.message if output.error else "")


def _fitted(fields: dict[str, str], room: int, handle: int) -> dict[str, str]:
    """Short fields stay whole, and the long ones share what is left."""
    fitted = {}
    for position, name in enumerate(sorted(fields, key=lambda name: len(fields[name]))):
        fitted[name] = clip(fields[name], room // (len(fields) - position), f"history[{handle}].{name}")
        room -= len(fitted[name])
    return fitted


def _remarks(cell: CellRecord, offer_mending: bool) -> list[str]:
    finished, remarks = cell.finished, []
    if count := len(finished.output.images):
        remarks.append(f"The cell drew {count} figure{'s' * (count > 1)}, which the user can see.")
    if finished.commit:
        written = [
            f"{key.removeprefix(FILE_PREFIX)!r} ({entry.size:,} bytes)"
            for key, entry in finished.commit.delta.items()
            if entry and key.startswith(FILE_PREFIX)
        ]
        return [*remarks, f"Files written: {listed(written)}."] if written else remarks
    advice = mending.offer(cell) if offer_mending else ""
    if finished.undone:
        remarks.append(f"The whole cell was undone, with its changes to: {listed(finished.undone, 30)}.")
        advice = advice or "Fix it, and send all of it."
    else:
        remarks.append("The cell was undone; variables and files are as they were before it.")
    remarks[-1] += advice and f" {advice}"
    if calls := [call for call in cell.calls if call.outcome in _HAD_EFFECT and call.call.name != "submit"]:
        remarks.append(
            f"These calls had already happened and were not undone; history[{cell.handle}].calls has their "
            f"results: {listed([call_text(call) for call in calls])}."
        )
    return remarks


def _staleness(cell: CellRecord, view: View) -> list[str]:
    node = view.graph.nodes[cell.started.id]
    return list(filter(None, [_stale_line(node.used_stale | node.made_stale)]))


def _stale_line(stale: Mapping[str, str]) -> str:
    reasons = [f"`{name}` ({reason})" for name, reason in stale.items()]
    return f"Stale, so compute again before you rely on it: {listed(reasons, 5)}." if stale else ""


def hints(cell: CellRecord, view: View) -> list[str]:
    """Advice for the mistakes that a traceback does not explain."""
    error, advice = cell.finished.output.error, []
    in_turn = view.turn.cells[-4:] if cell.started.author == "model" and view.turn else ()
    earlier = [other for other in in_turn if other is not cell]
    if error is None:
        return [SAME_OUTPUT] if any(_repeats(cell, other) for other in earlier) else []
    tables = [added.variable for added in view.namespace.inputs.values() if added.variable in view.namespace.variables]
    if error.type == "FileNotFoundError" and tables:
        advice.append(f"Do not read a file: the data is already loaded as {listed([f'`{name}`' for name in tables])}.")
    failure = earlier[-1].finished.output.error if earlier and not earlier[-1].finished.suspended else None
    if failure and (failure.type, failure.message) == (error.type, error.message):
        advice.append(SAME_FAILURE)
    return advice


def _repeats(cell: CellRecord, earlier: CellRecord) -> bool:
    now, before = cell.finished.output, earlier.finished.output
    if cell.progress or cell.calls or cell.finished.answer or cell.started.author != "model":
        return False
    same_output = (now.stdout, now.value, now.error) == (before.stdout, before.value, before.error)
    return same_output and normal_form(cell.started.code) == normal_form(earlier.started.code)


def call_text(event: CallFinished) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in event.call.arguments.items())
    arguments = ", ".join(pairs)
    text = f"{event.call.name}({arguments if len(arguments) <= 100 else arguments[:97] + '...'})"
    return text if event.outcome == "ok" else f"{text} [{event.outcome}]"


def news(view: View, cap: int) -> str:
    """What the model has not been told yet: at the start, that is the whole namespace."""
    conversation, previews = view.conversation, view.options.previews
    cells = [text for cell in conversation.news.cells[-_CELLS_TOLD:] if (text := _outside_cell(cell, view, cap // 4))]
    names = conversation.news.names if conversation.introduced else None
    return paragraphs(
        clip(paragraphs(*cells), cap // 2, "history"),
        clip("\n".join(conversation.news.notices), cap // 4),
        "" if conversation.introduced else files(view, cap // 8),
        variables.describe(view.namespace, previews, cap, names),
        _stale_line(view.graph.stale()) if names is None or names else "",
    )


def _outside_cell(cell: CellRecord, view: View, cap: int) -> str:
    previews = view.options.previews
    if cell.started.author == "host":
        # The lines name the variable rather than its file, which a model would take as a cue to read it again.
        told = cell.finished.output.stdout.strip()
        for name, added in view.namespace.inputs.items():
            told = re.sub(rf"(?m)^{re.escape(name)}(?=[:,])", added.variable, told) if added.variable else told
        return clip(told, cap, f"history[{cell.handle}].stdout") if previews != "off" else ""
    code = clip(cell.started.code.strip(), cap, f"history[{cell.handle}].code")
    undone = "" if cell.finished.commit else ", which was undone"
    shown = output(cell, cap) if previews == "values" else ""
    return "\n".join(
        filter(None, (f"The user ran this cell{undone}:\n```python\n{code}\n```", shown, *warning_lines(cell, view)))
    )


def files(view: View, cap: int) -> str:
    """List the files, except those of loaded tables: a model would read them again, without `load_table`."""
    names = [name for name, added in view.namespace.inputs.items() if not added.variable]
    names += view.namespace.files()
    return clip(f"Files in the working folder: {listed(list(map(repr, names)), 50)}", cap) if names else ""


def notes(view: View, cap: int) -> str:
    kept = view.namespace.notes
    lines = [f"{key}: {clip(text, max(cap // len(kept), 200), 'history')}" for key, text in kept.items()]
    return "Your notes:\n" + clip("\n".join(lines), cap, "history") if lines else ""
