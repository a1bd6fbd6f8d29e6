"""Asking the user whether a call may run."""

import asyncio
import os
import sys
import termios
from typing import Literal

from stepwell import ToolCall
from stepwell.cli.event_printer import EventPrinter
from stepwell.display.plain_text import spelled, visible
from stepwell.display.screen import stderr
from stepwell.hooks import Deny

Decision = Literal["approve", "deny", "pause", "quit"] | Deny


class ApprovalPrompt:
    """Asks on the terminal. `ask` runs on the session's event loop, so Ctrl-C cancels it together with the step."""

    def __init__(self, printer: EventPrinter) -> None:
        self._printer = printer
        self._always: set[str] = set()

    async def ask(self, call: ToolCall) -> Decision:
        if call.name in self._always:
            return "approve"
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return "pause"
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed ahead was not meant as the answer.
        screen = stderr()
        self._printer.flush()
        self._printer.err.end_line()
        if call.name == "python" and set(call.arguments) == {"code"}:
            screen.line("Run this cell?", "bold yellow")
            screen.code(visible(str(call.arguments["code"])))
        else:
            screen.line(f"Allow {visible(spelled(call))}?", "bold yellow")
        while True:
            screen.write("[y]es, [n]o (add a reason if you like), [a]lways this tool, [q]uit: ", "yellow")
            try:
                line = await _read_line()
            except asyncio.CancelledError:
                screen.end_line()
                raise
            if not line:
                screen.end_line()
            if decision := self._decision(line or "quit", call):
                return decision

    def _decision(self, line: str, call: ToolCall) -> Decision | None:
        word, _, why = line.strip().partition(" ")
        match word.lower().rstrip(",:"), why.strip():
            case "y" | "yes", "":
                return "approve"
            case "a" | "always", "":
                self._always.add(call.name)
                return "approve"
            case "n" | "no", reason:
                return Deny(reason)
            case "q" | "quit", "":
                return "quit"
        return None


async def _read_line() -> str:
    descriptor, loop, ready = sys.stdin.fileno(), asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
    return os.read(descriptor, 4096).decode(errors="replace")
