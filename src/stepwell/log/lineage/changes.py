"""Changes of a variable that leave all that was computed from it up to date."""

import ast
from collections.abc import Collection

from stepwell.log.lineage.statements import parsed, root_of, targets_of
from stepwell.schema.state import Variable

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_DRAWINGS = frozenset(("Figure", "Axes", "AxesSubplot"))


def changes_nothing_used(name: str, code: str, earlier_code: str, before: Variable, now: Variable) -> bool:
    """Whether `code` only added columns, drew on a chart, or gave the same definition as `earlier_code` again."""
    if now.type in ("function", "class"):
        return (text := _definition(code, name)) is not None and text == _definition(earlier_code, name)
    return now.type in _DRAWINGS or _added_columns_only(code, name, before.columns, now.columns)


def _definition(code: str, name: str) -> list[str] | None:
    """The lines that define the name."""
    nodes = [one.node for one in parsed(code).statements if name in one.names.binds]
    if len(nodes) != 1 or not isinstance(node := nodes[0], _DEFINITIONS):
        return None
    return code.split("\n")[min(part.lineno for part in (node, *node.decorator_list)) - 1 : node.end_lineno]


def _added_columns_only(code: str, name: str, old: Collection[str], new: Collection[str]) -> bool:
    if not (old and set(old) < set(new)):
        return False
    for statement in parsed(code).statements:
        node = statement.node
        if isinstance(node, ast.Expr) and root_of(node.value) == name:
            if any(keyword.arg == "inplace" for call in statement.names.calls for keyword in call.keywords):
                return False
            continue
        for target in (target for target in targets_of(node) if root_of(target) == name):
            if not _names_new_columns(node, target, name, old):
                return False
    return True


def _names_new_columns(node: ast.AST, target: ast.expr, name: str, old: Collection[str]) -> bool:
    match node, target:
        case ast.Assign(value=ast.Call(ast.Attribute(ast.Name(receiver), "assign"), keywords=keywords)), ast.Name():
            return receiver == name and not any(keyword.arg is None or keyword.arg in old for keyword in keywords)
        case _, ast.Subscript(ast.Name(), column) | ast.Subscript(
            ast.Attribute(ast.Name(), "loc"), ast.Tuple([_, column])
        ):
            columns = column.elts if isinstance(column, ast.List) else [column]
            return all(
                isinstance(one, ast.JoinedStr | ast.BinOp)
                or (isinstance(one, ast.Constant) and str(one.value) not in old)
                for one in columns
            )
    return False
