import asyncio
import contextvars
import dataclasses
import datetime as dt
import enum
import functools
import inspect
import json
import subprocess
import sys
import threading
from decimal import Decimal
from typing import Annotated

import jsonschema
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field

from stepwell.errors import ConfigError, ToolError
from stepwell.messages import Image
from stepwell.tools import Toolbox, as_text, tool


class Unit(enum.Enum):
    C = "celsius"
    F = "fahrenheit"


class Place(BaseModel):
    name: str


@dataclasses.dataclass
class Span:
    start: dt.date
    days: int = 1


@tool
def lookup(city: str, days: int = 3) -> dict:
    """Get a forecast.

    Args:
        city: Where to
            look.
        days: How far ahead.

    Returns:
        The weather by day.
    """
    return {"city": city, "days": days}


async def call(made, *args, **kwargs):
    return await made.run(made.bind(args, kwargs))


def test_the_schema_comes_from_signature_and_docstring():
    assert lookup.signature == "lookup(city: str, days: int = 3) -> dict"
    assert lookup.spec.description == "Get a forecast.\nReturns: The weather by day."
    assert lookup.spec.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where to look."},
            "days": {"type": "integer", "default": 3, "description": "How far ahead."},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "doc", ["Add.\n\n:param n: The count.", "Add.\n\nParameters\n----------\nn : int\n    The count."]
)
def test_other_docstring_styles_are_read(doc):
    def add(n: int): ...

    add.__doc__ = doc
    spec = tool(add).spec
    assert (spec.description, spec.parameters["properties"]["n"]["description"]) == ("Add.", "The count.")


def test_a_tool_is_still_the_function():
    assert lookup("Oslo") == {"city": "Oslo", "days": 3}
    assert lookup.__name__ == "lookup"
    assert list(inspect.signature(lookup).parameters) == ["city", "days"]


async def test_every_fault_in_the_arguments_is_listed():
    with pytest.raises(ToolError) as caught:
        await lookup.run({"days": "soon", "town": "Oslo"})
    for part in (
        "town: no such",
        "city: Field required",
        "days: Input should be a valid int",
        lookup.signature,
    ):
        assert part in str(caught.value)
    with pytest.raises(ToolError, match="at most 2"):
        lookup.bind((1, 2, 3), {})
    with pytest.raises(ToolError, match="city: given twice"):
        lookup.bind(("Oslo",), {"city": "Rome"})


async def test_plain_values_become_the_declared_types():
    @tool
    async def plan(place: Place, spans: list[Span], unit: Unit = Unit.C, n: Annotated[int, Field(gt=0)] = 1):
        return place, spans, unit, n

    arguments = {"place": {"name": "Oslo"}, "spans": [{"start": "2026-04-01"}], "unit": "fahrenheit"}
    jsonschema.validate(arguments, plan.spec.parameters)
    assert await plan.run(arguments) == (Place(name="Oslo"), [Span(dt.date(2026, 4, 1))], Unit.F, 1)
    assert "unit: Literal['celsius', 'fahrenheit'] = 'celsius', n: int = 1" in plan.signature
    with pytest.raises(ToolError, match="n: Input should be greater"):
        await plan.run({**arguments, "n": 0})


async def test_frames_and_numpy_values_come_from_cells():
    @tool
    def top(frame: pd.DataFrame, n: int, weights: list[float], flag: bool) -> pd.DataFrame:
        return frame, n, weights, flag

    frame = pd.DataFrame({"a": [1]})
    got, *rest = await call(top, frame, np.int64(2), np.array([0.5]), np.True_)
    assert got is frame
    assert rest == [2, [0.5], True]
    assert "DataFrame" in top.spec.parameters["properties"]["frame"]["description"]
    with pytest.raises(ToolError, match="instance of DataFrame"):
        await call(top, "frame", 2, [], True)


