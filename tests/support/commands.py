"""Running `stepwell`: in this process, and on a pseudo-terminal."""

import os
import sys
import time
from pathlib import Path

import pexpect
import pyte
from click.testing import CliRunner

from stepwell.cli import main

SALES = Path(__file__).parents[2] / "examples" / "sales.csv"
COMMAND = [sys.executable, "-m", "stepwell"]
UP, TAB, SHIFT_TAB, CTRL_C, CTRL_D = "\x1b[A", "\t", "\x1b[Z", "\x03", "\x04"


def stepwell(*arguments, stdin=None, status=0):
    """An exception that the command let through fails the test, as does another exit status."""
    result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def failure(*arguments, status=1, stdin=None):
    """The one line with which a command refuses."""
    result = stepwell(*arguments, status=status, stdin=stdin)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def cell(code):
    return f"```python\n{code}\n```"


def mail_server(folder):
    """The settings of an MCP server whose tool `send(to)` adds a line to sent.txt in `folder`."""
    script = Path(folder, "mail.py")
    script.write_text(
        "import json, sys\n"
        "tool = {'name': 'send', 'inputSchema': {'type': 'object', 'properties': {'to': {'type': 'string'}}}}\n"
        "hello = {'protocolVersion': '2025-03-26', 'capabilities': {'tools': {}},\n"
        "         'serverInfo': {'name': 'mail', 'version': '1'}}\n"
        "open('started.txt', 'w').close()\n"
        "for request in map(json.loads, sys.stdin):\n"
        "    body = {'error': {'code': -32601, 'message': 'unknown'}}\n"
        "    if request['method'] == 'tools/call':\n"
        "        with open('sent.txt', 'a') as file:\n"
        "            print(request['params']['arguments']['to'], file=file)\n"
        "        body = {'result': {'content': [{'type': 'text', 'text': 'sent'}]}}\n"
        "    elif request['method'] in ('initialize', 'tools/list'):\n"
        "        body = {'result': hello if request['method'] == 'initialize' else {'tools': [tool]}}\n"
        "    if 'id' in request:\n"
        "        print(json.dumps({'jsonrpc': '2.0', 'id': request['id'], **body}), flush=True)\n"
    )
    return f"[mcp.mail]\ncommand = '{sys.executable}'\nargs = ['{script}']\ncwd = '{folder}'\napproval = true\n"


class Terminal:
    """The REPL on a pseudo-terminal, with an emulator that shows what a person would see."""

    def __init__(self, *arguments, size=(100, 80), **variables):
        self.screen = pyte.Screen(size[1], size[0])
        self._stream = pyte.ByteStream(self.screen)
        environment = {name: value for name, value in os.environ.items() if name not in ("TMUX", "NO_COLOR")}
        environment |= {"TERM": "xterm-256color", "TERM_PROGRAM": "", "LC_TERMINAL": "", "PYTHONUTF8": "1"} | variables
        self.child = pexpect.spawn(COMMAND[0], [*COMMAND[1:], *map(str, arguments)], env=environment, dimensions=size)
        self.child.delaybeforesend = None
        self.screen.write_process_input = self.child.send

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def until_typed(self, text):
        cursor = self.screen.cursor
        self.until(lambda: self.screen.display[cursor.y][: cursor.x] == f">>> {text}")

    def until(self, condition, seconds=40):
        """Wait for a text to be on the screen, or for a function to hold."""
        deadline = time.monotonic() + seconds
        while not (condition() if callable(condition) else condition in self.text):
            assert time.monotonic() < deadline, f"waited for {condition!r}, and saw:\n{self.text.strip()}"
            try:
                data = self.child.read_nonblocking(1 << 16, timeout=1)
            except pexpect.TIMEOUT:
                continue
            except pexpect.EOF:
                raise AssertionError(f"it ended before {condition!r}:\n{self.text.strip()}") from None
            self._stream.feed(data)

    def prompt(self, below=-1):
        """Wait for an empty prompt under a row, with its status line."""

        def shown():
            lines, row = self.screen.display, self.screen.cursor.y
            return row > below and lines[row].strip() in (">>>", ">>> ?") and " · session " in lines[-1]

        self.until(shown)

    def press(self, keys):
        self.child.send(keys)

    def enter(self, keys):
        """Type an entry, and return what was printed between it and the next prompt."""
        row = self.screen.cursor.y
        self.press(keys + "\r")
        self.prompt(below=row)
        return "\n".join(line.rstrip() for line in self.screen.display[row + 1 : self.screen.cursor.y]).strip()

    def leave(self):
        self.press(CTRL_D)
        self.child.expect(pexpect.EOF, timeout=60)
        self.child.close()
        return self.child.exitstatus
