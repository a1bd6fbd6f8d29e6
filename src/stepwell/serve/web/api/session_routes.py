"""Listing, making, changing and removing sessions."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

import stepwell
from stepwell import StepwellError
from stepwell.models import provider_status, resolve_model
from stepwell.serve.web.api.request_bodies import Pool, Served, SessionChanges
from stepwell.serve.web.api.response_bodies import SessionDetail, SessionSummary, Shown
from stepwell.serve.web.api.waiting import failure_of, pending_call
from stepwell.serve.web.granted_paths import check_model_name
from stepwell.serve.web.pool import SessionPool
from stepwell.serve.web.served_session import ServedSession

router = APIRouter(tags=["Sessions"])
_MOST_SESSIONS = 10_000


class ProviderState(Shown):
    provider: str
    usable: bool
    detail: str


class ServerFacts(Shown):
    version: str
    model: str | None
    """The model of new sessions, or null if none is usable."""
    model_problem: str | None
    providers: list[ProviderState]
    upload_mb: int


@router.get("/server")
def describe_server(request: Request, pool: Pool) -> ServerFacts:
    """The version, the default model and the providers that are set up."""
    arguments = pool.arguments(None)
    facts: dict[str, Any] = {"version": stepwell.__version__, "upload_mb": request.app.state.upload_mb}
    try:
        model = resolve_model(arguments.get("model"))
        model.check(arguments.get("settings") or stepwell.ModelSettings())
        facts |= {"model": model.name, "model_problem": None}
    except StepwellError as error:
        facts |= {"model": None, "model_problem": str(error)}
    return ServerFacts.model_validate(facts | {"providers": provider_status()})


@router.get("/sessions")
def list_sessions(
    pool: Pool,
    search: Annotated[str, Query(max_length=200, description="Words of a title, question or answer; or an id.")] = "",
    limit: Annotated[int, Query(ge=1, le=_MOST_SESSIONS)] = 100,
) -> list[SessionSummary]:
    """The sessions of the store, whoever made them, the latest first."""
    words = search.casefold().split()
    found = pool.store.sessions(limit=_MOST_SESSIONS if words else limit)
    if words:
        profiles = {info.profile for info in found}
        said = {match.session for it in profiles for match in pool.store.search(words, profile=it, limit=limit)}
        found = [
            info
            for info in found
            if info.id in said or info.id.startswith(words[0]) or all(it in info.title.casefold() for it in words)
        ]
    return [_summary(info, pool.held(info.id)) for info in found[:limit]]


@router.post("/sessions", status_code=201)
async def create_session(pool: Pool, body: SessionChanges | None = None) -> SessionDetail:
    """Start a session."""
    body = body or SessionChanges()
    served = await pool.create(**_options(body))
    if title := body.title:
        await served.use(lambda session: session.rename(title))
    return await detail(pool, served)


@router.get("/sessions/{session}")
async def get_session(pool: Pool, served: Served) -> SessionDetail:
    """One session, with what it waits for. Reading starts no worker."""
    return await detail(pool, served)


@router.patch("/sessions/{session}")
async def change_session(pool: Pool, served: Served, body: SessionChanges) -> SessionDetail:
    """Rename a session, or change its model or instructions."""
    if options := _options(body):
        await served.use(lambda session: session.configure(**options))
    if title := body.title:
        await served.use_now(lambda session: session.rename(title))
    return await detail(pool, served)


@router.delete("/sessions/{session}", status_code=204)
async def remove_session(pool: Pool, served: Served) -> None:
    """Stop a session and delete it, with its uploads. Its forks stay."""
    await pool.remove(served)


@router.post("/sessions/{session}/close", status_code=204)
async def close_session(served: Served) -> None:
    """Give up the worker now, so that another process can open the session. Any later work brings it back."""
    await asyncio.shield(served.release())


async def detail(pool: SessionPool, served: ServedSession) -> SessionDetail:
    head, approval = await served.read(lambda transcript: (transcript.head, pending_call(served, transcript)))
    return SessionDetail(
        **dict(_summary(await asyncio.to_thread(pool.store.info, served.id), served)),
        head=head,
        has_worker=served.session is not None,
        approval=approval,
        last_error=str(failure_of(served.last_job) or "") or None,
    )


def _summary(info: Any, served: ServedSession | None) -> SessionSummary:
    """The store knows of running turns only, and the server also of cells and of work that waits."""
    summary = SessionSummary.model_validate(info)
    if served and any(job.kind != "other" for job in served.jobs):
        summary.status = "running"
    return summary


def _options(body: SessionChanges) -> dict[str, Any]:
    if body.model:
        check_model_name(body.model)
        resolve_model(body.model).check(stepwell.ModelSettings())
    return body.model_dump(exclude={"title"}, exclude_none=True)
