"""HTTP servers on loopback that stand in for a model's API.

with chat_server(["```python\\nsubmit(6 * 7)\\n```"]) as server:
    model = resolve_model("openai-chat:test", base_url=server.url)  # or OPENAI_BASE_URL=server.url
    ...
    server.bodies  # the JSON of each request for a reply
"""

import json
import random
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    """`body` is bytes, an iterable of bytes, or a value to send as JSON."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    end: str = "clean"
    """`clean`; `drop` to break the connection after the body; `hang` to wait until the client leaves."""


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: object


def sse(events, *, named=False, newline="\n"):
    """The bytes of server-sent events. A str is sent as it is, and anything else as JSON."""
    lines = []
    for event in events:
        if named:
            lines.append(f"event: {event['type']}")
        lines += [f"data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}", ""]
    return "".join(line + newline for line in lines).encode()


def split(data, seed, most=300):
    """`data` in pieces of random sizes."""
    generator, start = random.Random(seed), 0
    while start < len(data):
        size = generator.randint(1, most)
        yield data[start : start + size]
        start += size


class Server:
    """Answers each POST with the next of `script`: a `Response`, or a function of the `Received`.

    `pages` maps a path to the JSON that is always there; any other GET is a 404.
    """

    def __init__(self, script=(), pages=None):
        self.script = list(script)
        self.pages = pages or {}
        self.received = []
        self.bodies = []
        self.client_left = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._http.owner = self
        self._http.request_queue_size = 128
        self._http.server_bind()
        self._http.server_activate()
        self.root = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, request):
        self.received.append(request)
        if request.path in self.pages:
            page = self.pages[request.path]
            return page if isinstance(page, Response) else Response(page)
        if request.method == "GET":
            return Response({"error": {"message": "no such page"}}, 404)
        self.bodies.append(request.body)
        if not self.script:
            return Response({"error": {"message": "the script of the loopback server ran out"}}, 410)
        step = self.script.pop(0)
        return step(request) if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        owner = self.server.owner
        response = owner.answer(Received(self.command, self.path, headers, json.loads(content or "null")))
        self.close_connection = True
        with suppress(ConnectionError, socket.timeout):
            self._send(response)
            if response.end != "hang":
                return
            self.connection.settimeout(60)
            self.connection.recv(1)
        owner.client_left.set()

    do_GET = do_POST

    def _send(self, response):
        body, kind = response.body, "text/event-stream"
        if isinstance(body, dict):
            body, kind = json.dumps(body).encode(), "application/json"
        self.send_response(response.status)
        headers = {"content-type": kind, "transfer-encoding": "chunked", "connection": "close"}
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        # The client gets each HTTP chunk by itself, so the pieces stay as they were cut.
        for piece in filter(None, [body] if isinstance(body, bytes) else body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if response.end == "clean":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def chat_reply(text="", *, calls=(), finish=None):
    """A step of a script that answers in Chat Completions. `calls` are pairs of a name and arguments."""

    def respond(request):
        tool_calls = [
            {"index": i, "id": "", "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
            for i, (n, a) in enumerate(calls)
        ]
        reason = finish or ("tool_calls" if calls else "stop")
        usage = {"prompt_tokens": len(json.dumps(request.body)) // 4, "completion_tokens": len(text) // 4 + 1}
        head = {"id": "chatcmpl-1", "created": int(time.time()), "model": request.body["model"]}
        if not request.body.get("stream"):
            message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return Response({**head, "choices": [choice], "usage": usage})
        deltas = [{"content": text[start : start + 16]} for start in range(0, len(text), 16)]
        deltas += [{"tool_calls": [call]} for call in tool_calls]
        events = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
        return Response(sse([*events, {**head, "choices": [], "usage": usage}, "[DONE]"]))

    return respond


def chat_server(replies):
    """A Chat Completions server that plays `replies`: texts, `chat_reply(...)` or `Response(...)`."""
    return Server(chat_reply(reply) if isinstance(reply, str) else reply for reply in replies)
