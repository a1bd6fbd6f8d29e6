"""The worker: confines itself, then does what the host asks, one request at a time.

It starts with the channel to its host as standard input. Standard output and error are pipes that
the host reads by themselves, so nothing that a cell or a C library prints can touch a frame.
"""

import base64
import contextlib
import gc
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from stepwell_sandbox import bytecode
from stepwell_sandbox.cell import libraries, namespace, scratch
from stepwell_sandbox.cell.display import Display
from stepwell_sandbox.cell.functions import Calls, cell_functions
from stepwell_sandbox.cell.policy import Policy
from stepwell_sandbox.cell.runner import CellRunner
from stepwell_sandbox.cell.stopping import CellStopper
from stepwell_sandbox.cell.summaries import Summaries
from stepwell_sandbox.cell.tracebacks import describe, undone_names
from stepwell_sandbox.cell.workspace import Workspace
from stepwell_sandbox.channel import Channel, Message
from stepwell_sandbox.confine import ConfineError, Grants, confine
from stepwell_sandbox.snapshot import Committed, Refused, Tracker
from stepwell_sandbox.wire.frames import OUT_OF_MEMORY
from stepwell_sandbox.wire.values import WireError, pack


def serve() -> NoReturn:
    try:
        channel = Channel(_take_standard_input())
        worker = _start(channel)
        while True:
            channel.send(*worker.answer(channel.next_request()))
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(1)


def _take_standard_input() -> int:
    descriptor = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return descriptor


def _start(channel: Channel) -> "RequestServer":
    channel.send({"kind": "started"})
    settings = channel.next_request()
    limits = settings["limits"]
    grants = Grants(
        read=tuple(settings["read"]),
        write=tuple(settings["write"]),
        memory_mb=limits["memory_mb"],
        threads=limits["threads"],
        file_mb=limits["workspace_mb"],
    )
    os.chdir(settings["workspace"])
    try:
        confinement = confine(grants, settings["backend"], settings["canary"])
    except ConfineError as error:
        channel.send({"kind": "done", "error": {"type": "ConfineError", "message": str(error)}})
        os._exit(1)
    worker = RequestServer(channel, settings)
    channel.send({"kind": "done", "confinement": confinement})
    return worker


