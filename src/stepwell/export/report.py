"""A path as one HTML page for a reader who writes no code. It requests nothing."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePath

from stepwell.agent.results import Cell, Result
from stepwell.display import charts
from stepwell.display.html import environment, exhibits, style
from stepwell.display.plain_text import spelled
from stepwell.errors import NotFound
from stepwell.events import Assigned, InputAdded, ModelFinished, TurnStarted
from stepwell.export.revisions import Mark
from stepwell.export.timeline import RanCell, Timeline, TimelineEntry
from stepwell.schema.state import Display
from stepwell.session.transcript import Transcript

# Gives each chart's frame its renderer, which the page holds once, and the height that the chart asks for.
_CHART_SCRIPT = """
const frames = [...document.querySelectorAll("iframe[data-renderer]")];
addEventListener("message", ({ source, data }) => {
  const frame = frames.find((frame) => frame.contentWindow === source);
  if (frame && data.stepwellChartHeight > 40) frame.height = Math.min(data.stepwellChartHeight, 4000);
});
for (const frame of frames) frame.srcdoc = document.getElementById(frame.dataset.renderer).dataset.page;
"""


@dataclass
class ReportSection:
    """A turn, numbered from 1, or with no question the steps between two turns."""

    number: int = 0
    question: TurnStarted | None = None
    result: Result | None = None
    entries: list[TimelineEntry] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)

    @property
    def cells(self) -> list[Cell]:
        return [entry.cell for entry in self.entries if isinstance(entry, RanCell)]

    def featured(self, has_questions: bool) -> list[Display | str]:
        """The outputs to show unfolded. A report with no question has only the cells' outputs to show."""
        cells = [entry.cell for entry in self.entries if isinstance(entry, RanCell) and not entry.supporting]
        if has_questions:
            return [*exhibits(cells)]
        return [part for cell in cells if cell.ok and cell.author != "host" for part in cell.parts]


class ReportPage:
    """What the template shows of a session, or of a child session inside its parent's working."""

    def __init__(self, timeline: Timeline, ancestors: tuple[str, ...] = ()) -> None:
        self.timeline = timeline
        self.transcript = timeline.transcript
        self.ancestors = ancestors
        self.sections = _sections(timeline)

    def children(self, ids: Iterable[str]) -> Iterator["ReportPage | None"]:
        line = (*self.ancestors, self.transcript.id)
        for id in ids:
            try:
                yield None if id in line else ReportPage(Timeline(Transcript(id, store=self.transcript.store)), line)
            except NotFound:
                yield None


def report(timeline: Timeline, *, code: bool = True) -> str:
    page, templates = ReportPage(timeline), environment()
    path = timeline.view.path
    inputs = [entry for entry in timeline.entries if isinstance(entry, InputAdded)]
    body = templates.get_template("report.html").render(
        page=page,
        code=code,
        date=path[-1].time,
        models=dict.fromkeys(event.model for event in path if isinstance(event, ModelFinished)),
        inputs=inputs,
        source_name=_source_name,
        source_names=map(_source_name, inputs),
        day=_day,
        modified=_modified,
        spelled=spelled,
        kind=lambda entry: type(entry).__name__,
    )
    css = style("report.css")
    renderers = sorted(set(re.findall(r'<iframe class="sw-chart"[^>]*? data-renderer="(\w+)"', body)))
    if renderers:
        policy = charts.chart_policy(*renderers, scripts=(_CHART_SCRIPT,))
    else:
        policy = (
            f"default-src 'none'; img-src data:; style-src {charts.hash_source(css)}; "
            "style-src-attr 'unsafe-inline'; base-uri 'none'; form-action 'none'"
        )
    return templates.get_template("report_page.html").render(
        title=timeline.title,
        policy=policy,
        style=css,
        body=body,
        chart_pages={name: charts.chart_page(name) for name in renderers},
        chart_script=_CHART_SCRIPT,
    )


def _source_name(added: InputAdded) -> str:
    """Name an input without the folders above it, which say more about the author's machine than about the data."""
    name = PurePath(added.path.partition("?")[0]).name
    match added.origin:
        case "database":
            return f"{name} ({added.path.partition(':')[0].partition('+')[0]} database)"
        case "frame":
            return f"{added.variable or added.name} (given by a program)"
        case "folder":
            return f"{name}/{added.pattern}"
    return added.name


def _day(time: datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def _sections(timeline: Timeline) -> list[ReportSection]:
    marks = timeline.marks()
    sections: list[ReportSection] = []
    for entry in timeline.entries:
        if isinstance(entry, Assigned) and not any(entry.commit.variables.values()):
            continue
        if isinstance(entry, TurnStarted):
            sections.append(ReportSection(timeline.numbers[entry.id], entry))
        elif isinstance(entry, Result):
            asked = next(section for section in reversed(sections) if section.question)
            asked.result, asked.marks = entry, marks.get(entry.checkpoint, [])
        elif sections and not sections[-1].result:
            sections[-1].entries.append(entry)
        else:
            sections.append(ReportSection(entries=[entry]))
    return sections


def _modified(added: InputAdded) -> str:
    """The day on which a file was last changed. An upload is a copy, whose own date would make it look fresh."""
    is_upload = PurePath(added.path).parent.parent.name == "uploads"
    return _day(datetime.fromtimestamp(added.mtime_ns / 1e9, UTC)) if added.mtime_ns and not is_upload else ""
