"""Whether what a model typed still holds, now that what it was shown has changed."""

from dataclasses import dataclass, replace
from functools import cached_property

from stepwell.events import TurnEnded
from stepwell.log import CellRecord, View
from stepwell.log.lineage.cell_access import ANSWER, OUTPUT
from stepwell.log.lineage.copying import Copying, holds, may_come_from
from stepwell.log.lineage.shown import ShownText, is_overview
from stepwell.log.lineage.statements import parsed
from stepwell.log.lineage.typed import Literal, unchanged_in
from stepwell.log.lineage.versions import StepNode


@dataclass
class _Change:
    before: ShownText
    after: str
    turn: int

    @cached_property
    def is_overview(self) -> bool:
        return is_overview(self.before)


class ShownChanges:
    """The texts of the recorded path that would now read otherwise."""

    def __init__(self, old: View) -> None:
        self._old = old
        self._changes: list[_Change] = []
        self._turn = 0
        self._results: list[tuple[StepNode | None, bool]] = []
        """The steps of this turn that showed a result, and whether that has changed."""

    def __bool__(self) -> bool:
        return bool(self._changes)

    def begin_turn(self) -> None:
        self._turn, self._results = self._turn + 1, []

    def note(self, before: list[ShownText], after: list[ShownText], *, drew: bool = False) -> None:
        """`drew` says that the step drew a chart of data that has changed."""
        now, keys = {shown.key: shown.text for shown in after}, {shown.key for shown in before}
        changed = (shown for shown in before if shown.text != now.get(shown.key))
        self._changes += [_Change(shown, now.get(shown.key, ""), self._turn) for shown in changed]
        self._results += [(one.node, one.text != now.get(one.key)) for one in before if one.is_result]
        self._results += [(None, True)] if drew or (OUTPUT in now and OUTPUT not in keys) else []

    def in_code(self, cell: CellRecord) -> str:
        """Why the cell's code is out of date; empty if it holds no value from a text that has changed."""
        if not self._changes:
            return ""
        never_said = Copying(self._old).in_code(cell)
        for literal in Copying(self._old, latest=True).in_code(cell):
            # A word of an earlier question is the user's, unless an output of this turn has it too.
            sources = [one for one in self._sources(literal) if literal in never_said or self._is_this_turns(one)]
            # An overview shows samples, so a value from it holds for as long as the data still has it.
            if any(not one.is_overview for one in sources) or (sources and not self._is_still_shown(literal)):
                return f"the model typed {literal}, which it had from an output that has changed"
        return ""

    def _is_this_turns(self, change: _Change) -> bool:
        return change.turn == self._turn and not change.is_overview

    def _is_still_shown(self, literal: Literal) -> bool:
        return any(change.is_overview and may_come_from(change.after, literal) for change in self._changes)

    def in_answer(self, ended: TurnEnded, cell: CellRecord | None) -> str:
        """The same for an answer that is prose, or that the recorded `cell` submitted as the model had typed it."""
        results = self._results
        if cell is None:
            literals, is_computed = Copying(self._old).in_prose(ended.text), False
        else:
            answer = self._old.graph.nodes[cell.started.id].writes[ANSWER]
            literals = [one for one in unchanged_in(answer) if not one.is_label and one.value is not None]
            if not literals:
                return ""
            if is_computed := bool(answer.write.sources):
                results = [result for result in results if result[0] is not answer.node]  # The model had not seen it.
        for literal in () if is_computed else literals:
            if self._sources(replace(literal, is_key=True)):
                return f"the answer holds {literal}, which came from an output that has changed"
        saw_only_summaries = self._changes and not results and self._old.turn and self._old.turn.cells
        if ended.stale or any(changed for _, changed in results) or (saw_only_summaries and not is_computed):
            return ended.stale or "the model wrote this answer from outputs that have changed"
        return ""

    def _sources(self, literal: Literal) -> list[_Change]:
        return [
            change
            for change in self._changes
            if may_come_from(change.before.text, literal) and not _own(change.before, literal)
        ]


def _own(shown: ShownText, literal: Literal) -> bool:
    """Whether the cell that showed the text had the value in its own code, as the label of what it printed."""
    cell = shown.node.cell if shown.node and shown.node.by_model else None
    if cell is None or isinstance(literal.value, int | float):
        return False
    return any(holds(text, literal) for one in parsed(cell.started.code).statements for text in one.names.texts)
