"""A committed cell as code that does the same outside the worker."""

import re
from collections.abc import Callable, Iterable, Sequence

from stepwell.display.charts import chart_of
from stepwell.errors import InputError
from stepwell.export import source_edits
from stepwell.export.timeline import RanCell
from stepwell.schema.state import FILE_PREFIX, CellError
from stepwell.util.text import parse
from stepwell_sandbox.wire.usual_imports import USUAL_IMPORTS, forgotten_imports

_FAILING_LINE = re.compile(r'^  File "<cell \w+>", line (\d+), in <module>', re.MULTILINE)
_PLOTTING = frozenset(("plt", "pyplot", "sns"))


def runs(ran: RanCell) -> bool:
    """Whether the export runs this cell. It skips one that was undone, or that failed and changed nothing."""
    commit = ran.record.finished.commit
    if commit is None or not (ran.cell.ok or commit.delta):
        return False
    try:
        source_edits.as_python(ran.cell.code)
    except (SyntaxError, ValueError):
        if ran.cell.ok:
            raise InputError(f"cell {ran.number} needs a newer Python; export with that of the session") from None
        return False
    return True


def _was_refused(error: CellError) -> bool:
    return error.type in ("PermissionError", "PolicyError") or "not an allowed import" in error.message


class Translator:
    """Translates the cells of a path in order. It needs all of them, since any function may call `submit`."""

    def __init__(
        self, cells: Sequence[RanCell], given: Iterable[str], free: Callable[[str], str], *, script: bool
    ) -> None:
        self._free = free
        self._script = script
        self.trees = {ran.number: parse(source_edits.as_python(ran.cell.code)) for ran in cells}
        self.enders = self.reaching("submit", "continue_as")
        self._modules: set[str] = set()
        self._imports: dict[int, list[str]] = {}
        self._read_as_last_value: set[int | None] = set()
        bound, latest = set(given), None
        for ran in cells:
            tree = self.trees[ran.number]
            unchanged = USUAL_IMPORTS.keys() - ran.cell.changes.keys()
            self._imports[ran.number] = forgotten_imports(ran.cell.code, tree, bound | unchanged)
            bound = {name for name in (*bound, *ran.cell.changes) if ran.cell.changes.get(name, True)}
            if "_" in source_edits.names_in(tree) and "_" not in bound:
                self._read_as_last_value.add(latest)
            latest = latest if ran.cell.value is None else ran.number

    def reaching(self, *names: str) -> set[str]:
        found = set(names)
        while more := {name for tree in self.trees.values() for name in source_edits.carriers(tree, found)} - found:
            found |= more
        return found

    def code(self, ran: RanCell) -> str:
        code, error = source_edits.as_python(ran.cell.code), ran.cell.error
        if error:
            code = self._until_error(ran, code, error)
        else:
            code = self._portable(ran, code)
            if ran.number in self._read_as_last_value:
                code = source_edits.wrapping_last_value(code, "(_ := {})")
            chart = chart_of(ran.cell.outputs[-1]) if ran.cell.value is not None else None
            if self._script and chart and chart.renderer == "plotly":
                code = source_edits.wrapping_last_value(code, "({}).show()")
            elif self._script and ran.cell.value is not None and not ran.cell.images:
                code = source_edits.wrapping_last_value(code, "print({})")
            if self._ends_early(ran):
                code = source_edits.block(f"with {self._free('may_end_early')}():", code)
        if self._script:
            code = source_edits.without_top_level_await(code, f"_cell_{ran.number}", self._free("run_async"))
        return "\n".join([*self._imports[ran.number], code.strip("\n")])

    def draws(self, ran: RanCell) -> bool:
        """Whether the cell may leave a figure open, which the session would have closed."""
        names = source_edits.names_in(self.trees[ran.number])
        shown = re.search(r"\bplt\.show\(\)\s*\Z", ran.cell.code) and ran.cell.ok
        return bool(ran.cell.images or names & _PLOTTING) and not shown

    def disturbs_workspace(self, ran: RanCell) -> bool:
        """Whether the cell changed the working folder, or rewrote a module in it."""
        commit = ran.record.finished.commit
        modules = {key for key in (commit.delta if commit else ()) if re.fullmatch(rf"{FILE_PREFIX}.*\.py", key)}
        rewritten = modules & self._modules
        self._modules |= modules
        return bool(rewritten) or any("chdir" in notice for notice in ran.cell.notices)

    def _portable(self, ran: RanCell, code: str) -> str:
        code = source_edits.without_future(code, source_edits.postpones_annotations(self.trees[ran.number]))
        code = source_edits.letting_through(code, self.enders, self._free("CellEnded"))
        if self._script:
            return source_edits.without_top_level_global(code)
        return source_edits.without_asyncio_run(code, self._free("run_async"))

    def _ends_early(self, ran: RanCell) -> bool:
        finished, tree = ran.record.finished, self.trees[ran.number]
        if finished.answer or finished.frame:
            return not source_edits.ends_only_at_last_line(tree, self.enders)
        return any(notice.startswith("exit()") for notice in finished.notices)

    def _until_error(self, ran: RanCell, code: str, error: CellError) -> str:
        """Keep the code up to the error. What never ran, or what the sandbox refused, becomes a comment."""
        line = _FAILING_LINE.search(error.traceback)
        before, failing, after = source_edits.split_at(code, int(line[1]) if line else 0)
        parts = [self._portable(ran, before)]
        if _was_refused(error):
            parts += ["# The session refused this:", source_edits.comment(failing)]
        else:
            opening = f"with {self._free('expected_error')}({error.type!r}):"
            parts.append(source_edits.block(opening, self._portable(ran, failing)))
        if after.strip():
            parts += ["# The session did not get this far:", source_edits.comment(after)]
        return "\n".join(parts)
