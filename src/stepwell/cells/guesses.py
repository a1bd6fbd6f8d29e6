"""Tell when a later cell of a reply rests on output that the model only imagined for an earlier one."""

import ast
import re
from collections.abc import Iterator, Mapping

from stepwell.prompt.cell_syntax import parsed

_OUTPUT_LABEL = re.compile(
    r"(?im)^[ \t>*#_\[(-]*((the|cell|execution|expected|code) )?(out(put)?s?|stdout|results?|observation|response)"
    r"( is| was| shows|\[\d+\])?[*_\])]*[ \t]*(:|$)"
    r"|<(output|result|observation|stdout|tool_(response|result|output))>|^[ \t]*(`{3,}|~{3,})"
)


def claims_output(prose: str) -> bool:
    """Whether the text between two cells presents an output, under a label or in a block."""
    return _OUTPUT_LABEL.search(prose) is not None


def takes_value_from(prose: str, code: str, known: str) -> bool:
    """Whether the code holds a literal that the prose states, and that the model cannot have read in `known`."""
    tree = parsed(code)
    prose = re.sub(r"(?<=\d),(?=\d{3})", "", prose)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Constant) and _is_telling(node.value):
            word = re.compile(rf"(?<![\w.]){re.escape(str(node.value))}(?!\w)")
            if word.search(prose) and not word.search(known):
                return True
    return False


def _is_telling(value: object) -> bool:
    if isinstance(value, str):
        return len(value.strip()) > 1
    return type(value) is float or (type(value) is int and 10 < value < 10**30 and value != 100)


def submits_typed_value(code: str) -> bool:
    """Whether the code submits a literal: alone, inside a container, or through a variable."""
    tree = parsed(code)
    if tree is None:
        return False
    stores = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    assigned = {
        target.id: statement.value
        for statement in tree.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name) and stores.count(target.id) == 1
    }
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "submit")
    return any(_is_typed(value, assigned) for call in calls for value in _arguments(call))


def _arguments(call: ast.Call) -> Iterator[ast.expr]:
    yield from call.args
    yield from (keyword.value for keyword in call.keywords)


def _is_typed(value: ast.expr, assigned: Mapping[str, ast.expr]) -> bool:
    match value:
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return True
        case ast.Name(id=name) if name in assigned:
            return _is_typed(assigned[name], {other: it for other, it in assigned.items() if other != name})
        case ast.Dict(values=items) | ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return any(_is_typed(item, assigned) for item in items)
        case ast.Call(func=ast.Name(id="dict")):
            return any(_is_typed(item, assigned) for item in _arguments(value))
        case ast.Call(func=ast.Name(id="int" | "float" | "str" | "round"), args=[first, *_]):
            return _is_typed(first, assigned)
    return False
