"""Building the MCP server: what it tells the model, and the queue that its calls pass through."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import AsyncIterator
from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from stepwell import __version__, events
from stepwell.display.plain_text import one_line
from stepwell.interactive.remote_model import CELL_GUIDE, describe_variables
from stepwell.serve.mcp.session_tools import SessionTools
from stepwell.util.text import listed

PROGRESS_SECONDS = 1.0

_INSTRUCTIONS = """\
Use the `python` tool for any question about data, and for any figure that can be computed; never estimate one. Work \
in small steps, and look at a table's columns, types and missing values before you rely on them. State lasts for the \
whole conversation, and every step can be taken back with `undo` or `rewind`. `why` shows the cells and inputs behind \
a variable. Read tables with `load`, or `load_table(path)` in code, which cope with messy files better than \
`read_csv`. What the user has shared is in the working folder, read-only: use relative paths, and `os.listdir()` to \
see it. The user gets a file only when you call `save` or `save_report`."""


def build_server(tools: SessionTools) -> MCPServer[SessionTools]:
    """The server for one session. Its descriptions name the data that the session holds at this moment."""
    session = tools.session

    @contextlib.asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[SessionTools]:
        yield tools

    queue = _CallQueue()
    session.subscribe(queue.observe)
    server = MCPServer(
        "stepwell",
        version=__version__,
        instructions=_paragraphs(_INSTRUCTIONS, _data(tools, 4000), session.options.instructions),
        lifespan=lifespan,
        middleware=[queue],
        subscriptions=False,
        log_level=None,
    )
    # Many clients drop a server's instructions, and some cut a description at 2,000 characters.
    descriptions = {"python": _paragraphs(CELL_GUIDE, _data(tools, 1000))}
    reading = (tools.variables, tools.checkpoints, tools.why)
    for tool in (tools.python, tools.load, tools.undo, tools.rewind, *reading, tools.save, tools.save_report):
        hints = ToolAnnotations(
            read_only_hint=tool in reading,
            destructive_hint=tool == tools.python and bool(session.options.tools),
            open_world_hint=tool == tools.python and bool(session.options.tools),
        )
        description = descriptions.get(tool.__name__) or " ".join((inspect.getdoc(tool) or "").split())
        server.add_tool(tool, description=description, annotations=hints, structured_output=False)
    return server


def _data(tools: SessionTools, most_chars: int) -> str:
    session = tools.session
    variables = describe_variables(session, most_chars)
    inputs = [e.name for e in session.transcript().events if isinstance(e, events.InputAdded) and not e.variable]
    functions = [f"{spec.name}({', '.join(spec.parameters.get('properties', ()))})" for spec in session.options.tools]
    return _paragraphs(
        variables and f"Already loaded; use them by name:\n{variables}",
        f"Files in the working folder: {listed(list(dict.fromkeys(inputs)), 20)}" if inputs else "",
        f"Functions that code can call: {listed(functions, 20)}" if functions else "",
    )


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


class _CallQueue:
    """Middleware that runs tool calls one at a time, in order, and reports progress while they wait or run."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._output = ""

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.OutputDelta) and event.text.strip():
            self._output = event.text

    async def __call__(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        if ctx.method != "tools/call":
            return await call_next(ctx)
        running = False

        async def report() -> None:
            started = time.monotonic()
            while True:
                await asyncio.sleep(PROGRESS_SECONDS)
                last_line = one_line("".join(self._output.strip().splitlines()[-1:]))[:200]
                message = (last_line or "Running") if running else "Waiting for an earlier call"
                await ctx.session.report_progress(round(time.monotonic() - started, 1), message=message)

        reporter = asyncio.create_task(report())
        try:
            async with self._lock:
                running, self._output = True, ""
                return await call_next(ctx)
        finally:
            reporter.cancel()
