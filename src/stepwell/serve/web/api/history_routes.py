"""Where values came from, and moving between a session's branches."""

import asyncio
import zipfile
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, UploadFile
from fastapi.responses import FileResponse

from stepwell import ConfigError, Transcript, export
from stepwell.display.json_values import jsonable
from stepwell.serve.web.api.downloads import download
from stepwell.serve.web.api.request_bodies import At, Edit, ForkPlace, Place, Pool, Served, Wait
from stepwell.serve.web.api.response_bodies import (
    AnswerChange,
    CheckpointNode,
    Provenance,
    RerunReport,
    SessionDetail,
    Shown,
    VariableSummary,
)
from stepwell.serve.web.api.session_routes import detail
from stepwell.serve.web.api.waiting import ACCEPTED, outcome
from stepwell.serve.web.api.work import questions

router = APIRouter(prefix="/sessions/{session}", tags=["History"])


class TableChanges(Shown):
    key: list[str]
    """The columns by which rows were matched. With none, they were matched by content and then by row number."""
    rows_added: int
    rows_removed: int
    rows_changed: int
    reordered: bool
    columns_added: list[str]
    columns_removed: list[str]
    columns_changed: dict[str, int]
    columns_retyped: dict[str, tuple[str, str]]
    examples: list[tuple[dict[str, Any] | None, dict[str, Any] | None]]
    """Some rows, each before and after."""


class VariableChange(Shown):
    before: VariableSummary | None
    after: VariableSummary | None
    table: TableChanges | None


class BranchComparison(Shown):
    turns: list[AnswerChange]
    variables: dict[str, VariableChange]
    """Only those that differ."""


@router.get("/why")
async def explain(
    served: Served,
    name: Annotated[str | None, Query(description="A variable or file. Default: the latest answer.")] = None,
    checkpoint: At = None,
) -> Provenance:
    """The cells, inputs and calls behind a variable, a file or an answer."""
    return await served.read(lambda transcript: Provenance.model_validate(transcript.why(name)), checkpoint)


@router.get("/checkpoints")
async def list_checkpoints(served: Served) -> list[CheckpointNode]:
    """The checkpoints of all branches, parents first."""
    return await served.read(lambda transcript: list(map(CheckpointNode.model_validate, transcript.checkpoints())))


@router.post("/rewind")
async def rewind(pool: Pool, served: Served, body: Place) -> SessionDetail:
    """Go to a checkpoint. The branch that is left stays in the tree."""
    await served.use(lambda session: session.rewind(body.checkpoint))
    return await detail(pool, served)


@router.post("/fork", status_code=201)
async def fork(pool: Pool, served: Served, body: ForkPlace | None = None) -> SessionDetail:
    """Start a new session from a checkpoint, by default the head."""
    return await detail(pool, await pool.fork(served, body.checkpoint if body else None))


@router.post("/edit", response_model=RerunReport, responses=ACCEPTED)
async def edit(served: Served, body: Edit, wait: Wait = True) -> Any:
    """Replace a cell or a question on a new branch, and run again what depends on it."""
    job = served.submit("edit", body.text, lambda session: session.edit(body.checkpoint, body.text, ask=body.ask))
    return await outcome(served, job, wait, RerunReport.of)


@router.post("/replay", response_model=RerunReport, responses=ACCEPTED)
async def replay(
    pool: Pool,
    served: Served,
    files: list[UploadFile] | None = None,
    replaces: Annotated[list[str] | None, Form(description="For each file, the input that it replaces.")] = None,
    ask: Annotated[bool, Form(description="Let the model redo the turns that go stale.")] = False,
    live: Annotated[bool, Form(description="Make tool calls and database queries again.")] = False,
    wait: Wait = True,
) -> Any:
    """Run the session again: on other files into a new session, or with none to check it."""
    if replaces and len(set(replaces)) != len(files or ()):
        raise ConfigError("Give `replaces` once for each file, each naming another input; or leave it out.")
    paths = [await asyncio.to_thread(pool.uploads.keep, file.filename, file.file) for file in files or ()]
    data = dict(zip(replaces, paths, strict=True)) if replaces else paths or None
    names = ", ".join(path.name for path in paths)
    job = served.submit("replay", names, lambda session: session.replay(data=data, live=live, ask=ask))
    return await outcome(served, job, wait, RerunReport.of)


@router.get("/compare")
async def compare(
    pool: Pool,
    served: Served,
    before: Annotated[str | None, Query(max_length=64, description="A checkpoint. Default: the head.")] = None,
    after: Annotated[str | None, Query(max_length=64, description="A checkpoint. Default: the head.")] = None,
    before_session: Annotated[str | None, Query(max_length=64, description="Default: this session.")] = None,
    after_session: Annotated[str | None, Query(max_length=64, description="Default: this session.")] = None,
) -> BranchComparison:
    """How the answers, variables, rows and columns at two checkpoints differ."""
    old = await (await pool.find(before_session or served.id)).own_transcript(before)
    new = await (await pool.find(after_session or served.id)).own_transcript(after)
    changes = await served.use(lambda session: session.compare(old, new))
    variables = {
        name: VariableChange.model_validate({"before": it.before, "after": it.after, "table": jsonable(it.table)})
        for name, it in changes.items()
    }
    return BranchComparison(turns=await asyncio.to_thread(_answer_changes, old, new), variables=variables)


@router.get("/export", response_class=FileResponse)
async def export_session(
    served: Served,
    format: Literal["html", "ipynb", "py"] = "html",
    title: Annotated[str | None, Query(max_length=200)] = None,
    turn: Annotated[list[int] | None, Query(description="Keep only these questions, numbered from 1")] = None,
    code: Annotated[bool, Query(description="False leaves the working out of a report")] = True,
) -> FileResponse:
    """The session as a report, a notebook or a script. One that needs data files comes as a zip."""
    write = partial(export.write, title=title, turns=turn, code=code)
    transcript = await served.own_transcript()
    return await download(lambda folder: asyncio.to_thread(_export, write, transcript, folder, format))


def _export(write: Callable[[Transcript, Path], list[Path]], transcript: Transcript, folder: Path, suffix: str) -> Path:
    first, *more = write(transcript, folder / f"stepwell-{transcript.id[:8]}.{suffix}")
    if not more:
        return first
    written = [path for path in folder.rglob("*") if path.is_file()]
    with zipfile.ZipFile(first.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in written:
            archive.write(path, path.relative_to(folder))
    return first.with_suffix(".zip")


def _answer_changes(old: Transcript, new: Transcript) -> list[AnswerChange]:
    """Questions are paired by their text and order. One that was reworded takes the place of the old one."""
    then, now = _answers(old), _answers(new)
    matcher = SequenceMatcher(None, [asked for asked, _ in then], [asked for asked, _ in now], autojunk=False)
    changes = []
    for _, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        for before, after in zip_longest(then[old_from:old_to], now[new_from:new_to]):
            state = "added" if not before else "removed" if not after else "same" if before == after else "changed"
            values = {"before": before and before[1], "after": after and after[1]}
            asked = " → ".join(dict.fromkeys(side[0] for side in (before, after) if side))
            changes.append(AnswerChange(question=asked, state=state, **values))
    return changes


def _answers(transcript: Transcript) -> list[tuple[str, Any]]:
    results = [(turn.prompt, transcript.result(turn.id)) for turn in questions(transcript)]
    return [(asked, jsonable(it.value) if it and it.status == "finished" else None) for asked, it in results]
