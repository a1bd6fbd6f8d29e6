"""How later work bears on each answer: whether it was corrected, or its data has changed."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from stepwell.agent.results import Result
from stepwell.events import TurnStarted
from stepwell.log import View
from stepwell.session.transcript import Transcript
from stepwell.util.text import listed

# The log can show a correction only through variables. These English openings add the others that are plain to see.
_OBJECTION = re.compile(
    r"^(no|nope|wrong|incorrect|actually|oops|sorry|wait|correction)\s*[,.:;!—-]"
    r"|^(please )?(redo|recompute|recalculate|correct|fix) (that|it|this|the answer)\b"
    r"|\b(that|this|it)(['’]s| is| was| looks| seems| can(no|['’])t be) (wrong|incorrect|not right|not correct)\b"
    r"|\byou (forgot|missed|made a mistake|should have|double.?counted)\b",
    re.IGNORECASE,
)
_ADMISSION = re.compile(
    r"(^|\n)\W*correction\b|\bI was wrong\b|\bmy (previous|earlier|last) \w+ was (wrong|incorrect)", re.IGNORECASE
)


# Models use these names again for unrelated work.
_SCRATCH = re.compile(r"(answer|ans|result|res|out|output|value|val|tmp|temp|df|data|[a-z])s?_?\d*")


class AnsweredTurn(NamedTuple):
    number: int
    question: TurnStarted
    result: Result
    own: set[str]
    """The variables that the turn made, as opposed to those that it found."""


class Mark(NamedTuple):
    label: str
    sentence: str


def own_variables(view: View, turn: str) -> set[str]:
    own, found = set[str](), set[str]()
    for cell in view.turns[turn].cells:
        if node := view.graph.nodes.get(cell.started.id):
            found |= node.reads.keys() - own
            own |= node.writes.keys() - found
    return own


def marks_of(turns: Sequence[AnsweredTurn], at: int, transcript: Transcript, shown: Collection[int]) -> Iterator[Mark]:
    """The marks of `turns[at]`. `shown` has the numbers of the turns that the reader can look up."""
    turn = turns[at]
    outdated = transcript.outdated(turn.question.id).keys()
    data, own = sorted(outdated - turn.own), sorted(outdated & turn.own)
    later = [other for other in turns[at + 1 :] if _corrects(other, turn, data, own, other is turns[at + 1])]
    if later and later[-1].number in shown:
        yield Mark("corrected", f"Question {later[-1].number} corrects this answer.")
    elif later:
        yield Mark("corrected", "A later question, which is left out here, corrects this answer.")
    if data:
        yield Mark("stale", f"This answer came from {listed(data)}, which changed after it was given.")
    elif not later and (named := [name for name in own if not _SCRATCH.fullmatch(name)]):
        yield Mark("revised", f"This answer came from {listed(named)}, which later work computed differently.")


def _corrects(later: AnsweredTurn, turn: AnsweredTurn, data: list[str], own: list[str], is_next: bool) -> bool:
    if later.result.text == turn.result.text:
        return False
    words = _words(later.question.prompt)
    if words == _words(turn.question.prompt) and not {"next", "another", "more", "else"}.intersection(words):
        return True
    if is_next and (_OBJECTION.search(later.question.prompt.strip()) or _ADMISSION.search(later.result.text)):
        return True
    changed = {name for cell in later.result.cells for name in cell.changes}
    return bool(changed & {*data}) and any(name in changed and not _SCRATCH.fullmatch(name) for name in own)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|[<>=≤≥≠%+-]", text.casefold())
