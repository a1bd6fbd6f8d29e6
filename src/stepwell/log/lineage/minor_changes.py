"""Changes of a variable that leave all that was computed from it up to date."""

import ast
import re

from stepwell.log.lineage.statements import CellStatement, called, parsed, root_of, targets_of
from stepwell.schema.state import Variable

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPUTED = object()
_DRAWINGS = frozenset(("Figure", "Axes", "AxesSubplot"))


def changes_nothing_used(name: str, code: str, earlier_code: str, before: Variable, now: Variable) -> bool:
    """Whether `code` only added columns or a key, drew on a chart, or repeated the definition in `earlier_code`."""
    if now.type in ("function", "class"):
        return (text := _definition(code, name)) is not None and text == _definition(earlier_code, name)
    if now.type == before.type == "dict":
        return _added_one_key(code, name, before, now)
    return now.type in _DRAWINGS or _added_columns_only(code, name, before, now)


def _definition(code: str, name: str) -> list[str] | None:
    """The lines that define the name."""
    nodes = [one.node for one in parsed(code).statements if name in one.names.binds]
    if len(nodes) != 1 or not isinstance(node := nodes[0], _DEFINITIONS):
        return None
    return code.split("\n")[min(part.lineno for part in (node, *node.decorator_list)) - 1 : node.end_lineno]


def _added_one_key(code: str, name: str, before: Variable, now: Variable) -> bool:
    counts = [int(re.sub(r"\D", "", summary.size) or 0) for summary in (before, now)]
    changing = _changing(code, name)
    match changing[0].node if len(changing) == 1 and not changing[0].conditions else None:
        case ast.Assign([ast.Subscript(ast.Name())]):
            return counts[1] == counts[0] + 1
    return False


def _added_columns_only(code: str, name: str, before: Variable, now: Variable) -> bool:
    if not (before.columns and set(before.columns) < set(now.columns)):
        return False
    # Where a column's name is computed, the summary must show that the old columns hold what they did.
    look_alike = set(before.profile.splitlines()) <= set(now.profile.splitlines())
    changing = _changing(code, name)
    columns = [column for statement in changing for column in _columns_set(statement.node, name)]
    is_new = (look_alike if column is _COMPUTED else column and column not in before.columns for column in columns)
    return bool(columns) and all(is_new)


def _changing(code: str, name: str) -> list[CellStatement]:
    """The statements that assign to the variable, give it to a function as a statement, or pass `inplace`."""

    def changes(statement: CellStatement) -> bool:
        node, calls = statement.node, statement.names.calls
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            if isinstance(call.func, ast.Name) and called(call) not in ("print", "display", "submit"):
                return name in map(root_of, call.args)
            in_place = called(call) == "insert" or any(one.arg == "inplace" for call in calls for one in call.keywords)
            return root_of(call) == name and in_place
        return name in map(root_of, targets_of(node))

    return list(filter(changes, parsed(code).statements))


def _columns_set(node: ast.AST, name: str) -> list[object]:
    """The name of each column that a statement sets, or `_COMPUTED`; `None` if it may change anything."""
    keys: list[ast.expr] = []
    match node:
        case ast.Assign([ast.Subscript(ast.Name(), key)]) | ast.Assign([ast.Subscript(_, ast.Tuple([_, key]))]):
            keys = key.elts if isinstance(key, ast.List) else [key]
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "insert"), [_, key, _])):
            keys = [key]
        case ast.Assign([ast.Name()], value):
            while isinstance(value, ast.Call) and called(value) in ("assign", "with_columns"):
                keys += [*value.args, *(ast.Constant(one.arg) if one.arg else one.value for one in value.keywords)]
                value = getattr(value.func, "value", value.func)
            keys = keys if getattr(value, "id", None) == name else []
    return [str(key.value) if isinstance(key, ast.Constant) else _COMPUTED for key in keys] or [None]
