"""An answer that is probably wrong goes back to the model once: a NaN, or one that rests on an unseen warning."""

import re
from collections.abc import Iterator
from typing import Any

from stepwell.events import Told
from stepwell.log import View
from stepwell.prompt.observation import warning_lines
from stepwell.prompt.render import paragraphs
from stepwell.util.text import listed

_NOT_NUMBERS = frozenset(("nan", "inf", "-inf", "NaN", "Infinity", "-Infinity", "NaT", "<NA>"))
_MOST_ITEMS = 1000
_CAUSES = (
    "The usual causes are a filter that matched no row (check the spelling, case and type of the value), "
    "missing values, and a division by zero."
)


def second_look(value: Any, view: View) -> Told | None:
    turn = view.turn
    assert turn is not None
    missing = "" if turn.told["not_a_number"] else not_a_number(value)
    unseen = "" if turn.told["data_warning"] else "\n".join(_unseen_warnings(view))
    if not (missing or unseen):
        return None
    text = paragraphs(
        missing and f"The answer is not accepted yet: {missing}. {_CAUSES}",
        unseen and ("" if missing else "The answer is not accepted yet, since you had not seen this:\n") + unseen,
        "Your variables are kept. Correct the step and submit again; or, if it is as intended, submit the same value.",
    )
    return Told(text=text, cause="not_a_number" if missing else "data_warning")


def not_a_number(value: Any) -> str:
    """Say which parts of an answer are NaN or infinite. A table may have gaps, but not a column of nothing else."""
    return listed([f"{place} is {what}" for place, what in _gaps(value, "the value", 0)], 5)


def _gaps(value: Any, place: str, depth: int) -> Iterator[tuple[str, str]]:
    if hasattr(value, "isna") and getattr(value, "ndim", None):
        empty = value.isna().all() if len(value) else None
        if value.ndim == 2 and empty is not None:
            yield from ((f"the column {name}", "all NaN") for name, is_empty in empty.items() if is_empty)
        elif empty:
            yield place, "all NaN"
    elif getattr(value, "ndim", 0) == 1 and len(value) <= _MOST_ITEMS:
        yield from _gaps(list(value), place, depth)
    elif isinstance(value, list | tuple) and value and all(isinstance(row, dict) for row in value):
        names = [name for name in value[0] if all(_spelling(row.get(name)) for row in value)]
        yield from ((f"{name} in every row", _spelling(value[0][name])) for name in names)
    elif isinstance(value, dict | list | tuple):
        if depth < 8 and len(value) <= _MOST_ITEMS:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(value, dict) or "inf" not in _spelling(item):  # A list of bounds may end in one.
                    yield from _gaps(item, f"{place}[{key!r}]", depth + 1)
    elif spelling := _spelling(value):
        yield place, spelling


def _spelling(value: Any) -> str:
    """How a value that is no number is written; empty for all others."""
    if isinstance(value, str | bytes | int) or getattr(value, "ndim", None):
        return ""
    return text if (text := str(value)) in _NOT_NUMBERS else ""


def _unseen_warnings(view: View) -> list[str]:
    """The warnings of the latest reply's cells, which the model wrote before it could read them."""
    assert view.turn is not None
    seen: set[str] = set()
    unseen: list[str] = []
    for cell in view.turn.cells:
        for warning, line in zip(cell.finished.output.warnings, warning_lines(cell, view), strict=False):
            finding = re.sub(r"Line \d+", "", line)
            if cell.started.call not in view.history.runs:
                seen.add(finding)
            elif cell.finished.commit and finding not in seen and not warning.looks_intended:
                unseen.append(line)
    return unseen
