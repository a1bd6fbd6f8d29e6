"""Clocks, skills and a rulebook server for the tests of profiles and skills."""

import json
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stepwell.events import new_id
from stepwell.memory import SessionMemory


class Clock:
    def __init__(self):
        self.now = datetime(2030, 1, 1, 9, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **time):
        self.now += timedelta(**time)


async def open_memory(store, clock, profile="ana", skills=None, session=None):
    session_memory = SessionMemory(
        store=store, session=session or new_id(), profile=profile, skills=skills, clock=clock
    )
    session_memory.notices = await session_memory.open(new=session is None)
    return session_memory


async def use(session_memory, tool_name, /, *args, **kwargs):
    tool = next(tool for tool in session_memory.tools if tool.name == tool_name)
    return await tool.run(tool.bind(args, kwargs))


def verdict(*lessons, quality=1.0):
    drawn = [{"text": one, "confidence": 0.6} if isinstance(one, str) else one for one in lessons]
    return json.dumps({"quality": quality, "lessons": drawn})


def write_skill(parent, name, description="Does a thing.", body="The body.", files=()):
    folder = parent / name
    for path, text in {
        "SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\n{body}\n",
        **dict(files),
    }.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


@contextmanager
def serving(pages):
    """A page is a text, JSON data, or a function that gets the handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            page = pages.get(self.path)
            with suppress(OSError):
                if callable(page):
                    page(self)
                else:
                    self.reply(404 if page is None else 200, page if isinstance(page, str) else json.dumps(page))

        def reply(self, status, text="", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
