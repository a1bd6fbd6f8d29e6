"""The code of a cell as a flat list of statements, each with the names that it uses and binds."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from stepwell_sandbox.wire.magic_syntax import parse_cell

WORD = re.compile(r"[^\W\d]\w*")
_MOST_STATEMENTS = 2000
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class Names:
    """What some code refers to."""

    loads: set[str] = field(default_factory=set)
    deferred: set[str] = field(default_factory=set)
    """The globals of the functions that it defines, which are looked up only when those are called."""
    binds: set[str] = field(default_factory=set)
    may_skip: set[str] = field(default_factory=set)
    """Those of `binds` that `:=` binds, which may stand in a branch of an expression."""
    calls: list[ast.Call] = field(default_factory=list)
    deferred_calls: list[ast.Call] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class KnownNames:
    """A set of a cell's names. Every statement has its own, so it holds a bit for each name and shares the rest."""

    places: dict[str, int] = field(default_factory=dict)
    bits: int = 0

    def __contains__(self, name: str) -> bool:
        return name in self.places and bool(self.bits >> self.places[name] & 1)

    def __or__(self, more: "set[str] | KnownNames") -> "KnownNames":
        return KnownNames(self.places, self.bits | (more.bits if isinstance(more, KnownNames) else self._bits_of(more)))

    def __sub__(self, names: set[str]) -> "KnownNames":
        return KnownNames(self.places, self.bits & ~self._bits_of(names))

    def __and__(self, other: "KnownNames") -> "KnownNames":
        return KnownNames(self.places, self.bits & other.bits)

    def among(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(name for name in names if name in self)

    def _bits_of(self, names: set[str]) -> int:
        return sum(1 << self.places.setdefault(name, len(self.places)) for name in names)


@dataclass
class CellStatement:
    node: ast.AST
    parts: tuple[ast.AST, ...]
    """The code that is its own: for a loop or a branch, without the body."""
    names: Names
    known: KnownNames
    """The names that the cell is sure to have bound before it."""
    conditions: tuple["CellStatement", ...]
    """The heads of the branches and loops around it. With none, it runs exactly once."""
    temporary: bool
    """Whether it binds the variable of a loop or a `with`, or stands inside a loop."""


@dataclass
class ParsedCell:
    statements: list[CellStatement]
    bound: frozenset[str]
    """The names that are sure to be bound if the cell runs to its end."""
    readable: bool = True


@lru_cache(maxsize=256)
def parsed(code: str) -> ParsedCell:
    """Code that cannot be read, or is very long, counts as one statement that uses all its words."""
    flat = _Flattener()
    try:
        bound = flat.block(_tree(code).body, KnownNames(), (), in_loop=False)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        names = Names(loads=set(WORD.findall(code)), texts=[code])
        return ParsedCell([CellStatement(ast.Pass(), (), names, KnownNames(), (), False)], frozenset(), readable=False)
    return ParsedCell(flat.statements, bound.among(bound.places))


def _tree(code: str) -> ast.Module:
    text = code.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    with warnings.catch_warnings(action="ignore"):  # They belong in the cell's own output.
        return parse_cell(textwrap.dedent(text) if text.lstrip("\n").startswith((" ", "\t")) else text)[0]


class _Flattener:
    def __init__(self) -> None:
        self.statements: list[CellStatement] = []

    def block(
        self, body: Iterable[ast.stmt], known: KnownNames, around: tuple[CellStatement, ...], in_loop: bool
    ) -> KnownNames:
        """Add the statements of `body`, and return the names that are surely bound after it."""
        for node in body:
            known = self._statement(node, known, around, in_loop)
        return known

    def _statement(
        self, node: ast.stmt, known: KnownNames, around: tuple[CellStatement, ...], in_loop: bool
    ) -> KnownNames:
        def add(head: ast.AST, *parts: ast.AST | None, temporary: bool = in_loop) -> CellStatement:
            if len(self.statements) >= _MOST_STATEMENTS:
                raise ValueError("following so many statements one by one would take too long")
            own = tuple(filter(None, parts or (head,)))
            self.statements.append(CellStatement(head, own, names_in(own), known, around, temporary))
            return self.statements[-1]

        match node:
            case ast.If():
                inside = (*around, add(node.test))
                return self.block(node.body, known, inside, in_loop) & self.block(node.orelse, known, inside, in_loop)
            case ast.For() | ast.AsyncFor() | ast.While():
                parts = (node.test,) if isinstance(node, ast.While) else (node.iter, node.target)
                # The outermost loop is listed twice, so that a value can flow from one round into the next.
                for _ in range(1 if in_loop else 2):
                    head = add(node, *parts, temporary=True)
                    self.block(node.body, known | head.names.binds, (*around, head), in_loop=True)
                self.block(node.orelse, known, (*around, head), in_loop)
                return known
            case ast.With() | ast.AsyncWith():
                head = add(node, *node.items, temporary=True)
                after = self.block(node.body, known | head.names.binds, around, in_loop)
                return known | head.names.binds if {"suppress", "contextlib"} & head.names.loads else after
            case ast.Try() | ast.TryStar():
                inside = (*around, add(node, None))
                after = self.block([*node.body, *node.orelse], known, inside, in_loop)
                for handler in node.handlers:
                    head = add(handler, handler.type, temporary=True)
                    head.names.binds.update(filter(None, [handler.name]))
                    after &= self.block(handler.body, known | head.names.binds, inside, in_loop)
                return after | self.block(node.finalbody, known, around, in_loop)
            case ast.Match():
                for case in node.cases:
                    head = add(case, node.subject, case.pattern, case.guard, temporary=True)
                    self.block(case.body, known | head.names.binds, (*around, head), in_loop)
                return known
            case ast.Delete():
                return known - add(node).names.binds
            case ast.AnnAssign(value=None):
                add(node, node.annotation)
                return known
        names = add(node).names
        return known | (names.binds - names.may_skip)


def names_in(nodes: Iterable[ast.AST | None]) -> Names:
    names = Names()
    waiting = [node for node in nodes if node]
    for node in waiting:
        waiting += _note(node, names)
    return names


def _note(node: ast.AST, names: Names) -> Iterator[ast.AST]:
    """Add what the node itself refers to, and give its parts that belong to the same scope."""
    match node:
        case ast.Name():
            if not isinstance(node.ctx, ast.Store):
                names.loads.add(node.id)
            if not isinstance(node.ctx, ast.Load):
                names.binds.add(node.id)
            return
        case ast.Constant():
            names.texts += [node.value] if isinstance(node.value, str) else []
            return
        case ast.Call():
            names.calls.append(node)
        case ast.NamedExpr(target=ast.Name(id=name)):
            names.may_skip.add(name)
        case ast.AugAssign(target=ast.Name(id=name)):
            names.loads.add(name)
        case ast.Import() | ast.ImportFrom():
            names.binds.update(alias.asname or alias.name.partition(".")[0] for alias in node.names)
            source = getattr(node, "module", None)
            # `import a.b` adds to what `a` already has.
            names.loads.update(
                alias.name.partition(".")[0] for alias in node.names if "." in alias.name and not alias.asname
            )
            names.modules.update((source or alias.name).partition(".")[0] for alias in node.names)
        case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)) | ast.MatchMapping(rest=str(name)):
            names.binds.add(name)
        case ast.ExceptHandler(name=str(name)):
            names.binds.add(name)
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef, *_COMPREHENSIONS)):
        yield from _note_scope(node, names)
    else:
        yield from ast.iter_child_nodes(node)


