"""Reading attempts back from the log: their branches, whether their vote is open, and their results."""

from dataclasses import replace

from stepwell.agent.parts import Agent
from stepwell.agent.results import Result, result_of
from stepwell.cells.output_spec import OutputSpec
from stepwell.events import AttemptChosen, AttemptStarted, TurnStarted
from stepwell.log import View
from stepwell.log.journal import Journal
from stepwell.log.tree import Tree
from stepwell.schema.state import Chunks


def vote_is_open(journal: Journal) -> bool:
    """Whether the latest turn has several attempts, and none has been chosen on any branch of this session."""
    turn, tree = journal.view.turn, journal.tree
    if turn is None or turn.started.attempts == 1 or turn.chosen or turn.started.session != tree.session:
        return False
    events = list(tree.events.values())
    return not any(isinstance(event, AttemptChosen) and event.turn == turn.started.id for event in events)


def was_cut_between_attempts(journal: Journal) -> bool:
    """Whether the head lies at the end of one attempt only because the process ended there."""
    turn = journal.view.turn
    ended = turn.ended if turn and turn.attempt else None
    return bool(ended and ended.status in ("finished", "limit", "stalled") and vote_is_open(journal))


def branch_ends(tree: Tree, started: TurnStarted) -> dict[int, str]:
    """The latest event of each attempt that has begun, by the attempt's number."""
    ends: dict[int, str] = {}
    number_of: dict[str | None, int] = {started.id: 0}
    for event in tree.events.values():
        if event.parent in number_of and not event.aside and not isinstance(event, TurnStarted):
            number = event.number if isinstance(event, AttemptStarted) else number_of[event.parent]
            number_of[event.id] = number
            if number:
                ends[number] = event.id
    return dict(sorted(ends.items()))


def attempt_result(view: View, chunks: Chunks, output_spec: OutputSpec) -> Result:
    """The result of an attempt that has ended. One whose model failed counts as aborted."""
    assert view.turn and view.turn.ended
    ended = view.turn.ended
    failed = Result(status="aborted", reason=ended.reason, checkpoint=ended.id, usage=view.turn.usage)
    return result_of(view, chunks, output_spec) or failed


def latest_result(agent: Agent, output_spec: OutputSpec) -> Result | None:
    """The result of the latest turn, with those of its attempts."""
    journal = agent.journal
    result = None if was_cut_between_attempts(journal) else result_of(agent.view, journal.chunks, output_spec)
    chosen = agent.view.turn.chosen if agent.view.turn else None
    return with_attempts(result, chosen, journal.tree, journal.chunks, output_spec)


def with_attempts(
    result: Result | None, chosen: AttemptChosen | None, tree: Tree, chunks: Chunks, output_spec: OutputSpec
) -> Result | None:
    """Add the outcome of a turn's vote, if it had one, to the result of the chosen attempt."""
    if result is None or chosen is None:
        return result
    # A fork holds only the path that it began from, so the other attempts stay with their session.
    attempts = tuple(
        attempt_result(View(tree.path(end)), chunks, output_spec) for end in chosen.ends if end in tree.events
    )
    return replace(result, checkpoint=chosen.id, usage=chosen.usage, agreement=chosen.agreement, _attempts=attempts)
