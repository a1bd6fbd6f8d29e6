import asyncio
import os
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from stepwell.errors import ConfigError, ToolError
from stepwell.messages import Image
from stepwell.tools import MCPServer, Toolbox

pytest.importorskip("mcp")

SDK = Path(__file__).with_name("sdk_server.py")
PLAIN = Path(__file__).with_name("plain_server.py")


@asynccontextmanager
async def opened(*servers):
    box = Toolbox(servers)
    try:
        yield await asyncio.create_task(box.open())
    finally:
        await asyncio.create_task(box.aclose())


async def call(tool, *args, **kwargs):
    return await tool.run(tool.bind(args, kwargs))


async def check_sdk_tools(tools):
    add = tools["add_numbers"]
    assert (add.signature, add.spec.description) == (
        "add_numbers(a: int, b: int = 1) -> int",
        "Add two numbers.",
    )
    assert await asyncio.gather(call(add, np.int64(2)), call(add, 2, b=5)) == [3, 7]
    assert await call(tools["weather"], "Oslo") == {"city": "Oslo", "degrees": 1.5}
    assert await call(tools["echo"], ("[1]",)) == ["[1]"]
    assert await call(tools["chart"]) == Image(data=b"png")
    with pytest.raises(ToolError, match="no such city"):
        await call(tools["fail"])
    with pytest.raises(ToolError, match=r"c: no such parameter; b: 'x' is not .*'a' is a required"):
        await call(add, b="x", c=1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(tools["hang"]), 0.1)
    assert await call(add, 1) == 2


async def test_a_stdio_server_gives_python_values_and_keeps_quiet(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HOST_ONLY", "1")
    async with opened(MCPServer(sys.executable, [SDK], env={"GIVEN": "yes"}, cwd=tmp_path)) as tools:
        await check_sdk_tools(tools)
        seen = [await call(tools["setting"], name) for name in ("GIVEN", "HOST_ONLY", "cwd")]
        assert seen == ["yes", None, str(tmp_path.resolve())]
    assert capfd.readouterr() == ("", "")


async def test_an_http_server_gets_its_headers_and_its_end_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process = subprocess.Popen([sys.executable, SDK, str(listener.fileno())], pass_fds=[listener.fileno()])
    try:
        async with opened(MCPServer(url=url, headers={"x-team": "finance"})) as tools:
            await check_sdk_tools(tools)
            assert await call(tools["setting"], "x-team") == "finance"
            process.kill()
            process.wait()
            for _ in range(2):
                with pytest.raises(ToolError, match=url):
                    await call(tools["add_numbers"], 1)
    finally:
        process.kill()
        process.wait()


async def test_awkward_names_become_python_names():
    async with opened(MCPServer(sys.executable, [PLAIN])) as tools:
        assert list(tools)[:4] == ["list_", "submit_", "import_", "_2fa_check"]
        assert len(tools) == 11
        assert all(name.isidentifier() and name.isascii() and len(name) <= 64 for name in tools)
        assert tools["list_"].signature == "list_(max_rows: int = ..., from_: str | list[Any] = ...)"
        assert await call(tools["list_"], max_rows=2, from_="a") == ["list", {"max-rows": 2, "from": "a"}]
        assert [await call(tools["say"], from_=text) for text in ("007", "[draft")] == ["007", "[draft"]


async def test_a_prefix_tells_two_servers_apart():
    server = MCPServer(sys.executable, [PLAIN])
    with pytest.raises(ConfigError, match=r"Two tools .* prefix"):
        await Toolbox([server, server]).open()
    async with opened(server, MCPServer(sys.executable, [PLAIN], prefix="b", approval=True)) as tools:
        assert (tools["pid"].approval, tools["b_pid"].approval) == (False, True)
        assert await call(tools["pid"]) != await call(tools["b_pid"])


async def test_a_server_that_dies_is_started_again_and_ends_with_the_toolbox():
    async with opened(MCPServer(sys.executable, [PLAIN])) as tools:
        with pytest.raises(ToolError, match="out of disk"):
            await call(tools["die"])
        pid = int(await call(tools["pid"]))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    with pytest.raises(ToolError, match="closed"):
        await call(tools["pid"])


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (MCPServer("/no/such/program"), "No such file"),
        (MCPServer(sys.executable, ["-c", "import no_such_module"]), "No module named 'no_such_module'"),
        (
            MCPServer(sys.executable, ["-c", "import sys; sys.stdin.read()"], start_seconds=0.3),
            "no answer in 0.3 s",
        ),
    ],
)
async def test_a_server_that_cannot_start_gives_one_line(server, cause, capfd):
    with pytest.raises(ConfigError, match=cause) as caught:
        await Toolbox([MCPServer(sys.executable, [PLAIN]), server]).open()
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_refusal_over_http_names_its_status_but_no_secret():
    class Refuses(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refuses) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        server = MCPServer(url=f"http://127.0.0.1:{http.server_port}/mcp?key=private")
        with pytest.raises(ConfigError, match="401") as caught:
            await Toolbox([server]).open()
        http.shutdown()
    assert "private" not in str(caught.value) + repr(server)


@pytest.mark.parametrize(
    ("args", "shown"),
    [
        (["--api-key", "private"], "run"),
        (["-k", "private", "server.py", "private"], "run server.py"),
        (["--key=private", "server.py"], "run server.py"),
        (["-y", "package", "--key", "private"], "run package"),
        (["-m", "module"], "run module"),
    ],
)
def test_a_servers_name_leaves_out_the_values_of_its_options(args, shown):
    assert repr(MCPServer("run", args)) == f"MCP server `{shown}`"


def test_only_credentials_count_as_a_servers_secrets():
    assert MCPServer("a", env={"DB_PASSWORD": "p", "KEY_FILE": "f", "REGION": "r"}).secrets == ("p",)
    assert MCPServer(url="http://a", headers={"Authorization": "Bearer t", "X-Team": "f"}).secrets == ("t",)


async def test_opening_can_be_cancelled():
    box = Toolbox([MCPServer(sys.executable, ["-c", "import sys; sys.stdin.read()"])])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(box.open(), 0.2)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_without_the_sdk_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r'install "stepwell\[mcp\]"'):
        await Toolbox([MCPServer("anything")]).open()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"command": "a", "url": "http://a"},
        {"command": "a", "args": "b c"},
        {"command": "http://a"},
        {"url": "a"},
    ],
)
def test_a_misdescribed_server_is_refused(options):
    with pytest.raises(ConfigError, match="MCPServer"):
        MCPServer(**options)


def test_tools_with_boolean_null_or_malformed_schemas_work(new_session):
    names = ["booleans", "nulls", "inner_nulls", "wrong_types"]
    reply = f"```python\nsubmit([tool(v=[1]) for tool in ({', '.join(names)})])\n```"
    session = new_session([reply], tools=[MCPServer(sys.executable, [PLAIN, "odd"])])
    assert session.ask("Call them.").value == [[name, {"v": [1]}] for name in names]
    assert "never" in session.run("booleans(never=1)").error.message
    assert session.options.tools[1].parameters == {"type": "object", "properties": {}}
