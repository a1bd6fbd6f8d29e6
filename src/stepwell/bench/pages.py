"""A report or a comparison as an HTML page, with no script and nothing to fetch."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from stepwell import InputError, NotFound, Store, Transcript
from stepwell.bench import tables
from stepwell.bench.run_figures import ComparisonFigures, RunFigures, Score
from stepwell.bench.run_records import Attempt

_BINS = 12
_OUTCOMES = ("correct", "wrong", "unanswered", "fault")


@dataclass(frozen=True)
class _Plot:
    """Estimates with their intervals, on an axis from `low` to 1."""

    title: str
    low: float
    rows: list[tuple[str, float, tuple[float, float]]]

    def place(self, value: float) -> str:
        return f"{(value - self.low) / (1 - self.low):.2%}"


def write(subject: RunFigures | ComparisonFigures, store: Store, path: Path) -> Path:
    import jinja2

    path = path.expanduser()
    reports = {"": subject} if isinstance(subject, RunFigures) else dict(zip("AB", subject.runs, strict=True))
    blocks = tables.of_report(subject) if isinstance(subject, RunFigures) else tables.of_comparison(subject)
    source = files("stepwell.bench").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    try:
        page = template.render(
            title=blocks[0] if isinstance(subject, RunFigures) else f"Two runs on {subject.runs[0].suite}",
            blocks=blocks[1:] if isinstance(subject, RunFigures) else blocks,
            plots=_plots(subject, reports),
            histograms=_histograms(reports),
            sides=list(reports),
            tasks=_tasks(list(reports.values())),
            links=_write_transcripts(list(reports.values()), store, path),
            outcomes=_OUTCOMES,
            said=tables.said,
        )
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or path}: {error.strerror}; choose another path.") from error
    return path


def _write_transcripts(reports: Sequence[RunFigures], store: Store, page: Path) -> dict[str, str]:
    from stepwell.export import to_html

    folder = page.parent / f"{page.stem}-transcripts"
    folder.mkdir(parents=True, exist_ok=True)
    links = {}
    for session in {made.session for report in reports for made in report.attempts if made.session}:
        with contextlib.suppress(NotFound):  # The user has removed it.
            text = to_html(Transcript(session, store=store))
            (folder / f"{session}.html").write_text(text, encoding="utf-8", errors="replace")
            links[session] = f"{quote(folder.name)}/{session}.html"
    return links


def _plots(subject: RunFigures | ComparisonFigures, reports: dict[str, RunFigures]) -> list[_Plot]:
    rows = []
    for level in dict.fromkeys(["", *(level for report in reports.values() for level in report.levels)]):
        for side, report in reports.items():
            score: Score | RunFigures | None = report.levels.get(level) if level else report
            if score:
                rows.append((f"{level or 'all'} {side}", score.accuracy, score.interval))
    plots = [_Plot("Accuracy, with 95% intervals", 0, rows)]
    if isinstance(subject, ComparisonFigures):
        parts = [("all", subject), *subject.levels.items()]
        plots.append(_Plot("B - A, paired by task", -1, [(name, d.difference, d.interval) for name, d in parts]))
    return plots


def _histograms(reports: dict[str, RunFigures]) -> list[dict[str, object]]:
    """Attempts by their tokens. All runs share both axes."""
    most = max((made.usage.tokens for report in reports.values() for made in report.attempts), default=0)
    bins: dict[str, list[list[str]]] = {side: [[] for _ in range(_BINS)] for side in reports}
    for side, report in reports.items():
        for made in report.attempts:
            bins[side][made.usage.tokens * _BINS // (most + 1)].append(made.outcome)
    tallest = max(len(outcomes) for columns in bins.values() for outcomes in columns) or 1
    return [{"side": side, "bins": columns, "most": most, "tallest": tallest} for side, columns in bins.items()]


def _tasks(reports: Sequence[RunFigures]) -> dict[str, list[list[Attempt]]]:
    """For each task, the attempts of each run."""
    tasks: dict[str, list[list[Attempt]]] = {}
    for side, report in enumerate(reports):
        for made in report.attempts:
            tasks.setdefault(made.task, [[] for _ in reports])[side].append(made)
    return tasks
