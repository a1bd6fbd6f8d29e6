"""The HTTP API, as someone else's service would use it."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("fastapi")

from stepwell import ModelError, Session
from support.script import cell
from support.web_server import Client, answering, killable_server, messages_of, never, send_mail, serving

JUNE = "region,qty\nWest,1000\nEast,234\n=1+1,0\n"
SCRIPT = {
    "By region?": [cell("submit(orders.groupby('region')[['qty']].sum().tail(2))")],
    "Total?": [cell("total = int(kept.qty.sum())\nsubmit(total)")],
    "Count?": [cell("submit(len(kept))")],
    "Double?": [cell("print('working')\nsubmit(n * 2)")],
    "Mail it.": [cell("submit(send_mail(to='a'))"), "I may not."],
    "Think long.": [cell("x = 41"), never],
    "Fail.": [ModelError("The key was refused.", "auth")],
}


@pytest.fixture
def client(tmp_path):
    with serving(tmp_path / "store", model=answering(SCRIPT), tools=[send_mail]) as client:
        yield client


def ask(client, session, prompt, **more):
    return client.ok("POST", f"{session}/ask", {"prompt": prompt, **more})


def upload(client, session, name="orders.csv", text=JUNE):
    return client.ok("POST", f"{session}/inputs", files={"files": (name, text)})


def test_a_service_uploads_asks_and_downloads(client, tmp_path):
    session = client.new_session()
    [loaded] = upload(client, session)
    assert loaded["changes"]["orders"]["columns"] == ["region", "qty"]
    answer = ask(client, session, "By region?", output={"type": "array", "items": {"type": "object"}})
    assert answer["value"] == [{"region": "East", "qty": 234}, {"region": "West", "qty": 1000}]
    assert answer["computed"] and answer == client.ok("GET", f"{session}/result")
    assert client.ok("GET", f"{session}/why")["inputs"] == ["orders.csv"]

    choice = {"sort": [{"column": "qty"}], "where": [{"column": "qty", "test": "<", "value": 500}]}
    page = client.ok("POST", f"{session}/variables/orders/rows", choice | {"start": 1})
    assert (page["rows"], page["matching"], page["total"]) == ([{"region": "East", "qty": 234}], 2, 3)
    assert client.ok("GET", f"{session}/variables/orders/columns")[1]["most"] == 1000
    table = client.get(f"{session}/variables/orders/download", params={"choice": json.dumps(choice)})
    assert table.content.decode("utf-8-sig") == "region,qty\n'=1+1,0\nEast,234\n"

    client.run(session, "open('<b>.html', 'w').write('<script>')\nodd = [float('nan'), 2**70, '\\ud800']")
    assert client.ok("GET", f"{session}/variables/odd") == {"value": [None, 2**70, "\ud800"]}
    assert client.ok("GET", f"{session}/files") == {"<b>.html": 8}
    file = client.get(f"{session}/files/<b>.html")
    assert (file.text, file.headers["content-type"]) == ("<script>", "application/octet-stream")
    assert not client.ok("POST", f"{session}/run", {"code": "1 / 0"})["ok"]

    (tmp_path / "private.txt").write_text("canary")
    for method, path, body, status, words in [
        ("GET", f"/files/{tmp_path}/private.txt", None, 404, "no ordinary file"),
        ("POST", "/databases", {"url": str(tmp_path / "private.txt")}, 422, "database server"),
        ("POST", "/run", {"cod": "1"}, 422, "body.code: Field required"),
        ("POST", "/ask", {"prompt": " "}, 422, "not empty"),
        ("POST", "/ask", {"prompt": "Total?", "output": {"type": 5}}, 422, "JSON Schema"),
        ("POST", "/ask", {"prompt": "Fail."}, 502, "The key was refused."),
        ("GET", "/variables/nothing", None, 404, "no variable"),
        ("POST", "/variables/odd/rows", {}, 422, "not a table"),
        ("POST", "/rewind", {"checkpoint": "nowhere"}, 404, "no checkpoint"),
        ("GET", "0/cells", None, 404, "No session"),
    ]:
        response = client.request(method, session + path, json=body)
        assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text

    assert client.ok("PATCH", session, {"title": "June orders"})["title"] == "June orders"
    assert [found["title"] for found in client.ok("GET", "/api/sessions?search=region")] == ["June orders"]
    assert client.ok("GET", "/api/sessions?search=nothing") == []
    client.ok("DELETE", session)
    assert client.ok("GET", "/api/sessions") == [] and not list((tmp_path / "store" / "uploads").iterdir())


def test_events_are_picked_up_after_a_disconnect_each_once(client):
    session = client.new_session()
    client.run(session, "n = 21")
    seen = []
    with client.stream("GET", f"{session}/events") as response:
        for id, event in messages_of(response):
            seen.append((id, event))
            if event["kind"] == "status" and len([it for _, it in seen if it["kind"] == "status"]) == 1:
                assert client.post(f"{session}/ask?wait=false", json={"prompt": "Double?"}).status_code == 202
            if event["kind"] == "output_delta":
                break
    assert {"text_delta", "cell_running"} <= {event["kind"] for _, event in seen}
    last = max(id for id, _ in seen if id is not None)
    with client.stream("GET", f"{session}/events?follow=false", headers={"Last-Event-ID": str(last)}) as response:
        seen += messages_of(response)
    logged = [(id, event) for id, event in seen if id is not None]
    assert [id for id, _ in logged] == list(range(len(logged)))
    assert (logged[-1][1]["kind"], logged[-1][1]["value"]) == ("turn_ended", 42)


def test_a_call_waits_for_approval_and_a_turn_can_be_stopped(client):
    session = client.new_session()
    for approve, value in ((True, "sent to a"), (False, "I may not.")):
        call = ask(client, session, "Mail it.")["approval"]
        assert (call["name"], call["arguments"]) == ("send_mail", {"to": "a"})
        assert client.post(f"{session}/approval", json={"id": "earlier", "approve": True}).status_code == 409
        client.ok("POST", f"{session}/approval", {"id": call["id"], "approve": approve})
        assert client.ok("GET", f"{session}/result")["value"] == value

    client.ok("POST", f"{session}/ask?wait=false", {"prompt": "Think long."})
    client.ok("POST", f"{session}/run?wait=false", {"code": "x = 0"})
    client.wait_until(session, lambda found: found["usage"]["steps"] == 4 and found["cells"] == 3)
    client.ok("POST", f"{session}/cancel")
    assert client.ok("GET", f"{session}/result")["status"] == "cancelled"
    assert client.ok("GET", f"{session}/variables/x") == {"value": 41}


@pytest.mark.slow
def test_an_edit_a_new_file_and_a_fork_each_show_what_changed(client):
    session = client.new_session()
    upload(client, session)
    first = client.run(session, "kept = orders[orders.qty > 0]")
    client.run(session, "unrelated = 1")
    before = ask(client, session, "Total?")

    report = client.ok("POST", f"{session}/edit", {"checkpoint": first["checkpoint"], "text": "kept = orders.head(1)"})
    assert [(turn["before"], turn["after"], turn["state"]) for turn in report["turns"]] == [(1234, 1000, "changed")]
    assert "unrelated = 1" not in [ran["code"] for ran in report["ran"]]
    compared = client.ok("GET", f"{session}/compare", params={"before": before["checkpoint"]})
    assert compared["turns"][0]["state"] == "changed" and set(compared["variables"]) == {"kept", "total"}
    assert compared["variables"]["kept"]["table"]["examples"] == [[{"region": "East", "qty": 234}, None]]

    [turn] = client.ok("GET", f"{session}/turns")
    client.ok("POST", f"{session}/edit", {"checkpoint": turn["checkpoint"], "text": "Count?"})
    assert [(it["prompt"], it["answer"]["value"]) for it in client.ok("GET", f"{session}/turns")] == [("Count?", 1)]

    client.ok("POST", f"{session}/rewind", {"checkpoint": before["checkpoint"]})
    july = {"files": ("july.csv", "region,qty\nWest,5000\nEast,678\n")}
    report = client.ok("POST", f"{session}/replay", files=july, data={"replaces": "orders.csv"})
    assert (report["turns"][0]["before"], report["turns"][0]["after"]) == (1234, 5678)
    table = client.ok("GET", f"{session}/compare", params={"after_session": report["session"]})["variables"]["orders"][
        "table"
    ]
    assert (table["rows_changed"], table["rows_removed"], table["key"]) == (2, 1, ["region"])

    fork = "/api/sessions/" + client.ok("POST", f"{session}/fork", {"checkpoint": first["checkpoint"]})["id"]
    assert "Total?" in client.get(f"{session}/export").text
    plain = client.get(f"{session}/export?title=June&code=false&turn=1").text
    assert ("June" in plain, "submit" in plain) == (True, False)
    script = zipfile.ZipFile(io.BytesIO(client.get(f"{session}/export?format=py").content))
    assert any(name.endswith("orders.csv") for name in script.namelist())
    client.ok("DELETE", session)
    assert client.run(fork, "len(open('orders.csv').read())")["value"] == str(len(JUNE))


@pytest.mark.slow
def test_idle_sessions_give_up_their_workers_and_come_back(tmp_path):
    store = tmp_path / "store"
    with serving(store, model=answering(SCRIPT), tools=[send_mail], idle_seconds=0.5) as client:
        with Session(store=store) as program:
            program.run("n = 4")
            session = f"/api/sessions/{program.id}"
            assert list(client.ok("GET", f"{session}/variables")) == ["n"]
            program.run("m = 5")
            assert list(client.ok("GET", f"{session}/variables")) == ["n", "m"]
            assert client.post(f"{session}/run", json={"code": "n"}).status_code == 409
        assert ask(client, session, "Double?")["value"] == 8
        ask(client, session, "Mail it.")
        waiting = client.wait_until(session, lambda found: not found["has_worker"])
        assert waiting["status"] == "paused"
        client.ok("POST", f"{session}/approval", {"id": waiting["approval"]["id"], "approve": True})
        assert client.ok("GET", f"{session}/result")["value"] == "sent to a"


@pytest.mark.slow
def test_a_database_can_be_queried_after_its_session_was_closed(client):
    if not (url := os.environ.get("TEST_POSTGRES_URL")):
        pytest.skip("needs a PostgreSQL server; run the tests through .ci/postgres")
    session = client.new_session()
    before = client.run(session, "x = 1")["checkpoint"]
    client.ok("POST", f"{session}/databases", {"url": url, "variable": "shop"})
    client.ok("POST", f"{session}/close")
    assert client.run(session, "int(shop.sql('SELECT 6 * 7 AS n').n[0])")["value"] == "42"
    client.ok("POST", f"{session}/rewind", {"checkpoint": before})
    client.ok("POST", f"{session}/close")
    client.run(session, "x")
    assert client.ok("GET", f"{session}/inputs") == []


@pytest.mark.slow
def test_more_people_than_workers_each_get_their_own_results(tmp_path):
    def person(number):
        session = client.new_session()
        client.run(session, f"n = {number}")
        return ask(client, session, "Double?")["value"]

    with serving(tmp_path, model=answering(SCRIPT), workers=2) as client, ThreadPoolExecutor(6) as people:
        assert list(people.map(person, range(6))) == [0, 2, 4, 6, 8, 10]
        sessions = [client.ok("GET", f"/api/sessions/{it['id']}") for it in client.ok("GET", "/api/sessions")]
        assert sum(found["has_worker"] for found in sessions) <= 2


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, "interrupted"), (signal.SIGTERM, "cancelled")])
def test_a_turn_goes_on_after_the_server_restarts(tmp_path, how, status):
    with killable_server(tmp_path, {"Go.": [cell("x = 41"), None]}) as (process, client):
        session = client.new_session()
        client.ok("POST", f"{session}/ask?wait=false", {"prompt": "Go."})
        client.wait_until(session, lambda found: found["cells"] == 1)
        process.send_signal(how)
        process.wait(30)
    with serving(tmp_path, model=answering({"Go.": [None, cell("submit(x + 1)")]})) as client:
        assert client.ok("GET", session)["status"] == status
        assert client.ok("POST", f"{session}/proceed")["value"] == 42


@pytest.mark.slow
def test_the_command_serves_cells_with_no_model(tmp_path):
    sales = Path(__file__).parents[2] / "examples" / "sales.csv"
    command = [sys.executable, "-m", "stepwell", "serve", "--port", "0", "--token", "test-token", "--no-browser"]
    with subprocess.Popen([*command, "--data", sales], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            port = int(address.removeprefix("http://127.0.0.1:").removesuffix("/?token=test-token"))
            with Client(port) as client:
                session = client.new_session()
                client.ok("POST", f"{session}/close")
                assert client.run(session, "len(sales)")["value"] == "24"
                assert list(client.ok("GET", f"{session}/variables")) == ["sales"]
            taken = subprocess.run([*command, "--port", str(port)], capture_output=True, text=True)
            assert taken.returncode == 1 and "is in use" in taken.stderr
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_a_refreshed_transcript_equals_a_new_one(new_session):
    session = new_session([cell("submit(x + 1)")])
    first = session.run("x = 1")
    following = session.transcript()
    for step in (lambda: session.ask("Next?"), lambda: session.rewind(first.checkpoint), lambda: session.run("y = x")):
        step()
        assert following.refresh() and not following.refresh()
        fresh = session.transcript()
        assert (following.events, following.variables, following.cells) == (fresh.events, fresh.variables, fresh.cells)
