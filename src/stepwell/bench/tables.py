"""Reports as lines and tables of text, which the terminal and the HTML page both show."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.bench.run_figures import ComparisonFigures, Difference, RunFigures, Score, options_of
from stepwell.bench.run_records import Attempt
from stepwell.display.plain_text import plain

_MOST_REASONS = 5


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: tuple[int, ...] = (0,)
    """The columns that hold text rather than figures."""


Block = str | TextTable


def clean(text: str) -> str:
    """Make `text` one line with no control characters."""
    return " ".join(plain(text).split())


def title(report: RunFigures) -> str:
    return f"{report.suite}, {report.model} (run {report.run}{f', {report.name}' if report.name else ''})"


def of_report(report: RunFigures) -> list[Block]:
    scores: list[tuple[str, Score | RunFigures]] = [("all", report), *report.levels.items()]
    rows = [[name, f"{s.correct}/{s.total}", f"{s.accuracy:.1%}", _between(s.interval)] for name, s in scores]
    setup = options_of(report, defaults=False) | {"mode": report.setup.mode, "previews": report.setup.previews}
    return [
        title(report),
        TextTable(["Level", "Correct", "Accuracy", "95% interval"], rows),
        _totals([report], ["Run"]),
        *_warnings(report),
        "Setup: " + ", ".join(f"{name}={value}" for name, value in setup.items() if name != "model"),
        "Versions: " + "; ".join(f"{name} {version}" for name, version in report.versions.items()),
    ]


def of_comparison(comparison: ComparisonFigures) -> list[Block]:
    first, second = comparison.runs
    parts: list[tuple[str, Difference]] = [("all", comparison), *comparison.levels.items()]
    header = ["Level", "Tasks", "A", "B", "B - A", "95% interval", "p"]
    changes = [[name, str(old), str(new)] for name, (old, new) in comparison.changes.items()]
    return [
        f"A: {title(first)}",
        f"B: {title(second)}",
        TextTable(header, [[name, *_difference(part)] for name, part in parts]),
        _verdict(comparison),
        _totals(comparison.runs, ["A", "B"]),
        *([TextTable(["Differs in", "A", "B"], changes, words=(0, 1, 2))] if changes else []),
        *(f"{side}: {line}" for side, report in zip("AB", comparison.runs, strict=True) for line in _warnings(report)),
    ]


def of_runs(reports: Sequence[RunFigures]) -> list[Block]:
    rows = [
        [r.run, r.name, f"{r.started.astimezone():%Y-%m-%d %H:%M}", r.suite, r.model,
         f"{r.total - r.pending}/{r.total}", f"{r.accuracy:.1%}"]
        for r in reports
    ]  # fmt: skip
    header = ["Run", "Name", "Started", "Suite", "Model", "Done", "Accuracy"]
    return [
        TextTable(header, rows, words=(0, 1, 2, 3, 4)) if rows else "No run yet; start one with `stepwell bench run`."
    ]


def of_attempts(report: RunFigures) -> TextTable:
    rows = [[m.task, m.outcome, (m.session or "")[:8], str(m.usage.steps), said(m, 60)] for m in report.attempts]
    return TextTable(["Task", "Outcome", "Session", "Steps", "Answer"], rows, words=(0, 1, 2, 4))


def said(attempt: Attempt, most: int) -> str:
    text = attempt.reason or json.dumps(attempt.answer, ensure_ascii=False)
    return text if len(text) <= most else f"{text[: most - 3]}..."


def as_text(blocks: Sequence[Block]) -> str:
    lines: list[str] = []
    for block in blocks:
        lines += [clean(block)] if isinstance(block, str) else ["", *_lines(block), ""]
    return "\n".join(lines).replace("\n\n\n", "\n\n").strip("\n")


def _lines(table: TextTable) -> list[str]:
    from rich.cells import cell_len

    rows = [[clean(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - cell_len(cell))
        return cell + gap if place in table.words else gap + cell

    return ["  ".join(padded(place, cell) for place, cell in enumerate(row)).rstrip() for row in rows]


def _between(interval: tuple[float, float], sign: str = "") -> str:
    return " to ".join(f"{end:{sign}.1%}" for end in interval)


def _difference(part: Difference) -> list[str]:
    shares = [f"{part.first:.1%}", f"{part.second:.1%}", f"{part.difference:+.1%}"]
    return [str(part.tasks), *shares, _between(part.interval, "+"), f"{part.p_value:.2g}"]


def _verdict(comparison: ComparisonFigures) -> str:
    counts = f"B did better on {len(comparison.better)} and worse on {len(comparison.worse)} of the shared tasks"
    return f"{counts}: {'more than' if comparison.p_value < 0.05 else 'no more than'} chance would explain, at 5%."


def _totals(reports: Sequence[RunFigures], names: Sequence[str]) -> TextTable:
    rows = []
    for name, r in zip(names, reports, strict=True):
        made = len(r.attempts) or 1
        counts = [f"{count:,}" for count in (r.correct, r.wrong, r.unanswered, r.faults, r.tokens, r.steps)]
        rows.append([name, *counts, _dollars(r.cost), f"{r.seconds:,.0f}"])
        means = [f"{r.tokens / made:,.0f}", f"{r.steps / made:.1f}", _dollars(r.cost, made), f"{r.seconds / made:,.1f}"]
        rows.append(["each", "", "", "", "", *means])
    return TextTable(["", "Correct", "Wrong", "Unanswered", "Faults", "Tokens", "Steps", "Cost", "Seconds"], rows)


def _dollars(cost: float | None, among: int = 1) -> str:
    return "unknown" if cost is None else f"${cost / among:,.4f}"


def _warnings(report: RunFigures) -> list[str]:
    lines = [f"Stopped early: {report.stopped}"] if report.stopped else []
    if report.pending:
        made = len(report.attempts)
        so_far = f" Of those made, {report.correct / made:.1%} are correct." if made else ""
        lines.append(f"{report.pending} of {report.total} attempts have not run, and count as wrong.{so_far}")
    if report.faults:
        lines.append("Faults count as wrong. Run the same command with --retry-faults to try them again.")
        reasons = Counter(made.reason for made in report.attempts if made.outcome == "fault")
        lines += [f"{count} x {reason}" for reason, count in reasons.most_common(_MOST_REASONS)]
    return lines
