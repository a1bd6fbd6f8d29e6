"""The tree of a session's checkpoints."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stepwell.display.plain_text import one_line
from stepwell.display.screen import Screen

if TYPE_CHECKING:
    from stepwell import Transcript

_SIGNS = {"start": "", "cell": ">>> ", "assignment": "set ", "question": "? ", "answer": "= "}


def show_tree(transcript: "Transcript", screen: Screen) -> None:
    for line, on_path in _lines(transcript):
        screen.line(line if len(line) <= screen.width else f"{line[: screen.width - 1]}…", "" if on_path else "dim")


def _lines(transcript: "Transcript") -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it is on the path. Only side branches are indented, to keep the tree narrow."""
    points = transcript.checkpoints()
    head = [point for point in points if point.on_path][-1]
    children = defaultdict(list)
    for point in points:
        children[point.parent].append(point)
    waiting = [(point, "", "") for point in reversed(children[None])]
    while waiting:
        point, lead, margin = waiting.pop()
        mark = " (head)" if point is head else ""
        label = _SIGNS[point.kind] + one_line(point.label)
        yield f"{lead}{'●' if point.on_path else '○'} {one_line(point.id[:8])}{mark} {label}", point.on_path
        branches = sorted(children[point.id], key=lambda child: child.on_path)
        if branches:
            waiting.append((branches.pop(), margin, margin))
        waiting += [(branch, f"{margin}├─", f"{margin}│ ") for branch in reversed(branches)]
