"""The tools of the MCP server. Their docstrings are written for the model."""

import base64
import builtins
import contextlib
import io
import itertools
import keyword
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote, urlsplit

from anyio.to_thread import run_sync
from mcp.server.mcpserver import Context, ListRoots, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ContentBlock, ImageContent, ListRootsResult, TextContent

from stepwell import Session, StepwellError
from stepwell.display.plain_text import error_text
from stepwell.display.screen import Screen
from stepwell.export import write
from stepwell.interactive import earlier_steps, saved_files
from stepwell.interactive.commands import COMMANDS
from stepwell.interactive.remote_model import describe_variables, images_for_model, run_cancellably
from stepwell.interactive.shell import Shell
from stepwell.util.text import clip, listed

T = TypeVar("T")


async def _ask_for_roots(ctx: Context[Any, Any]) -> ListRoots | ListRootsResult:
    capabilities = ctx.client_capabilities
    offered = capabilities is not None and capabilities.roots is not None
    return ListRoots() if offered and ctx.request_context.lifespan_context.uses_roots else ListRootsResult(roots=[])


# Asked with each cell, so that a root which the user has withdrawn stops being readable.
_Roots = Annotated[ListRootsResult, Resolve(_ask_for_roots)]


class SessionTools:
    """The tools over one session. The server calls one at a time.

    `folders` are shared whatever the client's roots are. What is written to `warnings` goes out with the next cell.
    """

    def __init__(
        self,
        session: Session,
        *,
        save_folder: Path | None,
        folders: tuple[str, ...],
        uses_roots: bool,
        warnings: io.StringIO,
    ) -> None:
        self.session, self.save_folder, self.uses_roots = session, save_folder, uses_roots
        self._folders, self._warnings = folders, warnings

    async def python(self, code: str, roots: _Roots) -> CallToolResult:
        with _as_tool_error():
            await self._share(roots)
            cell = await run_cancellably(self.session, code)
        content: list[ContentBlock] = [TextContent(text=cell.observation)]
        if warnings := self._warnings.getvalue():
            self._warnings.truncate(self._warnings.seek(0))
            content.append(TextContent(text=self._bounded(warnings.strip())))
        for image in (images := images_for_model(self.session, cell)):
            content.append(ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.media_type))
        if len(images) < len(cell.images):
            content.append(TextContent(text=f"{len(images)} of the {len(cell.images)} figures are attached."))
        return CallToolResult(content=content, is_error=not cell.ok)

    async def load(
        self, path: str, roots: _Roots, name: str | None = None, options: dict[str, Any] | None = None
    ) -> CallToolResult:
        """Load a file (CSV, Excel, Parquet, JSON, SQLite, a document) into the variable `name`, by default its stem.

        It finds the encoding, separator, header, numbers and dates, and says what it inferred. `options` override
        that: sheet, header, sep, decimal, dayfirst, encoding. Only files that the user has shared can be read.
        """
        taken = await self._call(self.session.variables)
        variable = name or _unused_variable(PurePath(path).name.partition(".")[0], set(taken))
        for word in (variable, *(options or ())):
            if not word.isidentifier() or keyword.iskeyword(word):
                raise ToolError(f"{word!r} is not a Python name.")
        # The file is opened by a cell, so the sandbox decides what may be read, and the path grants nothing.
        arguments = "".join(f", {option}={value!r}" for option, value in (options or {}).items())
        return await self.python(f"{variable} = load_table({path!r}{arguments})", roots)

    async def variables(self, name: str | None = None) -> str:
        """List the variables with their sizes and columns, and the files that cells wrote. `name` previews one."""
        text = await self._call(describe_variables, self.session, self.session.options.limits.result_chars, name)
        if name:
            if not text:
                raise ToolError(f"There is no variable {name!r}; call this tool without a name to list them.")
            return text
        files = await self._call(self.session.files)
        return (text or "There are no variables yet.") + (
            f"\nFiles that cells wrote: {listed(files, 50)}" if files else ""
        )

    async def undo(self) -> str:
        """Take back the last cell: variables and files are as they were before it. A failed cell is already undone."""
        left = self.session.head[:8]
        return f"Undid: {await self._call(earlier_steps.undo, self.session)}\nrewind({left!r}) brings it back."

    async def checkpoints(self) -> str:
        """List the checkpoints that `rewind` can go to: one after each cell, on every branch."""
        return await self._command("tree")

    async def rewind(self, checkpoint: str) -> str:
        """Put all variables and files back as they were at a checkpoint. The branch that you leave is kept."""
        left = self.session.head[:8]
        await self._call(self.session.rewind, checkpoint)
        return f"Now at {self.session.head[:8]}. rewind({left!r}) goes back."

    async def why(self, name: str) -> str:
        """Show where a variable or a written file came from: the inputs, and only the cells, that produced it."""
        return await self._command("why", name)

    async def save(self, name: str, filename: str | None = None) -> str:
        """Give the user a file that a cell wrote, a variable, or a figure (figure-1, figure-2, ... in order).

        The suffix of `filename` picks a table's format: .csv, .xlsx, .parquet or .json. Nothing is overwritten.
        """
        with _as_tool_error():
            target = self._target(filename or PurePath(name).name)
        # Without a filename, the saved value chooses its own suffix.
        path = str(target) if filename else f"{target.parent}/"
        save = partial(saved_files.save_named, guarded=True)
        return f"Saved {await self._call(save, self.session, name, path)}"

    async def save_report(self, filename: str = "report.html") -> str:
        """Give the user the session's work as a report (.html), a notebook (.ipynb) or a script (.py)."""
        written = await self._call(lambda: write(self.session.transcript(), self._target(filename)))
        return f"Saved {listed(list(map(str, written)))}"

    def _target(self, filename: str) -> Path:
        if self.save_folder is None:
            raise ToolError(
                "The user has named no folder to save to. They can start `stepwell mcp` with --save FOLDER."
            )
        # Hidden files configure other programs, which would run what they say.
        if not filename or not filename.isprintable() or any(part.startswith(".") for part in filename.split("/")):
            raise ToolError(f"{filename!r} cannot be used; give a plain name that does not start with a dot.")
        return saved_files.unused(self.save_folder, filename)

    async def _share(self, roots: ListRootsResult) -> None:
        addresses = [urlsplit(str(root.uri)) for root in roots.roots]
        paths = [
            Path(unquote(url.path)) for url in addresses if url.scheme == "file" and url.netloc in ("", "localhost")
        ]
        folders = (*self._folders, *(str(path.resolve()) for path in paths if path.is_dir()))
        sandbox = self.session.options.sandbox
        if folders != sandbox.folders:
            await run_sync(lambda: self.session.configure(sandbox=sandbox.model_copy(update={"folders": folders})))

    async def _command(self, command: str, *words: str) -> str:
        text = io.StringIO()
        await self._call(COMMANDS[command].function, Shell(self.session, Screen(text), prefix=""), *words)
        return self._bounded(text.getvalue())

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        with _as_tool_error():
            return await run_sync(function, *arguments)

    def _bounded(self, text: str) -> str:
        return clip(text, self.session.options.limits.result_chars)


@contextlib.contextmanager
def _as_tool_error() -> Iterator[None]:
    """The SDK hides the message of any other exception from the client."""
    try:
        yield
    except (StepwellError, OSError) as error:
        raise ToolError(error_text(error)) from error


def _unused_variable(stem: str, taken: set[str]) -> str:
    name = re.sub(r"\W+", "_", stem).strip("_") or "table"
    if not name.isidentifier() or keyword.iskeyword(name) or name in vars(builtins):
        name = f"table_{name}"
    return next(free for n in itertools.count(1) if (free := name if n == 1 else f"{name}_{n}") not in taken)
