"""What the Jupyter kernel and the MCP server add to a trivial cell. It needs the extras `jupyter` and `mcp`."""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from jupyter_client.manager import start_new_kernel
from mcp import Client, StdioServerParameters
from measuring import Row, duration, interleaved, main, run, timed, times, verdict

from stepwell import Session

EMPTY_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("empty", log_level=None)


@server.tool(structured_output=False)
async def python(code: str) -> str:
    return ""


server.run()
"""


def medians(runners: dict[str, Callable[[str], object]], quick: bool) -> dict[str, float]:
    """Each cell assigns a new number, so that there is always something to save."""
    numbers = itertools.count()
    samplers = {name: lambda one=one: timed(one, f"x = {next(numbers)}") for name, one in runners.items()}
    interleaved(samplers, rounds=1, burst=10)
    return interleaved(samplers, rounds=3 if quick else 20, burst=10)


def kernel(folder: Path, quick: bool) -> Iterator[Row]:
    subprocess.run(
        [sys.executable, "-m", "stepwell", "kernel", "install", "--prefix", folder],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    os.environ |= {"JUPYTER_PATH": str(folder / "share/jupyter"), "STEPWELL_STORE": str(folder / "store")}
    os.environ["IPYTHONDIR"] = str(folder / "ipython")
    with contextlib.ExitStack() as stack:

        def started(name: str) -> Callable[[str], object]:
            manager, client = start_new_kernel(kernel_name=name, cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(manager.shutdown_kernel)
            stack.callback(client.stop_channels)

            def execute(code: str) -> None:
                if (reply := client.execute_interactive(code, timeout=120)["content"])["status"] != "ok":
                    raise RuntimeError(reply["evalue"])

            return execute

        took = medians({name: started(name) for name in ("stepwell", "python3")}, quick)
    yield row("The kernel", took["stepwell"], f"ipykernel: {duration(took['python3'])}", took["python3"])


def mcp(folder: Path, quick: bool) -> Iterator[Row]:
    with start_blocking_portal() as portal, contextlib.ExitStack() as stack:

        def started(*arguments: str) -> Callable[[str], object]:
            server = StdioServerParameters(command=sys.executable, args=list(arguments), cwd=folder)
            client = stack.enter_context(portal.wrap_async_context_manager(Client(server)))

            def call(code: str) -> None:
                if (result := portal.call(client.call_tool, "python", {"code": code})).is_error:
                    raise RuntimeError(result.content)

            return call

        session = stack.enter_context(Session(store=folder / "direct"))
        served = started("-m", "stepwell", "mcp", "--store", str(folder / "served"))
        runners = {"served": served, "empty": started("-c", EMPTY_SERVER), "run": lambda code: run(session, code)}
        took = medians(runners, quick)
    baseline = f"`run`: {duration(took['run'])}, plus an empty call: {duration(took['empty'])}"
    yield row("MCP over stdio", took["served"], baseline, took["run"] + took["empty"])


def row(name: str, seconds: float, baseline: str, baseline_seconds: float) -> Row:
    ratio = seconds / baseline_seconds
    return [name, duration(seconds), baseline, "at most 2x", times(ratio), verdict(ratio <= 2)]


if __name__ == "__main__":
    header = ["`x = 1` through", "Time", "Baseline", "Target", "Measured", "Verdict"]
    main(__doc__, header, {"kernel": kernel, "mcp": mcp}, ("ipykernel", "mcp"))
