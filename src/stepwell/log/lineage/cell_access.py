"""What one cell read, and what each value that it wrote was computed from.

The code says which names a statement uses. The log adds what code cannot: which variables share objects, which hold
functions that look up globals, and which were really changed. Reads err towards more.
"""

import ast
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from stepwell.log.lineage import unnamed
from stepwell.log.lineage.statements import WORD, CellStatement, called, parsed, root_of, targets_of
from stepwell.log.lineage.unnamed import ANY_FILE, ANY_STRING, EVERYTHING, FILES, STRINGS
from stepwell.schema.state import FILE_PREFIX
from stepwell_sandbox.wire.usual_imports import USUAL_IMPORTS

ANSWER, OUTPUT = ":answer", ":output"
"""The keys of what a cell submitted, and of what it showed."""
GENERATORS = ("state:random", "state:numpy.random")
_DUCKDB = "state:duckdb"
_SHOWS = frozenset(("print", "display", "pprint"))
_ENDS = frozenset(("submit", "continue_as", "exit", "quit", "SystemExit"))


class StateBefore(Protocol):
    """The state before a cell."""

    def __contains__(self, key: str) -> bool: ...

    def variables(self) -> Iterable[str]: ...

    def files(self) -> Collection[str]: ...

    def looks_up(self, key: str) -> Iterable[str]:
        """The globals, files and marks that using this value may reach."""

    def ambient(self) -> Iterable[str]:
        """The same for the functions that cells have registered with a library, which any statement may reach."""

    def sharing(self, name: str) -> Iterable[str]:
        """The variables that share an object with this one."""

    def texts(self, name: str) -> Iterable[str]:
        """Strings that the value may hold."""


@dataclass
class Flow:
    """What has gone into a value."""

    sources: set[str] = field(default_factory=set)
    """Keys, as they were before the cell."""
    uses: set[str] = field(default_factory=set)
    """The variables and files whose change would make it out of date."""
    looks_up: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)

    def add(self, other: "Flow") -> "Flow":
        for name, values in vars(other).items():
            getattr(self, name).update(values)
        return self


