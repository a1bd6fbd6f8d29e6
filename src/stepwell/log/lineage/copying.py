"""Whether a model copied a value from a text that it was shown. Such a value depends on that text."""

import re
from collections.abc import Iterable
from functools import cached_property

from stepwell.log import CellRecord, View
from stepwell.log.lineage.figures import Figure, figures_in
from stepwell.log.lineage.shown import said
from stepwell.log.lineage.statements import parsed
from stepwell.log.lineage.typed import Literal, literals_in

_QUOTED = re.compile(r"""'([^'\n]+)'|"([^"\n]+)\"""")
_NAME = re.compile(r"\b(?:[A-Z][\w-]*|\w*\d\w*)")
_SHORT_CHARS = 80


def holds(text: str, literal: Literal) -> bool:
    """Whether the literal, as a whole, stands in the text."""
    value = literal.value
    if not isinstance(value, str):
        return any(figure.is_in(text) for figure in literal.figures())
    word = value.strip()
    if len(word) > 2:  # Code often lowers the case of what it compares.
        word, text = word.lower(), text.lower()
    return bool(re.search(r"\w", word)) and word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def may_come_from(text: str, literal: Literal) -> bool:
    """A number of one or two digits is in most tables by chance, so it must be a key, or the text short."""
    value = literal.value
    written = value.text if isinstance(value, Figure) else repr(value) if isinstance(value, int | float) else ""
    digits = re.sub(r"\D", "", written).lstrip("0")
    if not written or (len(digits) > 2 and value not in (100, 1000)):
        return holds(text, literal)
    if len(text) > _SHORT_CHARS and (not literal.is_key or value in (0, 1)):
        return False
    if isinstance(value, int):  # It is not taken as a rounded 4.6.
        return bool(re.search(rf"(?<![\w.]){value}(\.0+)?(?!\w|\.\d)", text))
    return holds(text, literal)


class Copying:
    """Finds the values in a model's code and answers that are not the user's own words."""

    def __init__(self, view: View, *, latest: bool = False) -> None:
        """With `latest`, the words of earlier questions do not count as the user's."""
        self._view = view
        self._latest = latest

    @cached_property
    def _said(self) -> str:
        return said(self._view, latest=self._latest)

    @cached_property
    def _columns(self) -> set[str]:
        """The names of columns and variables, which say how the data is laid out and not what it holds."""
        names: set[str] = set()
        for node in self._view.graph.nodes.values():
            commit = node.cell.finished.commit if node.cell else getattr(node.step, "commit", None)
            for name, summary in commit.variables.items() if commit else ():
                # The columns of a pivot table are data, which the model's own cell does not spell out.
                code = node.cell.started.code if node.cell and node.by_model else None
                names |= {name, *(one for one in getattr(summary, "columns", ()) if code is None or one in code)}
        return names

    def in_code(self, cell: CellRecord) -> list[Literal]:
        if cell.started.author != "model" or cell.started.edited:
            return []
        literals = _taken_apart(literals_in(parsed(cell.started.code).statements))
        return [one for one in literals if one.value not in self._columns and not holds(self._said, one)]

    def in_prose(self, text: str) -> list[Literal]:
        """Its figures, and the words that may be names from the data."""
        literals = _taken_apart([Literal(text, is_label=True)])
        return [one for one in literals if one.value not in self._columns and not holds(self._said, one)]


def _taken_apart(literals: Iterable[Literal]) -> list[Literal]:
    """A longer text, such as a query or a title, also counts by the figures, names and quoted values in it."""
    found: list[Literal] = []
    for literal in literals:
        found += [] if literal.is_label and not literal.is_key else [literal]
        if isinstance(text := literal.value, str):
            found += [Literal(one or other) for one, other in _QUOTED.findall(text)]
            if " " in text.strip() or literal.is_label:
                found += [Literal(one, is_key=f"={one.text}" in text.replace(" ", "")) for one in figures_in(text)]
            found += [Literal(name) for name in _NAME.findall(text) if literal.is_label and not name.isdigit()]
    return found
