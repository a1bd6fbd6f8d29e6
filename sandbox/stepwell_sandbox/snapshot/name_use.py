"""Finds the variables and modules that a piece of code can use, from the names in its bytecode."""

import builtins
import dis
import re
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

# Ways to reach a variable or a class without naming it.
DYNAMIC_NAMES = frozenset(
    {
        *("globals", "locals", "vars", "exec", "eval", "modules", "__main__", "__import__", "getmodule"),
        *("__globals__", "__builtins__", "__subclasses__", "_getframe", "currentframe", "f_globals"),
        *("f_locals", "get_objects", "get_referrers", "read_pickle", "allow_pickle", "resolve_name"),
    }
)
DYNAMIC_MODULES = frozenset(
    {"__main__", "pickle", "_pickle", "dill", "cloudpickle", "joblib", "shelve", "timeit", "cProfile"}
    | {"profile", "doctest", "unittest", "numexpr"}
)
# These evaluate a string in their caller's namespace.
EVALUATORS = frozenset(
    {
        *("query", "eval", "from_formula", "dmatrix", "dmatrices", "model_matrix", "get_model_matrix"),
        *("ols", "wls", "gls", "glm", "rlm", "gee", "logit", "probit", "mnlogit", "poisson", "mixedlm"),
        *("quantreg", "negativebinomial", "phreg", "glsar", "glmgam"),
    }
)
# Built-in functions that reach nothing but their arguments.
_OUTWARD_BUILTINS = {"open", "input", "help", "breakpoint", "compile", "exit", "quit"}
HARMLESS_BUILTINS = frozenset(vars(builtins).keys() - _OUTWARD_BUILTINS - DYNAMIC_NAMES)
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_STORE_ATTR = dis.opmap["STORE_ATTR"]
_VARIABLE_READS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
_IDENTIFIER = re.compile(r"[^\W\d]\w*")


@dataclass
class NameUse:
    names: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    """Dotted names that the code may import."""
    dynamic: bool = False
    """Whether the code may use variables that it does not name."""
    stores: set[tuple[str, ...]] = field(default_factory=set)
    """The attributes that the code assigns through a variable, such as `("np", "linalg", "norm")`."""

    def update(self, other: "NameUse") -> None:
        self.names |= other.names
        self.imports |= other.imports
        self.dynamic |= other.dynamic
        self.stores |= other.stores


def _own_name_use(code: CodeType) -> NameUse:
    """Find what the code itself uses, leaving out the functions that it defines."""
    uses = NameUse(set(code.co_names))
    texts = [constant for constant in code.co_consts if isinstance(constant, str)]
    if "import_module" in uses.names:
        uses.imports.update(texts)
    if _IMPORT_NAME in code.co_code[::2]:
        uses.imports.update(_imports(code))
    if _STORE_ATTR in code.co_code[::2]:
        uses.stores.update(_stores(code))
    opaque = uses.names & EVALUATORS
    if opaque:
        opaque = _read_expressions(code, uses.names)
    suspects = (uses.names - {"eval"}) | {text for text in texts if text.startswith("__")}
    uses.dynamic = bool(opaque or suspects & DYNAMIC_NAMES or uses.imports & DYNAMIC_MODULES)
    return uses


def unread_names(code: CodeType) -> set[str]:
    """List the names that the code only assigns, deletes or uses for attributes."""
    names: set[str] = set()
    read: set[str] = set()
    codes = [code]
    for part in codes:
        names.update(part.co_names)
        read.update(step.argval for step in dis.get_instructions(part) if step.opname in _VARIABLE_READS)
        codes += [constant for constant in part.co_consts if isinstance(constant, CodeType)]
    return names - read


def _imports(code: CodeType) -> Iterator[str]:
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"


def _stores(code: CodeType) -> Iterator[tuple[str, ...]]:
    path: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname in _VARIABLE_READS:
            path = [step.argval]
        elif path and step.opname == "LOAD_ATTR":
            path.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            if path and step.opname == "STORE_ATTR":
                yield (*path, step.argval)
            path = []


def _read_expressions(code: CodeType, names: set[str]) -> set[str]:
    """Add the names in strings given to evaluators. Return the evaluators whose string is not a literal."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    opaque = set()
    for at, step in enumerate(steps):
        if step.opname not in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_NAME", "LOAD_GLOBAL"):
            continue
        is_method = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        # A bare `query` is some variable of the user's; pandas offers it only as a method.
        if step.argval not in EVALUATORS or (step.argval == "query" and not is_method):
            continue
        text = steps[at + 1].argval if steps[at + 1].opname == "LOAD_CONST" else None
        builtin_eval = step.argval == "eval" and not is_method
        if isinstance(text, str) and not builtin_eval and _stands_alone(steps[at + 2 :]):
            names.update(_IDENTIFIER.findall(text))
        else:
            opaque.add(step.argval)
    return opaque


def _stands_alone(following: list[dis.Instruction]) -> bool:
    """Whether only plain arguments come between a literal and the call, so that nothing is added to it."""
    for step in following:
        if step.opname.startswith(("CALL", "PRECALL")):
            return True
        if not step.opname.startswith(("LOAD_CONST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "KW_NAMES")):
            break
    return False


@dataclass
class _IndexedCode:
    code: "weakref.ref[CodeType]"
    uses: NameUse
    children: list[int]


class CellCodeIndex:
    """Remembers the `NameUse` of each code object from a cell, for as long as the object lives."""

    def __init__(self) -> None:
        self._known: dict[int, _IndexedCode] = {}

    def __contains__(self, code: CodeType) -> bool:
        return id(code) in self._known

    def name_use(self, code: CodeType) -> NameUse:
        key = id(code)
        if key not in self._known:
            uses = _own_name_use(code)
            children = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            for child in children:
                uses.update(self.name_use(child))
            known = self._known
            known[key] = _IndexedCode(weakref.ref(code, lambda _: known.pop(key, None)), uses, [*map(id, children)])
        return self._known[key].uses

    def unowned(self, held: Mapping[int, int]) -> NameUse:
        """Find the names used by functions that something other than a variable holds, such as callbacks."""
        known = self._known.copy()
        expected = {key: held.get(key, 0) for key in known}
        for item in known.values():
            for child in item.children:
                expected[child] = expected.get(child, 0) + 1
        codes = [item.code() for item in known.values()]
        uses = NameUse()
        for at, (key, count) in enumerate(zip(known, reference_counts(codes), strict=True)):
            if count > expected[key] and getattr(codes[at], "co_name", "<module>") != "<module>":
                uses.update(known[key].uses)
        return uses


def reference_counts(objects: list[Any]) -> list[int]:
    """Count the references to each object, besides the one in this list."""
    (overhead,) = map(sys.getrefcount, [object()])
    return [count - overhead for count in map(sys.getrefcount, objects)]