class Access:
    """Follows a cell statement by statement. `changed` has the keys that its commit changed."""

    def __init__(self, code: str, before: StateBefore, changed: Collection[str], files: Collection[str] = ()) -> None:
        self.cell = parsed(code)
        self.reads: set[str] = set()
        self.marks: set[str] = set() if self.cell.readable else {EVERYTHING}
        self.flows: dict[str, Flow] = {}
        self.assigned: set[str] = set()
        """The variables and files that a statement may replace outright."""
        self.mentioned_files: set[str] = set()
        """The keys of the files that it may read, also of those that do not exist."""
        self.bound = self.cell.bound
        """The variables that it is sure to assign, unless it fails."""
        self._before = before
        self._changed = changed
        written = (key.removeprefix(FILE_PREFIX) for key in changed if key.startswith(FILE_PREFIX))
        self._files = {*before.files(), *files, *written}
        self._lasting: set[str] = set()
        self.seeded: set[str] = set()
        self._reaching: dict[str, Flow] = {}
        self._conditions: dict[int, Flow] = {}
        statements = self.cell.statements
        opening = (one for one in statements if any(called(call) == "open" for call in one.names.calls))
        self._handles = {name for one in opening if isinstance(one.node, ast.With) for name in one.names.binds}
        for position, statement in enumerate(statements):
            self._follow(position, statement)
        self.consumed = {key for key in changed if key not in self.flows}
        """What changed inside a call, with no statement naming it as its target."""
        whole = self.whole() if self.consumed else Flow()
        for key in self.consumed:
            is_forgotten_import = key in USUAL_IMPORTS and key not in before
            if key not in self.seeded and not is_forgotten_import:
                self._mutate(key, self._reaching.get(key) or whole)

    def _follow(self, position: int, statement: CellStatement) -> None:
        names, node = statement.names, statement.node
        defines = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) or (
            isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)
        )
        deferred = names.deferred | unnamed.marks_of(names.deferred_calls, self._handles)
        if FILES in deferred:  # Which file a function opens cannot be told where it is called.
            deferred.add(ANY_FILE)
        flow = Flow(looks_up=deferred, texts=set(names.texts))
        first = (
            names.loads
            | unnamed.marks_of(names.calls, self._handles)
            | (set() if defines else {*deferred, *self._before.ambient()})
        )
        reached = self._read_all(first, statement, flow)
        self.marks |= {name for name in reached if name.startswith(":")}
        if not defines:
            self._read_files(statement, reached, flow)
        self._read_state(statement, reached, flow)
        for condition in statement.conditions:
            flow.add(self._conditions[id(condition)])
        self._conditions[id(statement)] = flow
        for name in {other for one in reached for other in (one, *self._before.sharing(one))}:
            self._reaching.setdefault(name, Flow()).add(flow)
        self._write(statement, flow, reached, is_last=position == len(self.cell.statements) - 1)
        if _ENDS & reached:
            self.bound = statement.known.among(self.bound)

    # Reading

    def _read_all(self, first: set[str], statement: CellStatement, flow: Flow) -> set[str]:
        """Read these names and all that they lead to. Returns every name that was reached."""
        waiting, reached = list(first), set()
        while waiting:
            name = waiting.pop()
            if name not in reached:
                reached.add(name)
                waiting += self._read(name, statement, flow)
            if not waiting and STRINGS in reached:
                texts = (
                    self._texts(flow, reached) if reached - first or ANY_STRING in reached else statement.names.texts
                )
                waiting += {word for text in texts for word in WORD.findall(text) if self._exists(word)} - reached
        return reached

    def _read(self, name: str, statement: CellStatement, flow: Flow) -> Iterable[str]:
        """Returns the further names that the value leads to."""
        if name == EVERYTHING:
            return [*self._before.variables(), *self.flows]
        further: set[str] = set()
        if own := self.flows.get(name):
            flow.add(own)
            further |= own.looks_up
        if name in self._before and name not in statement.known:
            self.reads.add(name)
            further.update(self._before.looks_up(name))
            if own is None or name not in self.assigned:
                flow.sources.add(name)
                flow.uses.add(name)
        if name in self._lasting:
            flow.uses.add(name)
        flow.looks_up |= further
        return further

    def _exists(self, name: str) -> bool:
        return name in self.flows or name in self._before

    def _texts(self, flow: Flow, reached: Iterable[str]) -> set[str]:
        return flow.texts | {text for name in reached if name in self._before for text in self._before.texts(name)}

    def _read_files(self, statement: CellStatement, reached: set[str], flow: Flow) -> None:
        names = statement.names
        if not self._files or not (names.calls or names.modules):
            return
        texts = self._texts(flow, reached)
        named = unnamed.named_files(texts, self._files)
        named |= {file for file in self._files if file.removesuffix(".py").partition("/")[0] in names.modules}
        may_fit = ANY_FILE in reached or STRINGS in reached or (FILES in reached and not named)
        fitting = unnamed.fitting_files(texts, self._files) if may_fit else set()
        keys = {FILE_PREFIX + file for file in named | fitting}
        if unnamed.only_writes(names.calls):
            sure = {FILE_PREFIX + file for file in named} | keys.intersection(self._changed)
            self.assigned |= sure
            self.mentioned_files |= keys - sure
        else:
            self.mentioned_files |= keys
            self._read_all(keys, statement, flow)
            if ANY_FILE in reached and not keys:
                every = [FILE_PREFIX + file for file in self._before.files()]
                self.reads.update(every)
                flow.sources.update(every)
        flow.looks_up |= keys

    def _read_state(self, statement: CellStatement, reached: set[str], flow: Flow) -> None:
        """A generator that the cell moved was read, unless the cell had seeded it. So were DuckDB's own tables."""
        if "duckdb" in reached and STRINGS in reached:
            self._read(_DUCKDB, statement, flow)
            if _DUCKDB in self._changed:
                self._mutate(_DUCKDB, flow)
        for call in statement.names.calls:
            match call:
                case ast.Call(ast.Attribute(ast.Name("random"), "seed"), [_]) if not statement.conditions:
                    self.seeded.add(GENERATORS[0])
                case ast.Call(ast.Attribute(ast.Attribute(ast.Name(), "random"), "seed"), [_]) if (
                    not statement.conditions
                ):
                    self.seeded.add(GENERATORS[1])
        if statement.names.calls:
            moved = (key for key in GENERATORS if key in self._changed and key not in self.seeded)
            self.reads.update(key for key in moved if key in self._before)

    # Writing

    def _write(self, statement: CellStatement, flow: Flow, reached: set[str], *, is_last: bool) -> None:
        names, node = statement.names, statement.node
        for name in names.binds:
            earlier = self.flows.get(name) if statement.conditions else None
            self.flows[name] = Flow().add(flow).add(earlier or Flow())
            self.assigned.add(name)
            if not statement.temporary:
                self._lasting.add(name)
        callees = {called(call) for call in names.calls}
        if "submit" in reached:
            self.flows.setdefault(ANSWER, Flow()).add(flow)
        if _SHOWS & (reached | callees) or (is_last and isinstance(node, ast.Expr)) or "info" in callees:
            self.flows.setdefault(OUTPUT, Flow()).add(flow)
        mutated = {root_of(target) for target in targets_of(node) if not isinstance(target, ast.Name)}
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and called(call) not in _SHOWS:
            bare = isinstance(call.func, ast.Name) or called(call) in ("shuffle", "dump", "to_sql")
            mutated |= {
                root_of(call),
                *(map(root_of, [*call.args, *(one.value for one in call.keywords)]) if bare else ()),
            }
        for name in filter(None, mutated):
            looked_up = (key for key in self._looks_up(name) if key.startswith(FILE_PREFIX))
            for key in (name, *self._before.sharing(name), *looked_up):
                if key in self._changed:
                    self._mutate(key, flow)
        for key in flow.looks_up if FILES in reached else ():
            if key.startswith(FILE_PREFIX) and key in self._changed:
                self._mutate(key, flow)

    def _looks_up(self, name: str) -> Iterable[str]:
        return self.flows[name].looks_up if name in self.flows else self._before.looks_up(name)

    def _mutate(self, key: str, flow: Flow) -> None:
        own = self.flows.setdefault(key, Flow()).add(flow)
        if key in self._before and key not in self.assigned and key not in self.seeded:
            own.sources.add(key)
            own.looks_up.update(self._before.looks_up(key))
            if not key.startswith(FILE_PREFIX) or FILES not in self.marks:
                self.reads.add(key)
        if key.startswith(FILE_PREFIX):
            self._lasting.add(key)

    def whole(self) -> Flow:
        """What has gone into any statement."""
        flow = Flow()
        for one in self._conditions.values():
            flow.add(one)
        return flow
