"""Showing how far a run is, on stderr."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from stepwell.bench.run_records import Attempt, Run
from stepwell.bench.tables import clean


@contextlib.contextmanager
def progress_display(
    run: Run, done: list[Attempt], on_attempt: Callable[[Attempt], object] | None, *, visible: bool
) -> Iterator[Callable[[Attempt], None]]:
    """Gives a function to call with each attempt. A terminal gets a bar, and a log gets a line for each."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True, quiet=not visible, markup=False, emoji=False, highlight=False, soft_wrap=True)
    seen, total = list(done), len(run.tasks) * run.repeats
    console.print(f"Run {run.id}: " + (f"{len(done)} of {total} already done" if done else f"{total} to do"))
    columns = (BarColumn(), MofNCompleteColumn(), "{task.description}", TimeRemainingColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not (visible and console.is_terminal))
    row = bar.add_task(_tally(seen), total=total, completed=len(done))

    def announce(attempt: Attempt) -> None:
        seen.append(attempt)
        if not bar.disable:
            bar.update(row, advance=1, description=_tally(seen))
        if bar.disable or attempt.outcome == "fault":
            console.print(clean(f"[{len(seen)}/{total}] task {attempt.task}: {attempt.outcome} {attempt.reason}"))
        if on_attempt:
            on_attempt(attempt)

    with contextlib.nullcontext() if bar.disable else bar:
        yield announce


def _tally(attempts: list[Attempt]) -> str:
    outcomes, cost = Counter(made.outcome for made in attempts), sum(made.usage.cost or 0 for made in attempts)
    return f"{outcomes['correct']} correct, {outcomes['fault']} faults" + (f", ${cost:.2f}" if cost else "")
