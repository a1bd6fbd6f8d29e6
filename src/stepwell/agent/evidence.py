"""Whether code stands behind an answer, or only the model's word."""

import ast
import re
from collections.abc import Iterator
from decimal import Decimal

from stepwell.log import CellRecord, View
from stepwell.util.text import parse

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")


def doubt(cells: list[CellRecord], view: View) -> str:
    """Why the answer that these cells led to counts as not computed; empty if it was."""
    if not any(cell.finished.output.error is None for cell in cells):
        return "no cell succeeded" if cells else "no cell ran"
    typed = _typed_numbers(cells[-1].started.code) if cells[-1].finished.answer else []
    shown = set(_shown_numbers(view)) if typed else set()
    for number in typed:
        slack = Decimal(5).scaleb(int(number.as_tuple().exponent) - 1)  # It may have been rounded.
        if not any(abs(number - other) <= slack for other in shown):
            return f"the model typed {number:.28g} into submit, and no output had shown it"
    return ""


def _typed_numbers(code: str) -> list[Decimal]:
    """Those of a literal that the cell submits whatever happens. One that a branch picks is computed."""
    try:
        tree = parse(code)
        [name] = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "submit"]
        [call] = [
            line.value
            for line in tree.body
            if isinstance(line, ast.Expr) and isinstance(line.value, ast.Call) and line.value.func is name
        ]
        [literal] = [*call.args, *(keyword.value for keyword in call.keywords)]
        ast.literal_eval(literal)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return []
    values = [node.value for node in ast.walk(literal) if isinstance(node, ast.Constant)]
    numbers = [Decimal(repr(value)) for value in values if type(value) is float]
    numbers += [Decimal(value) for value in values if type(value) is int]
    return [number for number in numbers if number.is_finite()]


def _shown_numbers(view: View) -> Iterator[Decimal]:
    conversation = view.conversation
    texts = [message.text for message in conversation.messages if message.role != "assistant"]
    for text in (view.options.instructions or "", *texts):
        for spelling in {text, _THOUSANDS.sub("", text)}:
            yield from map(Decimal, _NUMBER.findall(spelling))
