"""A lineage and the report of a replay or an edit, as text on a screen."""

from typing import TYPE_CHECKING, Any

from stepwell.display.caveats import caveats
from stepwell.display.plain_text import counted, one_line, spelled
from stepwell.display.screen import Screen
from stepwell.util.text import listed

if TYPE_CHECKING:
    from stepwell import ReplayReport, Transcript

_AUTHORS = {"user": "your cell", "model": "the model's cell", "host": "loads an input"}
_MOST_CALLS = 20


def show_lineage(transcript: "Transcript", name: str | None, screen: Screen) -> None:
    """Show the inputs, cells and calls behind a variable, a file or the latest answer, and any reason to doubt it."""
    lineage = transcript.why(name)
    counts = ((len(lineage.inputs), "input"), (len(lineage.cells), "cell"), (len(lineage.calls), "call"))
    origin = ", ".join(counted(count, noun) for count, noun in counts if count)
    nothing = "no cell: it was given to the session" if name else "no cell: it is only the model's word"
    screen.line(f"{one_line(name) or 'The latest answer'} comes from {origin or nothing}.", "bold")
    if name and not origin and transcript.result():
        screen.line("If it holds the latest answer, `why` with no name traces that.")
    if stale := transcript.stale().get(name or ""):
        screen.warn(f"It is stale: {stale}.")
    if name is None and (result := transcript.result()) and result.status == "finished":
        for sentence in caveats(result):
            screen.warn(sentence)
    for source, digest in lineage.hashes.items():
        screen.line(f"Input {one_line(source)}" + (f" (hash {digest[:16]})" if digest else ""), "cyan")
    for cell in lineage.cells:
        screen.note(f"{cell.checkpoint[:8]} · {_AUTHORS.get(cell.author, 'a cell')}{' · undone' * cell.undone}")
        screen.code(cell.code)
    for call in lineage.calls[:_MOST_CALLS]:
        screen.line(f"Call {one_line(spelled(call, 300))}", "cyan")
    if more := lineage.calls[_MOST_CALLS:]:
        screen.note(f"{counted(len(more), 'more call')}, of {listed(list(dict.fromkeys(call.name for call in more)))}")


def show_replay(report: "ReplayReport", screen: Screen, *, turns: bool = True) -> None:
    """Show the cells that differ or fail, and each question with its old and new answer."""
    for divergence in report.divergences:
        screen.line(str(divergence), "red")
        if divergence.code:
            screen.code(divergence.code)
    for turn in report.turns if turns else ():
        screen.line(f"? {turn.question}", "bold cyan")
        screen.line(_labelled("old", turn.before))
        if turn.state == "stale":
            screen.line(f"  stale: {turn.reason}", "yellow")
        else:
            screen.line(_labelled("new", turn.after), "bold" * (turn.state == "changed"))


def whole_text(value: Any) -> str:
    """Give all of a table, since its usual text leaves out the middle of a large one."""
    return str(
        value.to_string() if type(value).__module__.startswith("pandas") and hasattr(value, "to_string") else value
    )


def _labelled(label: str, value: Any) -> str:
    return f"  {label}:   " + whole_text(value).replace("\n", "\n" + " " * 9)