def _note_scope(node: ast.AST, names: Names) -> Iterator[ast.AST]:
    """The same for a function, class or comprehension, whose own variables are left out."""
    names.binds.update(filter(None, [getattr(node, "name", None)]))
    local: set[str] = set()
    if isinstance(node, _FUNCTIONS):
        inner = names_in(node.body if isinstance(node.body, list) else [node.body])
        declared = {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}
        local = (inner.binds | {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}) - declared
        names.deferred |= (inner.loads | inner.deferred | declared) - local
        names.deferred_calls += inner.calls + inner.deferred_calls
        yield from filter(None, (node.args, getattr(node, "returns", None), *getattr(node, "decorator_list", ())))
    else:
        inner = names_in(ast.iter_child_nodes(node))
        if isinstance(node, _COMPREHENSIONS):
            local = names_in(part.target for part in node.generators).binds
            names.binds |= inner.may_skip
            names.may_skip |= inner.may_skip
            names.loads |= names_in([node.generators[0].iter]).loads
        names.loads |= inner.loads - local
        names.deferred |= (inner.deferred | (inner.loads if isinstance(node, ast.GeneratorExp) else set())) - local
        names.calls += inner.calls
        names.deferred_calls += inner.deferred_calls
    names.texts += inner.texts
    names.modules |= inner.modules


def called(call: ast.Call) -> str:
    """The name of the function or method."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def root_of(node: ast.AST) -> str | None:
    """The variable that an expression such as `d.loc[3].x` starts from."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred | ast.Call | ast.Await):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def targets_of(node: ast.AST) -> list[ast.expr]:
    """What an assignment or a `del` names, with tuples taken apart."""
    match node:
        case ast.Assign() | ast.Delete():
            targets = list(node.targets)
        case ast.AugAssign() | ast.AnnAssign():
            targets = [node.target]
        case _:
            return []
    for target in targets:
        targets += target.elts if isinstance(target, ast.Tuple | ast.List) else []
    return [target for target in targets if not isinstance(target, ast.Tuple | ast.List)]
