"""The web server with a scripted model: in a thread for tests, or as a program that a test can kill."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
import time

import httpx

from stepwell import ScriptedModel, open_store, tool
from stepwell.serve.web.access import Credentials
from stepwell.serve.web.pool import SessionPool
from stepwell.serve.web.server import WebServer, listen
from stepwell.serve.web.web_app import create_app

TOKEN = "test-token"


def answering(script):
    """A model that plays, for the latest question that `script` has, that question's replies in order."""

    def reply(request):
        for replied, message in _with_reply_counts(reversed(request.messages)):
            asked = [key for key in script if message.role == "user" and key in message.text.splitlines()]
            if asked:
                replies = script[asked[-1]]
                return replies[min(replied, len(replies) - 1)]
        raise AssertionError("the script has no such question")

    return ScriptedModel(reply)


def _with_reply_counts(messages):
    count = 0
    for message in messages:
        yield count, message
        count += message.role == "assistant"


@tool(approval=True)
def send_mail(to: str) -> str:
    """Send the report."""
    return f"sent to {to}"


class Client(httpx.Client):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=90)
        self.port = port

    def ok(self, method, path, body=None, **options):
        response = self.request(method, path, json=body, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def new_session(self):
        """The path of a new session."""
        return f"/api/sessions/{self.ok('POST', '/api/sessions')['id']}"

    def run(self, session, code):
        ran = self.ok("POST", f"{session}/run", {"code": code})
        assert ran["ok"], ran["error"]
        return ran

    def wait_until(self, session, holds):
        deadline = time.monotonic() + 60
        while not holds(found := self.ok("GET", session)):
            assert time.monotonic() < deadline, found
            time.sleep(0.1)
        return found


def messages_of(response):
    """The server-sent events of a response, as (id, data)."""
    id = data = None
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        id, data = int(value) if field == "id" else id, json.loads(value) if field == "data" else data
        if not line and data:
            yield id, data
            id = data = None


def make_server(store, on_ready, *, workers=8, idle_seconds=300, upload_mb=4, **arguments):
    pool = SessionPool(open_store(store), lambda _: arguments, most_workers=workers, idle_seconds=idle_seconds)
    return WebServer(create_app(pool, Credentials(TOKEN), upload_mb), on_ready)


@contextlib.contextmanager
def serving(store, *, port=0, **options):
    ready = threading.Event()
    server = make_server(store, ready.set, **options)
    with listen(port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        assert ready.wait(30)
        try:
            with Client(listener.getsockname()[1]) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(60)


@contextlib.contextmanager
def killable_server(store, script):
    """A server in a process of its own. The model never gives a reply that is `None` in the script."""
    command = [sys.executable, "-P", __file__, str(store), json.dumps(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with Client(int(process.stdout.readline())) as client:
                yield process, client
        finally:
            process.kill()


async def never(request):
    await asyncio.Event().wait()


if __name__ == "__main__":
    store, script = sys.argv[1:]
    replies = {asked: [reply or never for reply in each] for asked, each in json.loads(script).items()}
    listener = listen(0)
    make_server(store, lambda: print(listener.getsockname()[1], flush=True), model=answering(replies)).run([listener])