async def test_string_annotations_are_resolved_where_they_can_be():
    class Local(BaseModel):
        n: int

    @tool
    def f(a: "Local", b: list["Place"], c: "OnlyForCheckers" = None) -> "Span":  # noqa: F821
        return a, b, c

    assert await call(f, {"n": "1"}, [{"name": "x"}], 5) == (Local(n=1), [Place(name="x")], 5)
    assert f.signature == "f(a: Local, b: list[Place], c: OnlyForCheckers = None) -> Span"

    def undecorated(a: "Local"):
        return isinstance(a, Local)

    assert await call((await Toolbox([undecorated]).open())["undecorated"], {"n": 1})


async def test_all_kinds_of_parameter_work():
    @tool
    def f(a: int, /, b: int = 0, *rest: int, c: str = "c", **more: float):
        return a, b, rest, c, more

    assert await call(f, 1, 2, "3", 4, x="0.5") == (1, 2, (3, 4), "c", {"x": 0.5})
    assert await f.run({"a": 1, "rest": [5]}) == (1, 0, (5,), "c", {})
    assert f.spec.parameters["additionalProperties"] == {"type": "number"}
    with pytest.raises(ToolError, match=r"rest\.0: .*; x: "):
        await call(f, 1, 2, "no", x="no")


async def test_awkward_names_and_defaults_work():
    lock, seen = threading.Lock(), []

    @tool
    def f(_id, schema, model_config, self, p0=lock, log=seen, n: int = Field(4, description="N"), x=float("inf")):
        return _id, schema, model_config, self, p0, log, n

    result = await call(f, 1, 2, 3, 4)
    assert result == (1, 2, 3, 4, lock, [], 4)
    assert result[5] is seen
    assert "0x" not in f.signature + json.dumps(f.spec.parameters, allow_nan=False)
    assert f.spec.parameters["properties"]["n"]["description"] == "N"


async def test_methods_and_callable_objects_are_tools():
    class RowCounter:
        base = 10

        @tool(approval=True)
        def add(self, n: int):
            return self.base + n

        async def __call__(self, n: "int"):
            """Count rows."""
            return self.base * n

    counter = RowCounter()
    tools = await Toolbox([counter.add, counter]).open()
    assert counter.add(1) == RowCounter.add(counter, 1) == await call(tools["add"], "1") == 11
    assert tools["add"].approval
    assert await call(tools["row_counter"], "2") == 20
    assert tools["row_counter"].spec.description == "Count rows."


async def test_what_a_partial_fixes_is_hidden_and_stays_fixed():
    @tool(approval=True, timeout=5)
    def query(db: str, sql: str, token: str, **options):
        """Run SQL."""
        return db, sql, token

    made = tool(functools.partial(query, "sales", token="private"))
    assert (made.name, made.spec.description, made.approval, made.timeout) == ("query", "Run SQL.", True, 5)
    assert "private" not in made.signature + made.spec.model_dump_json()
    assert await call(made, "select 1") == ("sales", "select 1", "private")
    with pytest.raises(ToolError, match="token: no such"):
        await call(made, "select 1", token="other")


async def test_generators_and_wrapped_coroutines_give_their_values():
    def numbers():
        yield 1

    async def stream():
        yield 2

    async def inner(n: int):
        return n

    wrapped = functools.wraps(inner)(lambda *args, **kwargs: inner(*args, **kwargs))
    assert [await call(tool(numbers)), await call(tool(stream)), await call(tool(wrapped), "3")] == [
        [1],
        [2],
        3,
    ]


@pytest.mark.parametrize("name", ["", "a-b", "1st", "class", "größe", "x" * 65, "__init__", "a\n", "submit"])
def test_an_unusable_name_is_refused(name):
    with pytest.raises(ConfigError, match="name="):
        Toolbox([tool(lookup, name=name)])


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([lookup, lookup], "Two tools"),
        ([lambda: 1], "<lambda>"),
        (["lookup"], "not a str"),
        (lookup, "a list"),
    ],
)
def test_bad_lists_of_tools_are_refused(sources, message):
    with pytest.raises(ConfigError, match=message):
        Toolbox(sources)


