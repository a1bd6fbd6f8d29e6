"""What goes into a session and what comes out: inputs, variables, tables and files."""

import asyncio
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, UploadFile
from fastapi.responses import FileResponse
from pydantic import ValidationError

from stepwell import AsyncSession, Cell, ConfigError, InputError, Transcript, TransferError, events
from stepwell.display.json_values import jsonable
from stepwell.serve.web.api.downloads import download, write_table
from stepwell.serve.web.api.request_bodies import At, Database, Pool, RowChoice, RowRange, Served, Wait
from stepwell.serve.web.api.response_bodies import CellRun, InputSummary, Shown, VariableSummary
from stepwell.serve.web.api.waiting import ACCEPTED, outcome
from stepwell.serve.web.granted_paths import check_database_url

router = APIRouter(prefix="/sessions/{session}", tags=["Data"])
_MOST_JSON_VALUES = 2_000_000


class VariableState(VariableSummary):
    stale: str | None
    """Why it is out of date, if it is."""


class VariableValue(Shown):
    value: Any


class RowPage(Shown):
    columns: dict[str, str]
    """In order, each with its kind: `number`, `date`, `boolean` or `text`."""
    rows: list[dict[str, Any]]
    matching: int
    total: int


class ColumnFacts(Shown):
    name: str
    kind: str
    type: str
    missing: int
    distinct: int
    least: Any
    most: Any
    mean: Any
    histogram: list[int]
    """Counts in equal steps from `least` to `most`."""
    common: list[tuple[Any, int]]


@router.get("/inputs")
async def list_inputs(served: Served, checkpoint: At = None) -> list[InputSummary]:
    """The files and databases that the session was given."""
    return await served.read(inputs_of, checkpoint)


@router.post("/inputs", response_model=list[CellRun], responses=ACCEPTED)
async def upload_files(
    pool: Pool,
    served: Served,
    files: list[UploadFile],
    load: Annotated[bool, Form(description="With false, cells can read the files, and no variable is made.")] = True,
    variable: Annotated[str | None, Form(description="The variable for a single file.")] = None,
    wait: Wait = True,
) -> Any:
    """Upload files. Each is loaded into a variable by a cell, whose `stdout` says what was inferred."""
    if variable and len(files) > 1:
        raise ConfigError("`variable` names the variable of one file; upload the files one at a time.")
    paths = [await asyncio.to_thread(pool.uploads.keep, file.filename, file.file) for file in files]

    async def add(session: AsyncSession) -> list[Cell]:
        if load:
            return await _load_each(session, paths, variable)
        await session.add_files(paths)
        return []

    job = served.submit("load", ", ".join(path.name for path in paths), add)
    return await outcome(served, job, wait, lambda cells: list(map(CellRun.model_validate, cells)))


@router.post("/databases", response_model=CellRun, responses=ACCEPTED)
async def connect_database(served: Served, body: Database, wait: Wait = True) -> Any:
    """Give the session a database server to read. The password is kept in memory only."""
    check_database_url(url := body.url.strip())

    async def connect(session: AsyncSession) -> Cell:
        cell = await session.load(url, body.variable)
        path = await served.read(lambda transcript: transcript.events)
        added = [event for event in path if isinstance(event, events.InputAdded)]
        served.database_urls[added[-1].id] = url
        return cell

    return await outcome(served, served.submit("load", "the database", connect), wait, CellRun.model_validate)


@router.get("/variables")
async def list_variables(served: Served, checkpoint: At = None) -> dict[str, VariableState]:
    """A summary of each variable."""
    variables, stale = await served.read(lambda transcript: (transcript.variables, transcript.stale()), checkpoint)
    return {
        name: VariableState(**dict(VariableSummary.model_validate(variable)), stale=stale.get(name))
        for name, variable in variables.items()
    }


@router.get("/variables/{name}")
async def get_variable(served: Served, name: str) -> VariableValue:
    """A variable's value as plain JSON, with a frame as a list of rows."""
    value = await served.use(lambda session: session.get(name))
    if isinstance(size := getattr(value, "size", 0), int) and size > _MOST_JSON_VALUES:
        raise TransferError(f"{name} has over {_MOST_JSON_VALUES:,} values; fetch its `rows`, or download it.")
    return VariableValue(value=await asyncio.to_thread(jsonable, value))


@router.post("/variables/{name}/rows")
async def get_rows(served: Served, name: str, body: RowRange | None = None) -> RowPage:
    """A page of a table, filtered and sorted in the worker."""
    chosen = body or RowRange()
    page = await served.use(lambda it: it.rows(name, start=chosen.start, count=chosen.count, **chosen.arguments()))
    rows = await asyncio.to_thread(jsonable, page.frame)
    return RowPage(columns=page.kinds, rows=rows, matching=page.matching, total=page.total)


@router.get("/variables/{name}/columns")
async def summarize_columns(served: Served, name: str) -> list[ColumnFacts]:
    """What each column of a table holds, over all rows."""
    return [ColumnFacts(**jsonable(column)) for column in await served.use(lambda session: session.summarize(name))]


@router.get("/variables/{name}/download", response_class=FileResponse)
async def download_table(
    served: Served,
    name: str,
    format: Literal["csv", "xlsx", "parquet"] = "csv",
    choice: Annotated[str, Query(description="JSON with `sort` and `where`, as for `rows`.")] = "{}",
) -> FileResponse:
    """A table as a file. In CSV, text that a spreadsheet would take for a formula gets a leading apostrophe."""
    try:
        arguments = RowChoice.model_validate_json(choice).arguments()
    except ValidationError as error:
        raise ConfigError(f"choice: {error.errors()[0]['msg']}") from None
    page = await served.use(lambda session: session.rows(name, count=None, **arguments))
    return await download(lambda folder: asyncio.to_thread(write_table, page.frame, folder / f"{name}.{format}"))


@router.get("/files")
async def list_files(served: Served, checkpoint: At = None) -> dict[str, int]:
    """The files that cells have written, each with its size in bytes."""
    return await served.read(lambda transcript: transcript.files, checkpoint)


@router.get("/files/{path:path}", response_class=FileResponse)
async def download_file(served: Served, path: str) -> FileResponse:
    """A file that a cell wrote. The path is one of the session's, never one of the host's."""
    return await download(lambda folder: served.use_now(lambda session: session.save(path, folder)))


def inputs_of(transcript: Transcript) -> list[InputSummary]:
    added = {event.name: event for event in transcript.events if isinstance(event, events.InputAdded)}
    return list(map(InputSummary.model_validate, added.values()))


async def _load_each(session: AsyncSession, paths: list[Path], variable: str | None) -> list[Cell]:
    """A file that cannot be read does not keep the others out."""
    cells, faults = [], []
    for path in paths:
        try:
            cells.append(await session.load(path, variable))
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    return cells
