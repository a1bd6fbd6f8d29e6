"""The texts that a model could have copied a value from: what steps showed, and what the user said."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stepwell.events import Assigned, CallFinished, CellFinished, ContextReset, LoggedEvent, Told, TurnStarted
from stepwell.log import View
from stepwell.log.lineage.cell_access import OUTPUT
from stepwell.log.lineage.statements import called
from stepwell.log.lineage.typed import statements_behind
from stepwell.log.lineage.versions import StepNode, Version
from stepwell.schema.state import Output, Variable
from stepwell.util.text import clip

_MOST_CHARS = 200_000
_PRINTS = frozenset(("print", "display"))
_OVERVIEWS = frozenset(("head", "tail", "sample", "info", "describe", "dtypes", "columns", "shape"))
_RANKS = re.compile("sort|nlargest|nsmallest|group|value_counts|pivot|agg|corr|rank|sql|query")


@dataclass(frozen=True)
class ShownText:
    key: str
    """What was shown: `OUTPUT`, a variable by its summary, or `:code`."""
    text: str
    is_result: bool
    """Whether it is an output or a whole value, rather than a summary that shows samples."""
    node: StepNode | None = None
    version: Version | None = None
    call: CallFinished | None = None


def shown_by(event: LoggedEvent, view: View) -> list[ShownText]:
    if isinstance(event, CallFinished) and not event.cell and event.call.name != "python" and event.outcome == "ok":
        return [ShownText(OUTPUT, clip(event.whole or event.text, _MOST_CHARS), True, call=event)]
    if not isinstance(event, Assigned | CellFinished):
        return []
    node = view.graph.nodes[event.cell if isinstance(event, CellFinished) else event.id]
    is_loading = bool(node.cell and node.cell.started.author == "host")
    variables = event.commit.variables if event.commit else {}
    shown = [
        ShownText(name, _summary(summary), summary.whole and not is_loading, node, node.writes.get(name))
        for name, summary in variables.items()
        if summary and name in node.writes
    ]
    if cell := node.cell:
        output = node.writes.get(OUTPUT)
        shown.insert(0, ShownText(OUTPUT, printed(cell.finished.output), not is_loading, node, output))
        shown += [] if node.by_model or is_loading else [ShownText(":code", cell.started.code, False, node)]
    return [one for one in shown if one.text]


def is_overview(shown: ShownText) -> bool:
    """Whether it only shows what a table looks like, as `head()` does of one that was neither sorted nor grouped."""
    if not shown.is_result:
        return True
    if shown.key != OUTPUT or shown.version is None:
        return False
    own = statements_behind(shown.version)
    printing = (call for one in own for call in one.names.calls if called(call) in ("print", "display"))
    values = [arg for call in printing for arg in call.args if not isinstance(arg, ast.Constant)]
    values += [one.node.value for one in own if isinstance(one.node, ast.Expr) and not _PRINTS & one.names.loads]
    calls = (call for step in shown.version.ancestry() for one in statements_behind(step) for call in one.names.calls)
    return bool(values) and all(map(_looks_at, values)) and not any(_RANKS.match(called(call)) for call in calls)


def _looks_at(value: ast.expr) -> bool:
    method = value.func if isinstance(value, ast.Call) else value
    return isinstance(method, ast.Attribute) and method.attr in _OVERVIEWS and isinstance(method.value, ast.Name)


def shown_until(view: View, end: str | None = None) -> Iterator[ShownText]:
    """Latest first, from the event `end` or else from the end of the path."""
    events = reversed(view.path)
    if end:
        next(event for event in events if event.id == end)
    for event in events:
        yield from shown_by(event, view)


def printed(output: Output) -> str:
    return clip("\n".join(filter(None, (output.stdout, output.value))), _MOST_CHARS)


def _summary(summary: Variable) -> str:
    return (
        summary.preview if summary.whole else "\n".join((summary.size, summary.shape, summary.preview, summary.profile))
    )


def said(view: View, *, latest: bool = False) -> str:
    """The user's own words on this path or, with `latest`, the instructions and the latest question."""
    texts = [view.options.instructions]
    if latest:
        return "\n".join([*texts, view.turn.started.prompt if view.turn else ""])
    for event in view.path:
        if isinstance(event, TurnStarted):
            texts.append(event.prompt)
        elif isinstance(event, Told) and event.cause in ("hook", "before_model"):
            texts.append(event.text)
        elif isinstance(event, ContextReset) and event.cause in ("import", "edit"):
            texts += [message.text for message in event.messages if message.role != "assistant"]
    return "\n".join(texts)
