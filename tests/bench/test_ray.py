"""Clusters on loopback. Ray gives a node's agents 15 s to start, which an overloaded machine can miss."""

import contextlib
import secrets
import shutil
import socket
import tempfile
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest

from stepwell import ConfigError, Message, ScriptedModel, Session, Usage, bench, open_store
from stepwell.models import Reply, resolve_model
from support.loopback import Server, chat_reply
from support.suites import cell, squarer, squares, write_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
KEY = "sk-canary-5f1d0c9e7b3a4682"
TOKEN = secrets.token_hex()
# A node that found a TPU would ask a cloud's metadata address about it.
NODE = {"num_cpus": 1, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray on loopback, on any system.
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)  # Or Ray would write one into the home folder.
    assert not pytest.importorskip("ray._private.ray_constants").ENABLE_RAY_CLUSTER
    # Even with the dashboard and usage statistics off, that process would ask the clouds' metadata addresses.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)


@pytest.fixture
def cluster(monkeypatch):
    from ray.cluster_utils import Cluster

    logs = tempfile.mkdtemp(prefix="ray")  # Short, since it holds Unix sockets.
    monkeypatch.setenv("RAY_TMPDIR", logs)
    monkeypatch.setenv("TMPDIR", logs)  # For what the killed node leaves behind.
    made = Cluster()
    try:
        made.add_node(**NODE, include_dashboard=False, no_monitor=True)
        made.logs = Path(logs)
        yield made
    finally:
        made.shutdown()
        shutil.rmtree(logs, ignore_errors=True)


def lose(cluster, node):
    """Ray leaves a killed node's workers to notice by themselves, and one could finish its task first."""
    (raylet,) = node.all_processes["raylet"]
    workers = psutil.Process(raylet.process.pid).children(recursive=True)
    cluster.remove_node(node, allow_graceful=False)
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()


def test_a_cluster_that_loses_a_node_gives_the_results_of_a_local_run(tmp_path, cluster):
    second = cluster.add_node(**NODE)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "k.txt").write_text("100")
    (tmp_path / "t.csv").write_text("v\n1\n2\n")
    inputs = {"data": "t.csv", "files": "notes"}
    rows = [{"question": f"Task {n}.", "answer": 103 + n, "variables": {"n": n}, **inputs} for n in range(6)]
    rows[5]["files"] = "notes/k.txt"
    path, requests, both = write_lines(tmp_path / "own.jsonl", rows), Counter(), threading.Barrier(2)

    def respond(request):
        n = int(request.body["messages"][1]["content"].split("Task ")[1][0])
        requests[n] += 1
        # Each node has one slot, so once both wait here, the second is in the middle of a task.
        if n in (2, 3) and requests[n] == 1 and both.wait(200) == 0:
            lose(cluster, second)
        file = "k.txt" if n == 5 else "notes/k.txt"
        code = f"total = df.v.sum() + int(open({file!r}).read()) + n + {n == 4}\nsubmit(total)"
        if n in (2, 3) and requests[n] == 1:
            both.wait(200)
        return chat_reply(cell(code))(request)

    with Server([respond] * 20) as server:
        model = resolve_model("openai-chat:m", base_url=server.url, api_key=KEY)
        remote = bench.run(path, model=model, ray=cluster.address, concurrency=2)
        assert sorted(requests.values()) == [1, 1, 1, 1, 1, 2]
        assert all(KEY in got.headers["authorization"] for got in server.received)
        local = bench.run(path, model=model, store=tmp_path / "local")
    assert (remote.run, remote.correct, remote.wrong) == (local.run, 5, 1)
    assert [(m.task, m.outcome, m.answer) for m in remote.attempts] == [
        (m.task, m.outcome, m.answer) for m in local.attempts
    ]
    store = open_store()
    assert sorted(info.id for info in store.sessions(all=True)) == sorted(made.session for made in remote.attempts)
    with Session.resume(remote.attempts[5].session, model=ScriptedModel([])) as session:
        assert session.get("total") == 108
        assert session.replay().ok
    files = [*cluster.logs.rglob("*"), *store.path.rglob("*")]
    assert [file for file in files if file.is_file() and KEY.encode() in file.read_bytes()] == []


def test_on_a_cluster_a_fault_is_retried_in_the_same_session_and_the_cap_holds(tmp_path, cluster):
    path = write_lines(tmp_path / "own.jsonl", [{"question": "Say 7.", "answer": 7}] * 3)
    options = {"ray": cluster.address, "mode": "tools", "concurrency": 1}
    # A list, since the nodes could not import a function of the tests. Each task gets its own copy.
    paid = ScriptedModel([Reply(Message(role="assistant", text="7"), usage=Usage(cost=1.0))])
    failed = bench.run(path, model=ScriptedModel([]), **options)
    again = bench.run(path, model=paid, retry_faults=True, max_cost=2, **options)
    assert (failed.faults, again.correct, again.faults, again.cost) == (3, 2, 1, 2)
    assert [made.session for made in again.attempts] == [made.session for made in failed.attempts]


def test_a_dead_address_fails_at_once(tmp_path):
    with socket.socket() as unheard, pytest.raises(ConfigError, match="Cannot join the Ray cluster"):
        unheard.bind(("127.0.0.1", 0))
        bench.run(squares(tmp_path, 1), model=squarer(), ray=f"127.0.0.1:{unheard.getsockname()[1]}")
