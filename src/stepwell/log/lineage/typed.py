"""The values that a model typed into its code, and how far each of them travels."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from stepwell.log.lineage.cell_access import ANSWER, OUTPUT
from stepwell.log.lineage.figures import Figure, figures_in, of_number
from stepwell.log.lineage.statements import CellStatement, called, parsed, root_of, targets_of
from stepwell.log.lineage.versions import Version
from stepwell.util.text import clip

_CONVERTS = re.compile(
    r"int|float|str|bool|round|abs|format|dict|list|tuple|array|dumps|item|strip|(int|float)\d+|[A-Z]\w*"
)
_ONLY_PASSES_ON = re.compile(rf"print|display|submit|join|append|get|sum|fillna|{_CONVERTS.pattern}")
_TAKES_A_SETTING = frozenset(
    ("round", "head", "tail", "nlargest", "nsmallest", "most_common", "range", "sample", "seed", "default_rng")
) | {"subplots", "subplot", "figure", "shift", "rolling", "format", "set_option", "quantile", "percentile", "qcut"}
_KEYWORDS_HOLD_VALUES = re.compile(r"submit|dict|assign|fillna|replace|clip|[A-Z]\w*")
_VOCABULARY = frozenset(
    ("mean", "sum", "count", "min", "max", "std", "median", "size", "first", "last", "unique", "nunique", "index")
) | {
    "dtype",
    "dtypes",
    "name",
    "shape",
    "T",
    "25%",
    "50%",
    "75%",
    "columns",
    "object",
    "int64",
    "float64",
    "int",
    "float",
    "str",
    "bool",
    "category",
    "number",
    "left",
    "right",
}
_CONSTANTS = frozenset((*range(13), 0.5, 24, 30, 52, 60, 100, 365, 1000, 1024, 3600, 10**6, 10**9))


@dataclass(frozen=True)
class Literal:
    value: object
    """A constant, or a `Figure` that was found in a text."""
    is_label: bool = False
    """Whether it is the text around a value, as in an f-string."""
    is_key: bool = field(default=False, compare=False)
    """Whether it picks rows or labels, as in `df.store == 7`."""

    def figures(self) -> list[Figure]:
        match self.value:
            case Figure():
                return [self.value]
            case str():
                return figures_in(self.value)
            case int() | float() if not isinstance(self.value, bool):
                return list(filter(None, [of_number(self.value)]))
        return []

    def __str__(self) -> str:
        return self.value.text if isinstance(self.value, Figure) else clip(repr(self.value), 80)

    @property
    def is_common(self) -> bool:
        """Whether it is a number that code uses whatever the data, such as 1, 60 or 100."""
        return isinstance(self.value, int | float) and abs(self.value) in _CONSTANTS


# Values that arrive as they were typed


@dataclass
class _Unchanged:
    literals: list[Literal] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Variables from before the cell."""


def unchanged_in(version: Version) -> list[Literal]:
    """What the model typed and nothing computed: it reached this version through variables, containers and text."""
    literals, versions = [], [version]
    for one in versions:
        if one.node.by_model and one.node.cell:
            found = _unchanged(one.node.cell.started.code, one.key)
            literals += found.literals
            sources = (one.node.reads[name] for name in found.names if name in one.node.reads)
            versions += [source for source in dict.fromkeys(sources) if source not in versions]
    return literals


def _unchanged(code: str, key: str) -> _Unchanged:
    held: dict[str, _Unchanged] = {}
    statements = parsed(code).statements
    submits = [call for one in statements for call in one.names.calls if called(call) == "submit"]
    for statement in statements:
        node, calls = statement.node, statement.names.calls
        is_sure = all(isinstance(head.node, ast.Try) for head in statement.conditions)
        shown = [part for call in calls if called(call) in ("print", "display") for part in call.args]
        shown += [node.value] if statement is statements[-1] and isinstance(node, ast.Expr) else []
        _gather(shown, held, held.setdefault(OUTPUT, _Unchanged()))
        if is_sure and len(submits) == 1 and submits[0] in calls:  # A value that a branch picks is computed.
            held[ANSWER] = _gather(_arguments(submits[0]), held, _Unchanged())
        added = _added(node) if is_sure else []
        for name in statement.names.binds:
            is_plain = is_sure and isinstance(node, ast.Assign | ast.AnnAssign)
            held[name] = _gather(_assigned(node, name) if is_plain else [], held, _Unchanged())
        for name in _changed_in_place(statement):
            held[name] = _gather([ast.Name(name), *added] if added else [], held, _Unchanged())
    return held.get(key, _Unchanged())


