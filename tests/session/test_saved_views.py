import random
from collections import deque

import pytest

from stepwell.log import View, saved_views
from stepwell.schema.record import Record

CELLS = ["{0} = [{2}]", "{0} = {1} + [{2}]", "{0}.append(len({1}))", "{0} = {0} + {1}", "{0} = {1}; 1/0", "len({0})"]


def assert_same(one, other, seen, where="view"):
    """Compare all that two views hold, down to which objects they share."""
    assert type(one) is type(other), where
    if isinstance(one, Record | str | int | float | bytes | set | None):
        assert one == other, where
    elif id(one) in seen and not isinstance(one, tuple):
        assert seen[id(one)] is other, where
    elif isinstance(one, list | tuple | deque):
        assert len(one) == len(other), where
        for pair in zip(one, other, strict=True):
            assert_same(*pair, seen, f"{where}[]")
    elif isinstance(one, dict) or hasattr(one, "__dict__"):
        seen[id(one)] = other
        ours, theirs = (one, other) if isinstance(one, dict) else (vars(one), vars(other))
        assert ours.keys() == theirs.keys(), where
        for key in ours.keys() - {"outdated"}:  # The order of that one is a set's.
            assert_same(ours[key], theirs[key], seen, f"{where[-200:]}.{key}")


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 30), marks=pytest.mark.slow)])
def test_a_rewind_gives_the_view_that_folding_the_path_gives(new_session, monkeypatch, seeds):
    monkeypatch.setattr(saved_views, "EVENTS_BETWEEN_COPIES", 3)
    for rng in map(random.Random, seeds):

        def code(rng=rng):
            return rng.choice(CELLS).format(*rng.sample("abcd", 2), rng.randrange(3))

        replies = [reply for _ in range(60) for reply in (f"```python\n{code()}\n```", "```python\nsubmit(a)\n```")]
        s = new_session(replies)
        checkpoints = [s.run("a, b, c, d = [1], [2], [3], [4]").checkpoint]
        for _ in range(6):
            for _ in range(rng.randrange(1, 6)):
                if rng.random() < 0.25:
                    result = s.ask("Go on.")
                    checkpoints += [*(cell.checkpoint for cell in result.cells), result.checkpoint]
                else:
                    checkpoints.append(s.run(code()).checkpoint)
            s.rewind(rng.choice(checkpoints[-5:] if rng.random() < 0.8 else checkpoints))
            view = s._runtime.view
            folded = View(s._runtime.journal.tree.path(s.head))
            assert view.graph.stale() == folded.graph.stale()
            assert_same(view, folded, {})
        s.close()