class RequestServer:
    """Each `_do_` method serves one kind of request and gives the fields of its reply."""

    def __init__(self, channel: Channel, settings: Message) -> None:
        limits = settings["limits"]
        self._value_mb: int = limits["value_mb"]
        self._workspace_mb: int = limits["workspace_mb"]
        self._scratch = [folder for folder in settings["write"] if folder != settings["workspace"]]
        self._uncompiled = bytecode.use_cache(settings["bytecode"])
        self._module = namespace.install_main()
        self._workspace = Workspace(Path(settings["workspace"]), settings["libraries"])
        halt = CellStopper()
        display = Display(channel, halt, limits)
        libraries.prepare_on_import(display.fonts, display.show_figures)
        self._tracker = Tracker(
            self._module,
            self._workspace.path,
            channel,
            seed=settings["seed"],
            workspace_mb=self._workspace_mb,
            workspace_files=limits["workspace_files"],
            checking=settings["checking"],
        )
        self._summaries = Summaries(vars(self._module))
        self._calls = Calls(channel, halt, self._value_mb)
        self._policy = Policy(settings["policy"], settings["allow_imports"], self._workspace)
        more: Message = {"display": display.show, "__import__": self._workspace.import_module}
        namespace.install_builtins(self._policy, self._will_run, more)
        self._runner = CellRunner(channel, halt, display, self._policy, self._will_run)

    def answer(self, request: Message) -> tuple[Message, bytes]:
        reply: Message = getattr(self, f"_do_{request['kind']}")(request)
        payload = reply.pop("payload", b"")
        if self._uncompiled:
            reply["uncompiled"] = [path for path in self._uncompiled if self._workspace.is_installed_file(path)]
            self._uncompiled.clear()
        return {"kind": "done", **reply}, payload

    def _will_run(self, code: CodeType) -> None:
        self._tracker.will_run(code)
        self._summaries.will_run(code)

    def _do_ping(self, request: Message) -> Message:
        return {}

    def _do_configure(self, request: Message) -> Message:
        self._tracker.readonly = self._policy.readonly = self._calls.frames.readonly = frozenset(request["readonly"])
        self._workspace.link_inputs(request["inputs"])
        self._tracker.ignored_files = set(request["inputs"])
        namespace.install_functions(cell_functions(self._calls, request["functions"]))
        return {}

    def _do_run(self, request: Message) -> Message:
        self._runner.accept()
        self._summaries.begin()
        self._tracker.begin(request["step"])
        ending = self._runner.run(request["step"], request["code"], keep=request["on_error"] == "keep")
        notices, carried = self._workspace.return_home(), self._calls.frames.take()
        overfull = self._scratch_fault()
        refusal: Message | None = None
        reply = None
        try:
            self._workspace.check_inputs()
            if overfull:
                raise Refused(overfull)
            if ending.commit:
                reply = self._commit_cell(carried)
        except (Refused, MemoryError) as error:
            refusal = describe(error) if ending.commit else None
        reply = reply or self._undo_cell(ending.cut_short)
        if overfull:  # The host empties them for the next worker.
            notices.append("The home and temporary folders were over their limit, and have been emptied.")
        restart = bool(ending.restart or overfull or reply.get("restart"))
        return reply | {"error": refusal, "restart": restart, "notices": notices + reply["notices"]}

    def _scratch_fault(self) -> str | None:
        if self._tracker.outward and scratch.bytes_in(self._scratch) > self._workspace_mb << 20:
            return f"temporary files take more than Limits(workspace_mb={self._workspace_mb}); remove them as you go"
        return None

    def _commit_cell(self, carried: dict[str, object] | None) -> Message:
        if carried is not None:
            self._tracker.keep_only(carried)
        self._summaries.prepare()
        return self._committed(self._tracker.commit())

    def _undo_cell(self, cut_short: bool) -> Message:
        undone = self._tracker.undo()
        undone_names.update(name for name in undone.names if name not in vars(self._module))
        # Half a cell cannot be repeated, so the live values that it used are rebuilt in a new worker.
        start_anew = cut_short and undone.partial
        return {
            "names": list(undone.names),
            "missing": undone.missing,
            "failed": undone.failed,
            "notices": [] if start_anew else list(undone.notices),
            "restart": start_anew,
        }

    def _do_assign(self, request: Message) -> Message:
        self._summaries.begin()
        try:
            return self._committed(
                self._tracker.assign(request["step"], _decoded(request["values"]), request["removed"])
            )
        except Exception as error:
            return {"error": describe(error)}

    def _committed(self, committed: Committed) -> Message:
        changed = self._summaries.of(committed.changed)
        undone_names.difference_update(changed)
        variables = dict.fromkeys(committed.removed) | changed
        return {
            "delta": _with_inline(committed.delta, _encode),
            "variables": variables,
            "notices": list(committed.notices),
        }

    def _do_restore(self, request: Message) -> Message:
        self._workspace.forget_listing()
        undone_names.clear()
        with _collector_paused():
            loaded = self._tracker.restore(_decoded(request["delta"]), keep_live=request["keep_live"])
        return {"missing": loaded.missing, "failed": loaded.failed, "notices": list(loaded.notices)}

    def _do_differing(self, request: Message) -> Message:
        return {"names": self._tracker.differing(_decoded(request["entries"]))}

    def _do_get(self, request: Message) -> Message:
        variables = namespace.variables(self._module)
        if request["name"] not in variables:
            return {"error": {"type": "NotFound", "message": ""}, "names": list(variables)}
        try:
            data = pack(variables[request["name"]])
            if len(data) > self._value_mb << 20:
                raise WireError(f"it takes {len(data):,} bytes, over Limits(value_mb={self._value_mb})")
        except Exception as error:
            return {"error": describe(error)}
        return {"payload": data}


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Imports and loading make many objects and little garbage, so collecting meanwhile only takes time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _with_inline(entries: Message, convert: Callable[[Any], object]) -> Message:
    return {key: entry and {**entry, "inline": convert(entry["inline"])} for key, entry in entries.items()}


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()


def _decoded(entries: Message) -> Message:
    return _with_inline(entries, base64.urlsafe_b64decode)