def _assigned(node: ast.AST, name: str) -> list[ast.expr]:
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return [value for target, value in zip(targets, values, strict=True) if root_of(target) == name]
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return [value]
    return []


def _added(node: ast.AST) -> list[ast.expr]:
    """What the statement puts into a container."""
    match node:
        case ast.Assign([ast.Subscript(ast.Name(), ast.Constant())], value):
            return [value]
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "append" | "update" | "extend" | "add")) as call):
            return _arguments(call)
    return []


def _changed_in_place(statement: CellStatement) -> set[str]:
    node = statement.node
    roots = {root_of(target) for target in targets_of(node) if not isinstance(target, ast.Name)}
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        roots.add(root_of(node.value))
    return set(filter(None, roots))


def _gather(nodes: Iterable[ast.expr], held: dict[str, _Unchanged], into: _Unchanged) -> _Unchanged:
    waiting = list(nodes)
    for node in waiting:
        match node:
            case ast.Constant(value):
                into.literals.append(Literal(value))
            case ast.Name(name) if name in held:
                into.literals += held[name].literals
                into.names += held[name].names
            case ast.Name(name):
                into.names.append(name)
            case ast.JoinedStr(parts):
                into.literals += [Literal(part.value, True) for part in parts if isinstance(part, ast.Constant)]
                waiting += [part.value for part in parts if isinstance(part, ast.FormattedValue)]
            case ast.BinOp(ast.Constant(str(text)), _, other) | ast.BinOp(other, _, ast.Constant(str(text))):
                into.literals.append(Literal(re.sub(r"%[-\d.]*\w", " ", text), True))
                waiting += [other] if isinstance(node.op, ast.Add | ast.Mod) else []
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format")):
                into.literals.append(Literal(re.sub(r"\{.*?\}", " ", text), True))
                waiting += _arguments(node)
            case ast.Call() if _CONVERTS.fullmatch(called(node)) and called(node) not in ("DataFrame", "Series"):
                waiting += node.args[:1] if called(node) in ("round", "format", "dumps") else _arguments(node)
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts) | ast.Dict(values=parts):
                waiting += parts
            case ast.UnaryOp(ast.USub() | ast.UAdd(), inner) | ast.NamedExpr(value=inner):
                waiting.append(inner)
    into.literals, into.names = list(dict.fromkeys(into.literals)), list(dict.fromkeys(into.names))
    return into


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


# Values that go into a computation


def statements_behind(version: Version) -> list[CellStatement]:
    """Those of its cell's statements that went into a version."""
    statements = parsed(version.node.cell.started.code).statements if version.node.cell else []
    if version.key.startswith("file:"):
        return statements
    wanted = {"submit"} if version.key == ANSWER else {"print", "display"} if version.key == OUTPUT else set()
    needed, kept = {version.key}, []
    for statement in reversed(statements):
        names = statement.names
        shows = version.key == OUTPUT and statement is statements[-1]
        if shows or wanted & names.loads or needed & (names.binds | _changed_in_place(statement)):
            kept += [statement, *statement.conditions]
            needed |= {name for one in kept[-1 - len(statement.conditions) :] for name in one.names.loads}
    return kept


def literals_in(statements: Iterable[CellStatement]) -> list[Literal]:
    """The constants that may stand for data. Settings, such as the 2 in `round(x, 2)`, and positions are left out."""
    found = (literal for one in statements for literal in _literals(one.parts))
    return list(dict.fromkeys(sorted(found, key=lambda literal: not literal.is_key)))


