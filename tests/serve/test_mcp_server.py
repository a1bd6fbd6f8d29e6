"""`stepwell mcp`, through the SDK's client."""

import asyncio
import base64
import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ListRootsResult, Root

from stepwell import open_store

SALES = Path(__file__).parents[2] / "examples" / "sales.csv"
CONFORMANCE = "@modelcontextprotocol/conformance@0.1.16"
# The others need the suite's own tools and resources, or capabilities that the server does not claim.
SCENARIOS = [
    *("server-initialize", "ping", "tools-list", "resources-list", "prompts-list"),
    *("dns-rebinding-protection", "server-sse-multiple-streams"),
]


def started(folder, *flags, **options):
    arguments = ["-m", "stepwell", "mcp", *map(str, flags)]
    return Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ), cwd=folder), **options
    )


@contextlib.contextmanager
def listening(folder):
    command = [sys.executable, "-m", "stepwell", "mcp", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            announcement = next(line for line in server.stderr if "Serving" in line)
            yield re.search(r"(http://127\.0\.0\.1:\S+).*Bearer (\S+)", announcement).groups()
        finally:
            server.terminate()


async def text(client, tool, /, *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result.content
    return result.content[0].text


@pytest.mark.heavy
async def test_an_analysis_from_loading_to_saving_and_across_a_restart(tmp_path):
    flags = ("--data", SALES, "--save", tmp_path / "out", "--resume")
    async with started(tmp_path, *flags) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools["python"].input_schema["properties"]) == ["code"]
        for told in (client.instructions, tools["python"].description):
            assert "sales: DataFrame" in told and "'revenue'" in told
        await text(client, "python", code="import time; stamp = time.time()")
        stamp = await text(client, "python", code="print(stamp)")
        chart = await client.call_tool("python", {"code": "by = sales.groupby('region').revenue.sum(); by.plot();"})
        assert base64.b64decode(chart.content[1].data).startswith(b"\x89PNG")
        assert "undone" in await text(client, "python", code="by = 0; 1 / 0", fails=True)

        lineage = await text(client, "why", name="by")
        assert "sales.csv" in lineage and "groupby" in lineage and "stamp" not in lineage
        await text(client, "python", code="sales = sales.head()")
        assert re.search(r"by: Series.*out of date.*sales", await text(client, "variables"))
        await text(client, "python", code="del by")
        back = re.search(r"rewind\('(\w+)'\)", await text(client, "undo"))[1]
        assert "by: Series" in await text(client, "variables")
        assert back in await text(client, "checkpoints")
        assert "no variable" in await text(client, "variables", name="absent", fails=True)
        assert "zzzz" in await text(client, "rewind", checkpoint="zzzz", fails=True)

        for arguments in ({"name": "by"}, {"name": "by"}, {"name": "figure-1", "filename": "charts/by.png"}):
            await text(client, "save", **arguments)
        await text(client, "save_report")
        (tmp_path / "out" / "link").symlink_to(tmp_path)
        for filename in ("../by.csv", str(tmp_path / "by.csv"), "link/by.csv", ".git/config", "a/.env"):
            await text(client, "save", name="by", filename=filename, fails=True)
            await text(client, "save_report", filename=f"{filename}.html", fails=True)
        saved = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*")}
        assert saved == {"out/by.csv", "out/by-2.csv", "out/charts/by.png", "out/report.html"}

    async with started(tmp_path, *flags, mode="legacy") as client:
        assert await text(client, "python", code="print(stamp)") == stamp
    assert len(open_store().sessions()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_roots_decide_what_is_read_and_calls_queue_report_progress_and_cancel(tmp_path, mode):
    root = tmp_path / "my root"
    root.mkdir()
    for path in (root / "2024 data.csv", root / ".env", tmp_path / "canary.csv"):
        path.write_text("k\n7\n")
    roots = [Root(uri=root.as_uri())]

    async def list_roots(context):
        return ListRootsResult(roots=roots)

    async with started(tmp_path, list_roots_callback=list_roots, mode=mode) as client:
        assert "table_2024_data: DataFrame" in await text(client, "load", path="2024 data.csv")
        read = f"open({str(root / '2024 data.csv')!r}).read()"
        assert "7" in await text(client, "python", code=read)
        for path in (root / ".env", tmp_path / "canary.csv"):
            await text(client, "load", path=str(path), fails=True)
        await text(client, "load", path="2024 data.csv", name="import os; x", fails=True)
        assert "--save" in await text(client, "save", name="table_2024_data", fails=True)
        roots.clear()
        await text(client, "python", code=read, fails=True)

        await text(client, "python", code="import time; seen = []")
        await asyncio.gather(*(text(client, "python", code=f"time.sleep(0.01); seen.append({n})") for n in range(6)))

        reports = {"running": asyncio.Queue(), "waiting": asyncio.Queue()}

        def call(code, name):
            async def report(progress, total, message):
                reports[name].put_nowait(message)

            return asyncio.create_task(client.call_tool("python", {"code": code}, progress_callback=report))

        running = call("seen.clear(); print('halfway', flush=True); time.sleep(100)", "running")
        while await reports["running"].get() != "halfway":
            pass
        waiting = call("seen.append('never')", "waiting")
        assert await reports["waiting"].get() == "Waiting for an earlier call"
        for task in (waiting, running):
            task.cancel()
            await asyncio.wait([task])
        assert "[0, 1, 2, 3, 4, 5]" in await text(client, "python", code="seen")


@pytest.mark.slow
async def test_http_needs_the_token_and_a_local_origin(tmp_path):
    with listening(tmp_path) as (url, token):
        allowed = {"Authorization": f"Bearer {token}"}
        refused = [{}, {"Authorization": "Bearer wrong"}, {**allowed, "Origin": "https://example.org"}]
        refused.append({**allowed, "Host": "example.org"})
        statuses = [httpx.post(url, headers=headers, json={}, trust_env=False).status_code for headers in refused]
        assert statuses == [401, 401, 403, 421]
        async with httpx2.AsyncClient(headers=allowed, trust_env=False, timeout=60) as http:
            async with Client(streamable_http_client(url, http_client=http)) as client:
                await text(client, "python", code="x = 6 * 7")
            async with Client(f"{url}?token={token}", mode="legacy") as client:
                assert "42" in await text(client, "python", code="x")


@pytest.mark.slow
def test_the_official_conformance_scenarios_pass(tmp_path):
    if not shutil.which("npx") or int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 22:
        pytest.skip("needs Node.js 22")
    with listening(tmp_path) as (url, token):
        for scenario in SCENARIOS:
            command = ["npx", "--yes", CONFORMANCE, "server", "--url", f"{url}?token={token}", "--scenario", scenario]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0 and re.search(r"Passed: [1-9]\d*/\d+, 0 failed", done.stdout), (
                done.stdout + done.stderr
            )
