"""Whether what a model typed still holds, now that what it was shown has changed."""

from dataclasses import dataclass

from stepwell.events import TurnEnded
from stepwell.log import CellRecord, View
from stepwell.log.lineage.access import ANSWER, OUTPUT
from stepwell.log.lineage.copying import Copying, may_come_from
from stepwell.log.lineage.shown import Shown
from stepwell.log.lineage.statements import parsed
from stepwell.log.lineage.typed import Literal, literals_in, unchanged_in


@dataclass(frozen=True)
class _Change:
    before: Shown
    after: str


class ShownChanges:
    """The texts of the recorded path that would now read otherwise."""

    def __init__(self, old: View) -> None:
        self._old = old
        self._changes: list[_Change] = []
        self.begin_turn()

    def __bool__(self) -> bool:
        return bool(self._changes)

    def begin_turn(self) -> None:
        self._copying = Copying(self._old)
        self._changed_in_turn = self._shown_in_turn = False

    def note(self, before: list[Shown], after: list[Shown], *, drew: bool = False) -> None:
        """`drew` says that the step drew a chart of data that has changed."""
        now = {shown.key: shown.text for shown in after}
        changes = [_Change(shown, now.get(shown.key, "")) for shown in before if shown.text != now.get(shown.key)]
        self._changes += changes
        self._shown_in_turn |= any(shown.is_result for shown in before)
        newly_printed = OUTPUT in now and all(shown.key != OUTPUT for shown in before)
        self._changed_in_turn |= drew or newly_printed or any(change.before.is_result for change in changes)

    def in_code(self, cell: CellRecord) -> str:
        """Why the cell's code is out of date; empty if it holds no value from a text that has changed."""
        for literal in Copying(self._old).in_code(cell) if self._changes else ():
            # A summary shows samples, so a value from it holds for as long as it is still there.
            if any(
                change.before.is_result or not may_come_from(change.after, literal) for change in self._sources(literal)
            ):
                return f"the model typed {literal}, which it had from an output that has changed"
        return ""

    def in_answer(self, ended: TurnEnded, cell: CellRecord | None) -> str:
        """The same for an answer that is prose, or that the recorded `cell` submitted as the model had typed it."""
        if cell is None:
            literals, is_computed = Copying(self._old).in_prose(ended.text), False
        else:
            answer = self._old.graph.nodes[cell.started.id].writes[ANSWER]
            literals = [one for one in unchanged_in(answer) if not one.is_label and one.value is not None]
            is_computed = bool(answer.write.sources)
            if not literals:
                return ""
        for literal in literals:
            if self._sources(literal) and not is_computed:
                return f"the answer holds {literal}, which came from an output that has changed"
        saw_only_summaries = (
            self._changes and not self._shown_in_turn and (cell or (self._old.turn and self._old.turn.cells))
        )
        if ended.stale or self._changed_in_turn or (saw_only_summaries and not is_computed):
            return ended.stale or "the model wrote this answer from outputs that have changed"
        return ""

    def _sources(self, literal: Literal) -> list[_Change]:
        return [
            change
            for change in self._changes
            if may_come_from(change.before.text, literal) and not _own(change.before, literal)
        ]


def _own(shown: Shown, literal: Literal) -> bool:
    """Whether the cell that showed the text had the value in its own code, as the label of what it printed."""
    cell = shown.node.cell if shown.node and shown.node.by_model else None
    if cell is None or not isinstance(literal.value, str):
        return False
    texts = (one.value for one in literals_in(parsed(cell.started.code).statements))
    return any(isinstance(text, str) and may_come_from(text, literal) for text in texts)
