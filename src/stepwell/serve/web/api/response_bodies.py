"""What the API answers with. The fields are chosen here, so that a change in the library changes no response."""

import json
from datetime import datetime
from typing import Any, Literal, Self

from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

import stepwell
from stepwell import Usage
from stepwell.display.caveats import caveats
from stepwell.display.json_values import jsonable


class AsciiJSON(JSONResponse):
    """JSON that can hold any text, also the lone surrogates that UTF-8 cannot."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


class Shown(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Problem(Shown):
    error: str
    """The kind, such as `NotFound`, `SessionBusy` or `ModelError`."""
    detail: str


class VariableSummary(Shown):
    type: str
    size: str
    shape: str
    preview: str
    columns: list[str]


class CellFault(Shown):
    type: str
    message: str
    traceback: str


class CellRun(Shown):
    checkpoint: str
    author: str
    """`user`, `model`, or `host` for a cell that loads data."""
    code: str
    ok: bool
    stdout: str
    stderr: str
    value: str | None
    """The text of the last expression."""
    outputs: list[dict[str, Any]]
    """What it displayed, each as MIME type to content. It is untrusted: clean it before you show it."""
    error: CellFault | None
    changes: dict[str, VariableSummary | None]
    undone: bool
    notices: list[str]
    seconds: float


class Answer(Shown):
    status: Literal["finished", "paused", "limit", "stalled", "cancelled", "aborted"]
    reason: str
    value: Any
    """Plain JSON, with a frame as a list of rows. It is null unless the turn finished."""
    text: str
    checkpoint: str
    computed: bool
    stale: list[str]
    unsupported: list[str]
    agreement: float | None
    caveats: list[str]
    """A sentence for each reason to doubt the answer."""
    usage: Usage
    cells: list[CellRun]

    @classmethod
    def of(cls, result: stepwell.Result) -> Self:
        made = {"value": jsonable(result.value) if result.status == "finished" else None, "caveats": caveats(result)}
        return cls(**{name: getattr(result, name) for name in cls.model_fields if name not in made}, **made)


class AskedQuestion(Shown):
    checkpoint: str
    prompt: str
    answer: Answer | None
    """Null while the turn runs, and after it failed or was interrupted."""


class Call(Shown):
    id: str
    name: str
    arguments: dict[str, Any]


class Accepted(Shown):
    """The work goes on, or waits for `approval`. Follow `events`, or fetch `result`."""

    approval: Call | None


class SessionSummary(Shown):
    id: str
    title: str
    status: str
    """`idle`, `running`, `interrupted`, `failed`, or the status of the latest answer."""
    started: datetime
    updated: datetime
    model: str | None
    forked_from: str | None
    turns: int
    cells: int
    usage: Usage


class SessionDetail(SessionSummary):
    head: str
    has_worker: bool
    approval: Call | None
    last_error: str | None
    """Why the latest queued work failed, if it did."""


class InputSummary(Shown):
    name: str
    origin: str
    """`path` for a file, `folder`, `frame` or `database`."""
    variable: str | None
    size: int
    time: datetime


class Provenance(Shown):
    cells: list[CellRun]
    inputs: list[str]
    calls: list[Call]
    script: str


class CheckpointNode(Shown):
    id: str
    parent: str | None
    kind: str
    """`start`, `cell`, `assignment`, `question` or `answer`."""
    label: str
    on_path: bool


class AnswerChange(Shown):
    question: str
    before: Any
    after: Any
    state: str
    """`same`, `changed` or `stale`; in a comparison also `added` or `removed`."""
    reason: str = ""
    """Why it is stale."""


class RerunReport(Shown):
    session: str
    """The session that holds the outcome: a new one after a replay on other files."""
    ok: bool
    ran: list[CellRun]
    turns: list[AnswerChange]
    problems: list[str]
    notices: list[str]

    @classmethod
    def of(cls, report: stepwell.ReplayReport) -> Self:
        turns = [
            AnswerChange(**{name: jsonable(getattr(turn, name)) for name in AnswerChange.model_fields})
            for turn in report.turns
        ]
        ran = [CellRun.model_validate(cell) for cell in report.ran]
        problems = [divergence.detail for divergence in report.divergences]
        return cls(
            session=report.session, ok=report.ok, ran=ran, turns=turns, problems=problems, notices=report.notices
        )
