"""How later work bears on each answer: whether it was corrected, or its data has changed."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from stepwell.agent.results import Result
from stepwell.events import TurnStarted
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


class AnsweredTurn(NamedTuple):
    number: int
    question: TurnStarted
    result: Result


class Mark(NamedTuple):
    label: str
    sentence: str


def marks_of(turns: Sequence[AnsweredTurn], at: int, transcript: Transcript, shown: Collection[int]) -> Iterator[Mark]:
    """The marks of `turns[at]`. `shown` has the numbers of the turns that the reader can look up."""
    turn = turns[at]
    outdated = transcript.outdated(turn.question.id)
    later = [other for other in turns[at + 1 :] if _corrects(other, turn, outdated, other is turns[at + 1])]
    if later and later[-1].number in shown:
        yield Mark("corrected", f"Question {later[-1].number} corrects this answer.")
    elif later:
        yield Mark("corrected", "A later question, which is left out here, corrects this answer.")
    if outdated:
        yield Mark("stale", f"This answer came from {listed(list(outdated))}, which changed after it was given.")


def _corrects(later: AnsweredTurn, turn: AnsweredTurn, outdated: Collection[str], is_next: bool) -> bool:
    if later.result.text == turn.result.text:
        return False
    if _words(later.question.prompt) == _words(turn.question.prompt):
        return True
    if is_next and (_OBJECTION.search(later.question.prompt.strip()) or _ADMISSION.search(later.result.text)):
        return True
    # It changed the data behind the answer, and then computed the answer's own variable again.
    changed = {name for cell in later.result.cells for name in cell.changes}
    own = {name for cell in turn.result.cells for name, now in cell.changes.items() if now and now.type != "module"}
    last = {word for cell in turn.result.cells[-1:] for word in re.findall(r"\w+", cell.code)}
    return bool(changed & {*outdated}) and bool(changed & own & last - {*outdated})


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
