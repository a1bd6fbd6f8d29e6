"""Completing Python through the worker, and questions from the names of variables and columns."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from stepwell import Session


class Suggestion(NamedTuple):
    """`text` replaces what was typed from the offset `start` to the cursor."""

    text: str
    start: int
    detail: str = ""


def complete_python(session: "Session", code: str) -> list[Suggestion]:
    """Complete `code` at its end."""
    found = session.complete(code)
    pairs = zip(found.matches, found.types, strict=True)
    return [Suggestion(text, found.start, kind) for text, kind in pairs if text.isprintable()]


def complete_question(session: "Session", text: str) -> list[Suggestion]:
    variables = session.variables()
    columns = {column: f"column of {name}" for name, variable in variables.items() for column in variable.columns}
    word = re.split(r"\W", text[-200:])[-1]
    return matching(word, columns | {name: variable.type for name, variable in variables.items()}, len(text))


def matching(typed: str, choices: Mapping[str, str], cursor: int) -> list[Suggestion]:
    """Keep the choices that begin with `typed`, in any case. `choices` maps each to its detail."""
    found = (choice for choice in choices if choice.lower().startswith(typed.lower()) and choice.isprintable())
    return [Suggestion(choice, cursor - len(typed), choices[choice]) for choice in found]
