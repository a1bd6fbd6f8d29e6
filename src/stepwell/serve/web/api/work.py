"""Running cells, asking questions, and steering a turn."""

import asyncio
from typing import Any

from fastapi import APIRouter

from stepwell import AsyncSession, NotFound, Result, SessionBusy, ToolCall, Transcript, events
from stepwell.display.json_values import jsonable
from stepwell.hooks import Deny
from stepwell.serve.web.api.request_bodies import At, CodePosition, NewCell, Question, Served, Verdict, Wait
from stepwell.serve.web.api.response_bodies import Answer, AskedQuestion, CellRun, Shown
from stepwell.serve.web.api.waiting import ACCEPTED, failure_of, outcome, pending_call

router = APIRouter(prefix="/sessions/{session}", tags=["Cells and questions"])


class Completion(Shown):
    start: int
    end: int
    """A match replaces the code from `start` to `end`."""
    matches: list[str]
    types: list[str]


class Inspection(Shown):
    text: str


@router.post("/run", response_model=CellRun, responses=ACCEPTED)
async def run_cell(served: Served, body: NewCell, wait: Wait = True) -> Any:
    """Run a cell. One that fails is no HTTP error: it has `ok` false, and is undone."""
    job = served.submit("run", body.code, lambda session: session.run(body.code, on_error=body.on_error))
    return await outcome(served, job, wait, CellRun.model_validate)


@router.post("/ask", response_model=Answer, responses=ACCEPTED)
async def ask(served: Served, body: Question, wait: Wait = True) -> Any:
    """Let the model answer a question, with a value that matches `output` if that is given."""
    job = served.submit("ask", body.prompt, lambda it: it.ask(body.prompt, output=body.output, attempts=body.attempts))
    return await outcome(served, job, wait, Answer.of)


@router.post("/proceed", response_model=Answer, responses=ACCEPTED)
async def proceed(served: Served, wait: Wait = True) -> Any:
    """Go on with a turn that was stopped, failed, or was interrupted by a restart."""
    return await outcome(served, served.submit("proceed", "", AsyncSession.proceed), wait, Answer.of)


@router.post("/approval", status_code=204)
async def decide_approval(served: Served, body: Verdict) -> None:
    """Approve or deny the call that waits. The work goes on, and `result` waits for its end."""
    call = await served.read(lambda transcript: pending_call(served, transcript))
    if call is None or call.id != body.id:
        raise SessionBusy("That call no longer waits for approval; read the session for the one that does.")
    decision = True if body.approve else Deny(body.reason)
    if served.approval:
        served.decide(decision)
    else:
        served.submit("proceed", "", lambda session: _decide_paused(session, call.name, call.arguments, decision))


@router.post("/cancel", status_code=204)
async def cancel(served: Served) -> None:
    """Stop the turn or cell that runs, and drop the work that waits. Finished cells are kept."""
    served.cancel()


@router.get("/result", response_model=Answer, responses=ACCEPTED)
async def get_result(served: Served, wait: Wait = True) -> Any:
    """The answer to the latest question, once that has one."""
    if asking := [job for job in served.jobs if job.kind in ("ask", "proceed")]:
        return await outcome(served, asking[-1], wait, Answer.of)
    if (last := served.last_job) and last.kind in ("ask", "proceed") and (error := failure_of(last)):
        raise error
    if not (latest := await served.read(Transcript.result)):
        raise NotFound("The latest question has no answer; `proceed` goes on with it.")
    return await asyncio.to_thread(Answer.of, latest)


@router.get("/turns")
async def list_turns(served: Served, checkpoint: At = None) -> list[AskedQuestion]:
    """Each question on the path, with its answer."""

    def asked(transcript: Transcript, turn: events.TurnStarted) -> AskedQuestion:
        result = transcript.result(turn.id)
        return AskedQuestion(checkpoint=turn.id, prompt=turn.prompt, answer=Answer.of(result) if result else None)

    return await served.read(lambda it: [asked(it, turn) for turn in questions(it)], checkpoint)


@router.get("/cells")
async def list_cells(served: Served, checkpoint: At = None) -> list[CellRun]:
    """Each cell on the path, in order."""
    return await served.read(lambda it: list(map(CellRun.model_validate, it.cells.values())), checkpoint)


@router.post("/complete")
async def complete(served: Served, body: CodePosition) -> Completion:
    """What could stand at the cursor. There are no matches while the session works."""
    if any(job.kind != "other" for job in served.jobs):
        return Completion(start=0, end=0, matches=[], types=[])
    return Completion.model_validate(await served.use(lambda session: session.complete(body.code, body.cursor)))


@router.post("/inspect")
async def inspect(served: Served, body: CodePosition) -> Inspection:
    """The signature and documentation of the name at the cursor. It is empty while the session works."""
    if any(job.kind != "other" for job in served.jobs):
        return Inspection(text="")
    return Inspection(text=await served.use(lambda session: session.inspect(body.code, body.cursor)))


def questions(transcript: Transcript) -> list[events.TurnStarted]:
    return [event for event in transcript.events if isinstance(event, events.TurnStarted)]


async def _decide_paused(session: AsyncSession, name: str, arguments: dict[str, Any], decision: bool | Deny) -> Result:
    """`proceed` would give one decision to all waiting calls. If there are several, each is asked about anew."""

    def is_the_one(call: ToolCall) -> bool:
        return (call.name, jsonable(call.arguments)) == (name, jsonable(arguments))

    return await session.proceed(approve=decision if all(map(is_the_one, session.pending)) else None)
