"""The worker: confines itself, then does what the host asks, one request at a time.

It starts with the channel to its host as standard input. Standard output and error are pipes that
the host reads by themselves, so nothing that a cell or a C library prints can touch a frame.
"""

import base64
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from stepwell_sandbox import bytecode, querying
from stepwell_sandbox.cell import libraries, namespace, scratch
from stepwell_sandbox.cell.display import Displayer
from stepwell_sandbox.cell.functions import Calls, cell_functions
from stepwell_sandbox.cell.lookup import ValueFinder
from stepwell_sandbox.cell.magics import Magics
from stepwell_sandbox.cell.policy import Policy
from stepwell_sandbox.cell.runner import CellRunner
from stepwell_sandbox.cell.stopping import CellStopper
from stepwell_sandbox.cell.summaries import Summaries
from stepwell_sandbox.cell.tracebacks import describe, undone_names
from stepwell_sandbox.cell.workspace import Workspace
from stepwell_sandbox.channel import Channel
from stepwell_sandbox.confine import ConfineError, Grants, confine
from stepwell_sandbox.snapshot import Committed, Refused, Tracker, written_pages
from stepwell_sandbox.wire import long_lists, protocol
from stepwell_sandbox.wire.collector import collector_paused
from stepwell_sandbox.wire.constants import OUT_OF_MEMORY
from stepwell_sandbox.wire.protocol import Fields, WireMessage
from stepwell_sandbox.wire.values import WireError, pack


def serve() -> NoReturn:
    try:
        channel = Channel(_take_standard_input())
        worker = _start(channel)
        while True:
            worker.serve(channel.next_request())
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
    settings = channel.next_request()
    assert isinstance(settings, protocol.StartRequest)
    limits = settings.limits
    grants = Grants(
        read=tuple(settings.read),
        write=tuple(settings.write),
        memory_mb=limits["memory_mb"],
        threads=limits["threads"],
        file_mb=limits["workspace_mb"],
    )
    os.chdir(settings.workspace)
    written_pages.prepare()  # Once confined, the worker cannot get the descriptor that this needs.
    try:
        confinement = confine(grants, settings.backend, settings.canary)
    except ConfineError as error:
        channel.send(protocol.FailureReply(str(error)))
        os._exit(1)
    worker = RequestServer(channel, settings)
    channel.send(protocol.StartReply(confinement))
    return worker


