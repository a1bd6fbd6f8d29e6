"""A path as one HTML page, which runs no script and requests nothing."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stepwell.agent.results import Result
from stepwell.display.html import environment, style
from stepwell.errors import NotFound
from stepwell.events import Assigned, CallFinished, ModelFinished, TurnStarted
from stepwell.export.timeline import Entry, RanCell, Timeline
from stepwell.session.transcript import Transcript


@dataclass
class Section:
    """A turn, or without a question what happened between turns."""

    question: str | None = None
    result: Result | None = None
    entries: list[Entry] = field(default_factory=list)


class Page:
    def __init__(self, transcript: Transcript, ancestors: tuple[str, ...] = ()) -> None:
        self.timeline = Timeline(transcript)
        self.usage = transcript.usage
        self.ancestors = ancestors
        self.sections = _sections(self.timeline.entries)
        self.cell_count = sum(isinstance(entry, RanCell) for entry in self.timeline.entries)

    @property
    def byline(self) -> str:
        path = self.timeline.view.path
        models = dict.fromkeys(event.model for event in path if isinstance(event, ModelFinished))
        return " · ".join([f"{path[-1].time.day} {path[-1].time:%B %Y, %H:%M} UTC", *models])

    def children(self, ids: Iterable[str]) -> Iterator["Page | None"]:
        transcript = self.timeline.transcript
        line = (*self.ancestors, transcript.id)
        for id in ids:
            try:
                yield None if id in line else Page(Transcript(id, store=transcript.store), line)
            except NotFound:
                yield None


def report(transcript: Transcript) -> str:
    css = style("report.css")
    page = environment().get_template("report.html")
    return page.render(
        page=Page(transcript),
        style=css,
        style_hash=base64.b64encode(hashlib.sha256(css.encode()).digest()).decode(),
        arguments=_arguments,
        kind=lambda entry: type(entry).__name__,
    ).lstrip()


def _sections(entries: Iterable[Entry]) -> list[Section]:
    sections: list[Section] = []
    for entry in entries:
        if isinstance(entry, Assigned) and not any(entry.commit.variables.values()):
            continue
        if isinstance(entry, TurnStarted):
            sections.append(Section(entry.prompt))
        elif isinstance(entry, Result):
            next(section for section in reversed(sections) if section.question is not None).result = entry
        elif sections and not sections[-1].result:
            sections[-1].entries.append(entry)
        else:
            sections.append(Section(entries=[entry]))
    return sections


def _arguments(event: CallFinished) -> str:
    given = ((name, value) for name, value in event.call.arguments.items() if value not in (None, {}))
    return ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given)