def _literals(nodes: Iterable[ast.AST]) -> Iterator[Literal]:
    waiting = list(nodes)
    for node in waiting:
        yield from (Literal(key.value, is_key=True) for key in _keys(node) if type(key.value) is int)
        match node:
            case ast.Constant(str(text)):
                yield from [] if text in _VOCABULARY else [Literal(text)]
            case ast.Constant(int() | float()) if not isinstance(node.value, bool):
                yield Literal(node.value)
            case ast.JoinedStr(parts):
                yield from (Literal(part.value, True) for part in parts if isinstance(part, ast.Constant))
                waiting += [part.value for part in parts if isinstance(part, ast.FormattedValue)]
            case ast.Attribute(value, name):  # It may be a label, as in `totals.West`.
                yield from [] if name in _VOCABULARY else [Literal(name, is_label=True, is_key=True)]
                waiting.append(value)
            case ast.Subscript(value, index) if _is_position(value, index):
                waiting.append(value)
            case ast.Call(function, args, keywords):
                name = called(node)
                waiting += [
                    getattr(function, "value", function),
                    *(arg for arg in args if not (name in _TAKES_A_SETTING and _is_small(arg))),
                ]
                holds_values = _KEYWORDS_HOLD_VALUES.fullmatch(name)
                waiting += [one.value for one in keywords if holds_values or not _is_setting(one.value)]
            case _:
                waiting += ast.iter_child_nodes(node)


def _keys(node: ast.AST) -> list[ast.Constant]:
    """The constants by which an expression picks rows."""
    match node:
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()]):
            parts = [node.left, *node.comparators]
        case ast.Subscript(ast.Attribute(attr="loc" | "at"), index):
            parts = [index]
        case ast.Call(ast.Attribute(attr="isin" | "drop" | "eq" | "get_group")):
            parts = [*node.args, *(one.value for one in node.keywords if one.arg in ("index", "labels"))]
        case _:
            return []
    return [one for part in parts for one in getattr(part, "elts", [part]) if isinstance(one, ast.Constant)]


def _is_small(node: ast.AST) -> bool:
    constants = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
    is_literal = not any(isinstance(part, ast.Name) for part in ast.walk(node))
    return is_literal and all(isinstance(value, int | float) and value <= 50 for value in constants)


def _is_position(value: ast.expr, index: ast.expr) -> bool:
    return getattr(value, "attr", "") not in ("loc", "at") and _is_small(index)


def _is_setting(node: ast.expr) -> bool:
    return _is_small(node) or (isinstance(node, ast.Constant) and str(node.value).islower())


def rows_in(statements: Sequence[CellStatement], *, tables_only: bool) -> list[Literal]:
    """The numbers that were typed as the rows of a table or, without `tables_only`, of any list."""
    rows = [value for value in _columns_given(statements) if not isinstance(value, ast.Constant)]
    if not tables_only:
        parts = (part for one in statements for own in one.parts for part in ast.walk(own))
        rows += [part for part in parts if isinstance(part, ast.List) and len(part.elts) > 1]
    lists = ((name, one.node) for one in statements for name in one.names.binds if isinstance(one.node, ast.Assign))
    held = {
        name: _gather([node.value], {}, _Unchanged())
        for name, node in lists
        if hasattr(node.value, "elts") or isinstance(node.value, ast.Dict)
    }
    return [
        one for one in _gather(rows, held, _Unchanged()).literals if not isinstance(one.value, str) and one.figures()
    ]


def draws_rows(statements: Sequence[CellStatement]) -> bool:
    """Whether a column of a table is made of random numbers."""
    calls = (part for value in _columns_given(statements) for part in ast.walk(value) if isinstance(part, ast.Call))
    return any(called(call) in ("rand", "randn", "randint", "integers", "uniform", "normal") for call in calls)


def _columns_given(statements: Sequence[CellStatement]) -> Iterator[ast.expr]:
    """What is put into a new table, or assigned to a column."""
    for statement in statements:
        for call in (call for call in statement.names.calls if called(call) in ("DataFrame", "Series")):
            yield from (*call.args[:1], *(one.value for one in call.keywords if one.arg == "data"))
        match statement.node:
            case ast.Assign([ast.Subscript()], ast.List() | ast.Call() as value):
                yield value


def parameters_in(statements: Sequence[CellStatement]) -> list[Literal]:
    """The numbers that the code compares with, or passes to a function that computes something."""
    given: list[ast.expr] = []
    for part in (part for one in statements for own in one.parts for part in ast.walk(own)):
        if isinstance(part, ast.Compare):
            given += [part.left, *part.comparators]
        elif isinstance(part, ast.Call) and not _ONLY_PASSES_ON.fullmatch(called(part)):
            given += [one for one in _arguments(part) if not isinstance(one, ast.JoinedStr)]
    named = ((name, one.node) for one in statements for name in one.names.binds if isinstance(one.node, ast.Assign))
    held = {
        name: _Unchanged([Literal(node.value.value)]) for name, node in named if isinstance(node.value, ast.Constant)
    }
    return _gather(given, held, _Unchanged()).literals