class RequestServer:
    """Holds the parts of a worker, and answers the host's requests with them."""

    def __init__(self, channel: Channel, settings: protocol.StartRequest) -> None:
        self._channel = channel
        limits = settings.limits
        self._value_mb: int = limits["value_mb"]
        self._workspace_mb: int = limits["workspace_mb"]
        self._scratch = [folder for folder in settings.write if folder != settings.workspace]
        self._uncompiled = bytecode.use_cache(settings.bytecode)
        self._module = namespace.install_main()
        self._workspace = Workspace(Path(settings.workspace), settings.libraries)
        stopper = CellStopper()
        display = Displayer(channel, stopper, limits)
        libraries.prepare_on_import(display)
        self._tracker = Tracker(
            self._module,
            self._workspace.path,
            channel,
            seed=settings.seed,
            workspace_mb=self._workspace_mb,
            workspace_files=limits["workspace_files"],
            checking=settings.checking,
        )
        self._sent_lists: dict[str, long_lists.Lists] = {}
        """Those of the large entries that were committed since the last restore or undo, as the host has them."""
        self._summaries = Summaries(vars(self._module))
        self._calls = Calls(channel, stopper, self._value_mb, display.note_submitted)
        self._policy = Policy(settings.sandbox["policy"], settings.sandbox["allow_imports"])
        more: Fields = {"display": display.show, "__import__": self._tracker.import_module}
        more["sql"], querying.host.call = querying.sql, self._calls.call
        namespace.install_builtins(self._policy, self._will_run, Magics(), more)
        self._runner = CellRunner(channel, stopper, display, self._policy, self._will_run)

    def serve(self, request: WireMessage) -> None:
        reply = self.answer(request)
        if self._uncompiled:
            self._channel.send(protocol.Uncompiled(list(filter(self._workspace.is_installed_file, self._uncompiled))))
            self._uncompiled.clear()
        self._channel.send(*(reply if isinstance(reply, tuple) else (reply, b"")))

    def answer(self, request: WireMessage) -> WireMessage | tuple[WireMessage, bytes]:
        """Give the reply to a request, with its payload if it has one."""
        match request:
            case protocol.RunRequest():
                return self._run_cell(request)
            case protocol.RestoreRequest():
                return self._restore(request)
            case protocol.ConfigureRequest():
                return self._configure(request)
            case protocol.CompareRequest():
                return protocol.CompareReply(self._tracker.differing(_decoded(request.entries)))
        # If one of the following fails, the worker is still as it was.
        try:
            match request:
                case protocol.AssignRequest():
                    self._summaries.begin()
                    values = _decoded(request.values)
                    return self._committed(self._tracker.assign(request.step, values, request.removed))
                case protocol.SalvageRequest():
                    self._summaries.begin()
                    return self._committed(self._tracker.salvage(request.step, _decoded(request.entries)))
                case protocol.GetRequest():
                    return protocol.Acknowledged(), self._bounded(pack(self._variable(request.name)))
                case protocol.ExamineRequest():
                    from stepwell_sandbox.browse import examine

                    answer = examine(self._variable(request.name), bytes(request.payload))
                    return protocol.Acknowledged(), self._bounded(answer)
                case protocol.CompleteRequest(code):
                    from stepwell_sandbox.cell.completer import complete

                    return complete(code, self._finder(code))
                case protocol.InspectRequest(code, cursor):
                    from stepwell_sandbox.cell.help_text import help_at

                    return protocol.InspectReply(help_at(code, cursor, self._finder(code)))
        except Exception as error:
            return protocol.FailureReply(describe(error)["message"] or type(error).__name__)
        assert isinstance(request, protocol.PingRequest)
        return protocol.Acknowledged()

    def _will_run(self, code: CodeType) -> None:
        self._tracker.will_run(code)
        self._summaries.will_run(code)

    def _configure(self, request: protocol.ConfigureRequest) -> protocol.Acknowledged:
        self._tracker.readonly = self._policy.readonly = self._calls.frames.readonly = frozenset(request.readonly)
        self._runner.describe_variables = request.describe_variables
        self._workspace.link_inputs(request.inputs)
        self._tracker.ignored_files = set(request.inputs)
        namespace.install_functions(cell_functions(self._calls, request.functions))
        return protocol.Acknowledged()

    def _run_cell(self, request: protocol.RunRequest) -> protocol.RunReply:
        self._runner.accept()
        self._summaries.begin()
        self._tracker.begin(request.step)
        ending = self._runner.execute(request)
        notices, carried = self._workspace.return_home(), self._calls.frames.take()
        overfull = self._scratch_fault()
        refusal = reply = None
        try:
            self._workspace.check_inputs()
            if overfull:
                raise Refused(overfull)
            if ending.commit:
                reply = protocol.RunReply(self._commit_cell(carried))
        except (Refused, MemoryError) as error:
            refusal = describe(error) if ending.commit else None
        self._runner.last_value.settle(namespace.reset_main(), committed=reply is not None)
        reply = reply or self._undo_cell(ending.cut_short, refusal)
        if overfull:  # The host empties them for the next worker.
            notices.append("The home and temporary folders were over their limit, and have been emptied.")
        reply.restart |= bool(ending.restart or overfull)
        reply.result.notices[:0] = notices
        return reply

    def _scratch_fault(self) -> str | None:
        if self._tracker.outward and scratch.bytes_in(self._scratch) > self._workspace_mb << 20:
            return f"temporary files take more than Limits(workspace_mb={self._workspace_mb}); remove them as you go"
        return None

    def _commit_cell(self, carried: dict[str, object] | None) -> protocol.CommitReply:
        if carried is not None:
            self._tracker.keep_only(carried)
        self._summaries.prepare()
        return self._committed(self._tracker.commit())

    def _undo_cell(self, cut_short: bool, refusal: Fields | None) -> protocol.RunReply:
        self._sent_lists.clear()
        undone = self._tracker.undo()
        undone_names.update(name for name in undone.names if name not in vars(self._module))
        # Half a cell cannot be repeated, so the live values that it used are rebuilt in a new worker.
        restart = cut_short and undone.partial
        notices = [] if restart else undone.notices
        return protocol.RunReply(
            protocol.UndoReply(undone.missing, undone.failed, notices, undone.names, refusal), restart
        )

    def _committed(self, committed: Committed) -> protocol.CommitReply:
        changed = self._summaries.of(committed.changed)
        undone_names.difference_update(changed)
        delta, edits = dict(committed.delta), {}
        for key, entry in committed.delta.items():
            old = self._sent_lists.pop(key, None)
            if entry and len(entry["chunks"]) >= long_lists.MANY_CHUNKS:
                lists = self._sent_lists[key] = long_lists.lists_of(entry["chunks"], entry["meta"])
                if old:
                    edits[key] = long_lists.checksum(old), long_lists.edits_between(old, lists)
                    delta[key] = entry | long_lists.without_lists(entry["meta"], lists)
        commit = {"delta": delta, "variables": dict.fromkeys(committed.removed) | changed}
        return protocol.CommitReply(commit, committed.notices, edits)

    def _restore(self, request: protocol.RestoreRequest) -> protocol.RestoreReply:
        undone_names.clear()
        self._sent_lists.clear()
        self._runner.last_value.is_current = False
        if not request.keep_live:
            self._runner.last_value.release()
        with collector_paused():
            loaded = self._tracker.restore(_decoded(request.delta), keep_live=request.keep_live)
        return protocol.RestoreReply(loaded.missing, loaded.failed, loaded.notices)

    def _finder(self, code: str) -> ValueFinder:
        def may_import(dotted: str) -> bool:
            """A module of the workspace is code that a cell wrote, and `__main__` modules are programs."""
            top = dotted.partition(".")[0]
            return "__" not in dotted and self._policy.may_import(dotted) and self._workspace.is_installed(top)

        scope = namespace.reset_main()["__builtins__"] | namespace.variables(self._module)
        return ValueFinder(scope, code, may_import)

    def _variable(self, name: str) -> Any:
        if name not in (variables := namespace.variables(self._module)):
            raise NameError("there is no such variable")
        return variables[name]

    def _bounded(self, data: bytes) -> bytes:
        if len(data) > self._value_mb << 20:
            raise WireError(f"it takes {len(data):,} bytes, over Limits(value_mb={self._value_mb})")
        return data


def _decoded(entries: Mapping[str, Fields | None]) -> dict[str, Any]:
    return {key: it and {**it, "inline": base64.urlsafe_b64decode(it["inline"])} for key, it in entries.items()}
