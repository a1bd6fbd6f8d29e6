"""What clients send: the session in a path, and the JSON bodies."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from stepwell.serve.web.pool import SessionPool
from stepwell.serve.web.served_session import ServedSession

MOST_ROWS = 10_000


async def _pool(request: Request) -> SessionPool:
    pool: SessionPool = request.app.state.pool
    return pool


Pool = Annotated[SessionPool, Depends(_pool)]


async def _served(
    pool: Pool, session: Annotated[str, Path(description="Its id, or the start of it.")]
) -> ServedSession:
    return await pool.find(session)


Served = Annotated[ServedSession, Depends(_served)]
Wait = Annotated[bool, Query(description="With false, answer 202 at once. The work goes on either way.")]
At = Annotated[str | None, Query(max_length=64, description="Read the path that ends here, instead of at the head.")]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Text = Annotated[str, Field(max_length=4_000_000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class SessionChanges(Body):
    title: Annotated[str, Field(max_length=200, pattern=r"\S")] | None = None
    model: Name | None = None
    """Such as `anthropic:claude-sonnet-5-6`. Keys come from the server's environment."""
    instructions: Text | None = None


class NewCell(Body):
    code: Text
    on_error: Literal["undo", "keep"] | None = None


class Question(Body):
    prompt: Text
    output: dict[str, Any] | None = None
    """A JSON Schema that the answer's `value` must match."""
    attempts: int = Field(1, ge=1, le=64)


class Verdict(Body):
    id: Name
    """The `id` of the session's `approval`."""
    approve: bool
    reason: str = Field("", max_length=4000)
    """Why not; the model is told."""


class CodePosition(Body):
    code: Text
    cursor: int | None = Field(None, ge=0)
    """In characters from the start. Default: the end."""


class Database(Body):
    url: str = Field(max_length=2000)
    variable: Name | None = None


class Place(Body):
    checkpoint: Name


class ForkPlace(Body):
    checkpoint: Name | None = None


class Edit(Place):
    text: Text
    """The new code of the cell, or the new question."""
    ask: bool = False
    """Let the model redo the later turns that go stale."""


class Condition(Body):
    column: str
    test: Literal["=", "!=", "<", "<=", ">", ">=", "contains", "missing", "present"]
    value: bool | int | float | str | None = None


class SortKey(Body):
    column: str
    direction: Literal["asc", "desc"] = "asc"


class RowChoice(Body):
    sort: list[SortKey] = Field([], max_length=20)
    where: list[Condition] = Field([], max_length=100)
    """A row must pass all of them."""

    def arguments(self) -> dict[str, Any]:
        sort = [(key.column, key.direction) for key in self.sort]
        return {"sort": sort, "where": [(each.column, each.test, each.value) for each in self.where]}


class RowRange(RowChoice):
    start: int = Field(0, ge=0, lt=2**53)
    count: int = Field(100, ge=0, le=MOST_ROWS)