@pytest.mark.parametrize(
    ("error", "seen"),
    [
        (KeyError, KeyError),
        (SystemExit, ToolError),
        (asyncio.CancelledError, ToolError),
        (StopIteration, RuntimeError),
    ],
)
async def test_a_failure_is_an_ordinary_exception(error, seen):
    def blocking():
        raise error

    async def waiting():
        raise error

    for function in (blocking, waiting):
        with pytest.raises(seen):
            await call(tool(function))


async def test_a_sync_tool_sees_the_callers_context():
    user = contextvars.ContextVar("user")
    user.set("ana")
    assert await call(tool(lambda: user.get(), name="who")) == "ana"


async def test_hung_tools_can_be_left_and_starve_no_other():
    release = threading.Event()
    hung = [asyncio.create_task(call(tool(lambda: release.wait(), name="hang"))) for _ in range(64)]
    try:
        assert (await call(lookup, "Oslo"))["city"] == "Oslo"
        for task in hung:
            task.cancel()
        await asyncio.wait(hung)
        assert all(task.cancelled() for task in hung)
    finally:
        release.set()


async def test_a_coroutine_that_ignores_cancellation_is_left_behind():
    release, told = asyncio.Event(), []

    async def stubborn():
        try:
            await release.wait()
        except asyncio.CancelledError:
            told.append(True)
            await release.wait()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(tool(stubborn)), 0.05)
    assert told
    release.set()


def test_a_hung_tool_does_not_block_exit_and_no_heavy_library_is_loaded():
    code = """
import asyncio, sys, threading
from stepwell.tools import tool
try:
    asyncio.run(asyncio.wait_for(tool(lambda: threading.Event().wait(), name="hang").run({}), 0.05))
except TimeoutError:
    print([name for name in ("mcp", "pandas", "jsonschema", "httpx") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[]\n", "")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("é\udc80", "é\\udc80"),
        (None, "null"),
        ({1: {"b", "a"}, "n": np.int64(2), "d": Decimal("1.10")}, '{"1": ["a", "b"], "n": 2, "d": "1.10"}'),
        ([Place(name="é"), Span(dt.date(2026, 4, 1))], '[{"name": "é"}, {"start": "2026-04-01", "days": 1}]'),
        (pd.DataFrame({"a": range(100)}), "a\n" + "".join(f"{n}\n" for n in range(100))),
        (pd.Series({"x": 1}, name="n"), ",n\nx,1\n"),
        ({"t": pd.DataFrame({"a": [1], "b": [0.5]})}, '{"t": {"columns": ["a", "b"], "rows": [[1, 0.5]]}}'),
        (np.array(["2026-04-01"], dtype="M8[ns]"), '["2026-04-01T00:00:00.000000000"]'),
        ([pd.NaT, pd.NA, b"\xff"], '["NaT", "<NA>", "b\'\\\\xff\'"]'),
    ],
    ids=range(9),
)
def test_a_result_is_shown_whole(value, text):
    assert as_text(value) == (text, ())


def test_images_deep_in_a_pydantic_model_travel_beside_the_text():
    class Page(BaseModel):
        charts: dict[str, Image]

    class Report(BaseModel):
        keys: list[Image] = []
        pages: tuple[Page, ...] = ()

    image = Image(data=b"\x89PNG")
    assert as_text(Report(keys=[image])) == ('{"keys": ["[image 1]"], "pages": []}', (image,))
    nested = Report(pages=[Page(charts={"a": image})])
    assert as_text(nested) == ('{"keys": [], "pages": [{"charts": {"a": "[image 1]"}}]}', (image,))


def test_images_travel_beside_the_text_and_cycles_end():
    image, cycle = Image(data=b"png"), []
    cycle.append(cycle)
    assert as_text({"chart": image}) == ('{"chart": "[image 1]"}', (image,))
    assert as_text(cycle) == ("[[...]]", ())


def test_read_only_survives_renaming_but_not_a_wrapper():
    reader = tool(lambda key: key, name="reader", read_only=True)
    wrapper = functools.wraps(reader, updated=())(lambda key: reader(key))
    assert [tool(one, name="other").read_only for one in (reader, wrapper, len)] == [True, False, False]
