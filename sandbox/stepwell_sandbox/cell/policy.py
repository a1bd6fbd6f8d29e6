"""The language policy. It steers code away from what would break a session; the kernel is the boundary."""

import ast
import dis
import sys
from collections.abc import Iterable, Iterator
from types import CodeType

from RestrictedPython.transformer import INSPECT_ATTRIBUTES, RestrictingNodeTransformer

from stepwell_sandbox.cell.allowed import ALLOWED_STANDARD_MODULES, REFUSED_PACKAGES

_INTERNALS = INSPECT_ATTRIBUTES | {
    *("__builtins__", "__closure__", "__code__", "__globals__", "__import__", "__loader__", "__subclasses__"),
    *("_current_frames", "_getframe", "setprofile", "settrace"),
}
_INTERNAL_NAMES = frozenset({"__builtins__", "__import__", "__loader__"})
_BY_NAME = frozenset({"getattr", "setattr", "delattr"})
_OPT_OUT = "Sandbox(policy=False) switches this check off"


class PolicyError(Exception):
    """The code was refused before any of it ran."""

    __module__ = "builtins"  # so that a traceback gives only its name


class Policy:
    def __init__(self, enabled: bool, allow_imports: Iterable[str]) -> None:
        self.readonly: frozenset[str] = frozenset()
        self._enabled = enabled
        self._allowed = ALLOWED_STANDARD_MODULES | set(allow_imports)

    def check(self, tree: ast.AST) -> None:
        """Raise `PolicyError` or `ImportError` for a tree that may not run. The tree is left as it is."""
        if not self._enabled:
            return
        check = _Check()
        check.visit(tree)
        if check.errors:
            raise PolicyError(f"{'; '.join(check.errors[:5])} ({_OPT_OUT})")
        for module, node in check.imports:
            if not self.may_import(module):
                top = module.partition(".")[0]
                if top == "multiprocessing":
                    raise ImportError(
                        f"Line {node.lineno}: cells cannot start processes; use concurrent.futures instead"
                    )
                raise ImportError(
                    f"Line {node.lineno}: {_shown(module, node)!r} is not an allowed import; do without it, "
                    f"or have the user pass Sandbox(allow_imports=[{top!r}]) or --allow-import {top}"
                )

    def check_writes(self, code: CodeType) -> None:
        """Refuse a cell that binds or deletes a read-only name. A change in place is found at the commit."""
        for write in _written_globals(code, self.readonly, ("STORE_NAME", "DELETE_NAME")):
            line = write.positions and write.positions.lineno
            raise PolicyError(
                f"Line {line}: {write.argval!r} is read-only, and its data is already there. "
                "Delete that line, and send the rest of the cell again."
            )

    def may_import(self, module: str) -> bool:
        parts = module.split(".")
        if any(".".join(parts[: end + 1]) in self._allowed for end in range(len(parts))):
            return True
        return parts[0] not in sys.stdlib_module_names and parts[0] not in REFUSED_PACKAGES


class _Check(RestrictingNodeTransformer):  # type: ignore[misc]
    """RestrictedPython's transformer with its guards left out: they change what code means, and slow it."""

    def __init__(self) -> None:
        super().__init__()
        self.imports: list[tuple[str, ast.stmt | ast.expr]] = []
        self._checked_imports: set[ast.AST] = set()

    def visit(self, tree: ast.AST) -> ast.AST:
        # Without recursion, so that all that CPython can compile can be checked.
        for node in ast.walk(tree):
            if rule := vars(_Check).get(f"visit_{type(node).__name__}"):
                rule(self, node)
        return tree

    def visit_Name(self, node: ast.Name) -> None:
        if node.id in _INTERNAL_NAMES and node not in self._checked_imports:
            self._check_attribute(node, node.id)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._check_attribute(node, node.attr)

    def visit_MatchClass(self, node: ast.MatchClass) -> None:
        for name in node.kwd_attrs:
            self._check_attribute(node, name)

    def visit_Call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(ast.Name("__import__"), [ast.Constant(str(module)), *_]):
                self._checked_imports.add(node.func)
                self.imports.append((module, node))
            case ast.Call(ast.Name(function), [_, ast.Constant(str(name)), *_]) if function in _BY_NAME:
                self._check_attribute(node, name)

    def visit_Import(self, node: ast.Import) -> None:
        self.imports += [(alias.name, node) for alias in node.names]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            self._check_attribute(node, alias.name)
            if node.module and not node.level:
                self.imports.append((f"{node.module}.{alias.name}", node))

    def _check_attribute(self, node: ast.AST, name: str) -> None:
        if name in _INTERNALS:
            self.error(node, f"{name!r} is internal to the interpreter, and cells may not use it")


def _shown(module: str, node: ast.AST) -> str:
    return module.rpartition(".")[0] if isinstance(node, ast.ImportFrom) else module


def _written_globals(code: CodeType, names: frozenset[str], also: tuple[str, ...] = ()) -> Iterator[dis.Instruction]:
    if not names.isdisjoint(code.co_names):
        writes = ("STORE_GLOBAL", "DELETE_GLOBAL", *also)
        yield from (op for op in dis.get_instructions(code) if op.opname in writes and op.argval in names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _written_globals(constant, names)
