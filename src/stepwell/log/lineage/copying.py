"""Whether a model copied a value from a text that it was shown. Such a value depends on that text."""

import re
from collections.abc import Iterable
from functools import cached_property

from stepwell.events import Assigned, CellFinished
from stepwell.log import CellRecord, View
from stepwell.log.lineage.figures import figures_in
from stepwell.log.lineage.shown import said
from stepwell.log.lineage.statements import parsed
from stepwell.log.lineage.typed import Literal, literals_in

_QUOTED = re.compile(r"""'([^'\n]+)'|"([^"\n]+)\"""")
_SHORT_CHARS = 80


def holds(text: str, literal: Literal) -> bool:
    """Whether the literal, as a whole, stands in the text."""
    value = literal.value
    if not isinstance(value, str):
        return any(figure.is_in(text) for figure in literal.figures())
    word = value.strip()
    return bool(re.search(r"\w", word)) and word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def may_come_from(text: str, literal: Literal) -> bool:
    """A number such as 1 is in most tables by chance, so only a short text counts as its source."""
    if literal.value in (0, 1, 2, 100) and len(text) > _SHORT_CHARS:
        return False
    if isinstance(literal.value, int) and literal.value < 100:  # It is not taken as a rounded 4.6.
        return bool(re.search(rf"(?<![\w.]){literal.value}(\.0+)?(?!\w|\.\d)", text))
    return holds(text, literal)


class Copying:
    """Finds the values in a model's code and answers that are not the user's own words."""

    def __init__(self, view: View) -> None:
        self._view = view

    @cached_property
    def _said(self) -> str:
        return said(self._view).lower()

    @cached_property
    def _columns(self) -> set[str]:
        """The names of columns and variables, which say how the data is laid out and not what it holds."""
        events = (event for event in self._view.path if isinstance(event, Assigned | CellFinished))
        summaries = (pair for event in events if event.commit for pair in event.commit.variables.items())
        return {word for name, summary in summaries for word in (name, *(summary.columns if summary else ()))}

    def in_code(self, cell: CellRecord) -> list[Literal]:
        if cell.started.author != "model" or cell.started.edited:
            return []
        literals = _taken_apart(literals_in(parsed(cell.started.code).statements))
        return [one for one in literals if one.value not in self._columns and not self._was_said(one)]

    def in_prose(self, text: str) -> list[Literal]:
        """Its figures, and the words that may be names from the data."""
        names = re.findall(r"\b(?:[A-Z][\w-]*|\w*\d\w*)", text)
        words = (Literal(word) for word in dict.fromkeys(names) if not word.isdigit() and word not in self._columns)
        return [one for one in (*_taken_apart([Literal(text, True)]), *words) if not self._was_said(one)]

    def _was_said(self, literal: Literal) -> bool:
        value = literal.value
        return holds(self._said, Literal(value.lower()) if isinstance(value, str) else literal)


def _taken_apart(literals: Iterable[Literal]) -> list[Literal]:
    """A longer text, such as a query or a title, also counts by the figures and quoted values in it."""
    found: list[Literal] = []
    for literal in literals:
        found += [] if literal.is_label else [literal]
        if isinstance(text := literal.value, str):
            found += [Literal(one or other) for one, other in _QUOTED.findall(text)]
            found += [Literal(figure) for figure in figures_in(text) if " " in text.strip() or literal.is_label]
    return found
