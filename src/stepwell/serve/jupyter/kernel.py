"""The Jupyter kernel: its side of the messaging protocol. No code of a cell runs in this process."""

import contextlib
import os
import platform
import re
import warnings
from collections.abc import Callable
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

from ipykernel import kernel_protocol_version
from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel

from stepwell import StepwellError, Store, __version__
from stepwell.display.plain_text import error_text, plain
from stepwell.interactive.typed_entries import ends_in_block, is_unfinished
from stepwell.serve.jupyter.kernel_shell import KERNEL_COMMANDS, KernelShell, OpenSession
from stepwell.serve.jupyter.notebook_output import NotebookOutput
from stepwell.util.text import parse

Reply = dict[str, Any]


def run_kernel(arguments: list[str], open_session: OpenSession, open_store: Callable[[], Store]) -> None:
    """Serve one notebook, until Jupyter shuts the kernel down. `arguments` are those of ipykernel."""
    warnings.filterwarnings("ignore", "IProgress not found")  # The download of a local model imports tqdm.
    app = IPKernelApp.instance(kernel_class=SessionKernel, outstream_class=None)
    app.initialize(arguments)
    app.kernel.attach(open_session, open_store)
    app.start()


class SessionKernel(Kernel):  # type: ignore[misc]
    implementation = "stepwell"
    implementation_version = __version__
    banner = f"stepwell {__version__}: Python that is confined, durable and undoable. %help lists the magics."
    language_info: ClassVar[dict[str, Any]] = {
        "name": "python",
        "version": platform.python_version(),
        "mimetype": "text/x-python",
        "file_extension": ".py",
        "codemirror_mode": {"name": "ipython", "version": 3},
        "pygments_lexer": "ipython3",
        "nbconvert_exporter": "python",
    }

    def attach(self, open_session: OpenSession, open_store: Callable[[], Store]) -> None:
        self._execute_sleep = 0  # It only gives redirected streams the time to flush.
        self._silent = False
        self._output = NotebookOutput(self._send)
        self._notebook = KernelShell(open_session, open_store, self._output)
        self._notebook.notebook = os.path.join(os.getcwd(), os.path.basename(os.environ.get("JPY_SESSION_NAME", "")))

    @property
    def kernel_info(self) -> Reply:
        """Without the debugger, which would run code in this process, and subshells, since cells run one at a time."""
        named = ("implementation", "implementation_version", "language_info", "banner", "help_links")
        return {"protocol_version": kernel_protocol_version, **{name: getattr(self, name) for name in named}}

    async def do_execute(
        self,
        code: str,
        silent: bool,
        store_history: bool = True,
        user_expressions: Reply | None = None,
        allow_stdin: bool = False,
        *,
        cell_id: str | None = None,
    ) -> Reply:
        self._silent = silent
        if cell_id and cell_id.startswith("vscode-notebook-cell:"):  # VS Code names the notebook nowhere else.
            self._notebook.notebook = unquote(urlsplit(cell_id).path)
        try:
            with self._output.showing_warnings():
                cell = self._notebook.execute(code)
        except KeyboardInterrupt:
            return self._failed("KeyboardInterrupt", "the step that was running is undone")
        except (StepwellError, OSError) as error:
            return self._failed(type(error).__name__, error_text(error))
        if cell and cell.error:
            undone = "The cell was undone." if cell.undone and cell.error.type != "SyntaxError" else ""
            return self._failed(cell.error.type, cell.error.message, cell.error.traceback, undone)
        return {"status": "ok", "execution_count": self.execution_count, "payload": [], "user_expressions": {}}

    async def do_complete(self, code: str, cursor_pos: int) -> Reply:
        matches, start, end, types = [], cursor_pos, cursor_pos, []
        with contextlib.suppress(StepwellError, KeyboardInterrupt):
            found = self._notebook.session.complete(code, cursor_pos)
            matches, start, end, types = list(found.matches), found.start, found.end, list(found.types)
        if typed := re.fullmatch(r"\s*(%%?\w*)", code[:cursor_pos]):
            if not matches:
                start, end = typed.start(1), cursor_pos
            own = [magic for magic in ("%%ask", *map("%{}".format, KERNEL_COMMANDS)) if magic.startswith(typed[1])]
            matches += [magic[start - typed.start(1) :] for magic in own]
            types += ["magic"] * len(own)
        details = [
            {"start": start, "end": end, "text": m, "type": kind} for m, kind in zip(matches, types, strict=True)
        ]
        metadata = {"_jupyter_types_experimental": details}
        return {"status": "ok", "matches": matches, "cursor_start": start, "cursor_end": end, "metadata": metadata}

    async def do_inspect(self, code: str, cursor_pos: int, detail_level: int = 0, omit_sections: Any = ()) -> Reply:
        text = ""
        with contextlib.suppress(StepwellError, KeyboardInterrupt):
            text = plain(self._notebook.session.inspect(code, cursor_pos))
        return {"status": "ok", "found": bool(text), "data": {"text/plain": text} if text else {}, "metadata": {}}

    async def do_is_complete(self, code: str) -> Reply:
        last_line = code.rpartition("\n")[2]
        if is_unfinished(code) or (last_line.strip() and (ends_in_block(code) or code.startswith("%%"))):
            depth = len(last_line) - len(last_line.lstrip()) + 4 * last_line.rstrip().endswith(":")
            return {"status": "incomplete", "indent": " " * depth}
        try:
            parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return {"status": "complete" if re.search(r"(?m)^\s*[%?]|\?\s*$", code) else "invalid"}
        return {"status": "complete"}

    async def do_shutdown(self, restart: bool) -> Reply:
        self._notebook.close()
        return {"status": "ok", "restart": restart}

    def _failed(self, name: str, message: str, traceback: str = "", remark: str = "") -> Reply:
        lines = [*plain(traceback or f"{name}: {message}").splitlines(), *filter(None, [remark])]
        content = {"ename": plain(name), "evalue": plain(message), "traceback": lines}
        self._send("error", content)
        return {"status": "error", "execution_count": self.execution_count, **content}

    def _send(self, kind: str, content: Reply) -> None:
        if kind == "execute_result":
            content = {**content, "execution_count": self.execution_count}
        if not self._silent:
            self.send_response(self.iopub_socket, kind, content)
