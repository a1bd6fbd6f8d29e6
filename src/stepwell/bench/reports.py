"""The report of a run, and the comparison of two."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from pydantic import PrivateAttr

from stepwell import ConfigError, Store, Usage, open_store
from stepwell.bench import pages, statistics, tables
from stepwell.bench.run_figures import ComparisonFigures, Difference, RunFigures, Score, options_of
from stepwell.bench.run_records import Attempt, Run, StrPath, all_runs, find_run

_LEVELS = ("easy", "medium", "hard")


class Report(RunFigures):
    """The result of a run. Every attempt that is not correct counts against `accuracy`, even one not yet made."""

    _store: Store = PrivateAttr()

    def __repr__(self) -> str:
        return f"<Report of {self.run}: {self.correct} of {self.total} correct on {self.suite}>"

    def __str__(self) -> str:
        return tables.as_text(tables.of_report(self))

    def write_html(self, path: StrPath) -> Path:
        """Write a page with plots, and beside it a folder of the transcripts that it links to."""
        return pages.write(self, self._store, Path(path))


class Comparison(ComparisonFigures):
    """Two runs, paired task by task."""

    runs: tuple[Report, Report]

    def __repr__(self) -> str:
        return f"<Comparison of {self.runs[0].run} and {self.runs[1].run}: {self.difference:+.1%}>"

    def __str__(self) -> str:
        return tables.as_text(tables.of_comparison(self))

    def write_html(self, path: StrPath) -> Path:
        """Write a page with plots, and beside it a folder of the transcripts that it links to."""
        return pages.write(self, self.runs[0]._store, Path(path))


def report(run: str | None = None, *, store: StrPath | Store | None = None) -> Report:
    """The report of a run, by name, id or prefix, or of the latest. The run may still be going on."""
    opened = open_store(store)
    return report_of(find_run(opened, run), opened)


def runs(*, store: StrPath | Store | None = None) -> list[Report]:
    """The reports of all runs, the latest first."""
    opened = open_store(store)
    return [report_of(run, opened) for run in all_runs(opened)]


def compare(first: str, second: str, *, store: StrPath | Store | None = None) -> Comparison:
    """Pair two runs task by task."""
    opened = open_store(store)
    a, b = find_run(opened, first), find_run(opened, second)
    reports = report_of(a, opened), report_of(b, opened)
    before, after = (_finished_shares(report) for report in reports)
    pairs = {id: (before[id], after[id]) for id in before if id in after and _same_task(a, b, id)}
    if not pairs:
        raise ConfigError(f"Runs {a.id} and {b.id} have finished no task in common; compare runs of the same tasks.")
    levels = _by_level([made for made in reports[0].attempts if made.task in pairs])
    old, new = (options_of(report) | report.versions for report in reports)
    return Comparison(
        **dict(_difference(pairs)),
        levels={level: _difference({m.task: pairs[m.task] for m in made}) for level, made in levels.items()},
        changes={name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)},
        runs=reports,
    )


def report_of(run: Run, store: Store, stopped: str | None = None) -> Report:
    attempts = run.attempts(store)
    outcomes, usage = Counter(made.outcome for made in attempts), sum((made.usage for made in attempts), Usage())
    total = len(run.tasks) * run.repeats
    right = Counter(made.task for made in attempts if made.outcome == "correct")
    made = Report(
        **{name: value for name, value in run if name in Report.model_fields},
        run=run.id, model=run.setup.model, total=total, correct=right.total(), accuracy=right.total() / total,
        interval=statistics.accuracy_interval([right[id] / run.repeats for id in run.tasks], run.repeats),
        wrong=outcomes["wrong"], unanswered=outcomes["unanswered"], faults=outcomes["fault"],
        pending=total - len(attempts), stopped=stopped,
        levels={level: _score(some, run.repeats) for level, some in _by_level(attempts).items()},
        tokens=usage.tokens, cost=usage.cost, steps=usage.steps, seconds=sum(made.seconds for made in attempts),
        usage=usage, attempts=tuple(attempts),
    )  # fmt: skip
    made._store = store
    return made


def _shares(attempts: Sequence[Attempt]) -> dict[str, Fraction]:
    right = Counter(made.task for made in attempts if made.outcome == "correct")
    return {id: Fraction(right[id], count) for id, count in Counter(made.task for made in attempts).items()}


def _finished_shares(report: Report) -> dict[str, Fraction]:
    counts = Counter(made.task for made in report.attempts)
    return _shares([made for made in report.attempts if counts[made.task] == report.repeats])


def _same_task(a: Run, b: Run, id: str) -> bool:
    return a.suite == b.suite and (not a.inputs or not b.inputs or a.inputs[id] == b.inputs[id])


def _by_level(attempts: Sequence[Attempt]) -> dict[str, list[Attempt]]:
    levels = defaultdict(list)
    for made in attempts:
        levels[made.level].append(made)
    order = sorted(levels, key=lambda level: (_LEVELS.index(level) if level in _LEVELS else len(_LEVELS), level))
    return {level: levels[level] for level in order if level}


def _score(attempts: Sequence[Attempt], repeats: int) -> Score:
    correct = sum(made.outcome == "correct" for made in attempts)
    interval = statistics.accuracy_interval([float(share) for share in _shares(attempts).values()], repeats)
    return Score(total=len(attempts), correct=correct, accuracy=correct / len(attempts), interval=interval)


def _difference(pairs: dict[str, tuple[Fraction, Fraction]]) -> Difference:
    gains = {id: second - first for id, (first, second) in pairs.items()}
    first, second = (float(sum(side)) / len(pairs) for side in zip(*pairs.values(), strict=True))
    return Difference(
        tasks=len(pairs),
        first=first,
        second=second,
        difference=float(sum(gains.values())) / len(pairs),
        interval=statistics.difference_interval(list(gains.values())),
        p_value=statistics.sign_flip_p(list(gains.values())),
        better=tuple(id for id, gain in gains.items() if gain > 0),
        worse=tuple(id for id, gain in gains.items() if gain < 0),
    )
