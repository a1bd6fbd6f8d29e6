"""A program as a Python script, in the cells that editors know by `# %%`."""

from stepwell.agent.results import Cell
from stepwell.display.plain_text import counted
from stepwell.export.program import Code, Program, Text
from stepwell.export.source_edits import comment
from stepwell.export.timeline import Timeline
from stepwell.util.text import clip

_OUTPUT_CHARS = 2000
# Behind this, no line can pass for a cell marker or a directive.
_QUOTED = "# | "
# The first two lines are ours, since Python looks there for the name of an encoding.
_HEADER = """\
# Exported from the stepwell session {id}.
# This code runs unconfined, with all your rights. Read it before you run it.
#
"""


def script(timeline: Timeline, program: Program) -> str:
    header = _HEADER.format(id=comment(timeline.transcript.id, "")) + comment(timeline.title, _QUOTED)
    parts = [_code(part) if isinstance(part, Code) else _text(part) for part in program.parts]
    return "\n\n".join(filter(None, [header, program.setup, *parts])) + "\n"


def _text(text: Text) -> str:
    label = text.label and (f"# ==== {text.label} ====" if text.heading else f"# {text.label}:")
    return "\n".join(filter(None, (label, comment(text.body, _QUOTED), comment(text.listing, _QUOTED))))


def _code(code: Code) -> str:
    return "\n".join(filter(None, ("# %%", code.source, _output(code.cell) if code.cell else "")))


def _output(cell: Cell) -> str:
    error = cell.error and f"{cell.error.type}: {cell.error.message}"
    figures = f"[{counted(len(cell.images), 'figure')}]" if cell.images else None
    shown = "\n".join(text.rstrip("\n") for text in (cell.stdout, cell.stderr, cell.value, figures, error) if text)
    return shown and f"\n# Output in the session:\n{comment(clip(shown, _OUTPUT_CHARS), _QUOTED)}"
