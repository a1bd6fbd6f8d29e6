import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from stepwell.errors import ConfigError, StoreError
from stepwell.events import (
    CallFinished,
    CallStarted,
    CellFinished,
    CellStarted,
    Options,
    OptionsChanged,
    Spent,
    Titled,
    TurnResumed,
    TurnStarted,
)
from stepwell.messages import ToolCall, Usage
from stepwell.schema.state import CellError, Output
from support.logs import Script

MANUAL = Path(__file__).parents[2] / "docs" / "store.md"


def info(store, script):
    return next(found for found in store.sessions(all=True) if found.id == script.id)


def test_a_listing_describes_a_session(store):
    with Script(store, options={"model": "a", "profile": "ana"}, labels={"team": "x"}) as s:
        assert (info(store, s).title, info(store, s).usage) == ("", Usage())
        s.cell("x = 1\ny = 2")
        assert info(store, s).title == "x = 1 y = 2"
        s.turn("First?", tokens=3)
        s.turn("Second?", tokens=4)
        assert info(store, s).title == "First?"
        s.add(Titled(title="Old"), Titled(title="New"))
        s.add(OptionsChanged(options=Options(model="b", profile="ana"), store=store.id))
    with Script(store, parent=s.head) as fork:
        assert info(store, fork).forked_from == s.id
    found = info(store, s)
    assert (found.title, found.model, found.profile, found.labels) == ("New", "b", "ana", {"team": "x"})
    assert (found.turns, found.cells, found.forked_from, found.spawned_by) == (2, 1, None, None)
    assert (found.started, found.updated) == (s.events[0].time, s.events[-1].time)
    assert found.usage == Usage(input_tokens=7, requests=2, steps=2)


def test_children_and_benchmark_tasks_are_listed_only_on_request(store):
    def ids(**filters):
        return [found.id for found in store.sessions(**filters)]

    with Script(store, "old") as old:
        Script(store, "new").close()
        Script(store, "child", spawned_by="old").close()
        Script(store, "task", labels={"bench": "run1", "task": "7"}).close()
        assert ids() == ["new", "old"]
        old.cell()
    assert (ids(), ids(limit=1), ids(limit=0)) == (["old", "new"], ["old"], [])
    assert ids(all=True) == ["old", "task", "child", "new"]
    assert ids(labels={"bench": "run1"}) == ["task"]
    assert ids(labels={"bench": "run1", "task": "8"}) == []
    with pytest.raises(ConfigError, match="limit"):
        ids(limit=-1)


def test_status_follows_the_path_to_the_head(store):
    with Script(store) as s:
        before = s.cell()
        assert info(store, s).status == "idle"
        finished = s.turn("a")
        paused = s.turn("b", status="paused")
        s.cell("by the user")
        assert info(store, s).status == "paused"
        s.add(TurnResumed())
        assert info(store, s).status == "running"
        s.rewind(finished)
        s.add(Titled(title="t"))
        assert info(store, s).status == "finished"
        s.rewind(before)
        assert info(store, s).status == "idle"
        s.add(TurnStarted(prompt="c", text="c"))
    with Script(store, parent=paused) as fork:
        statuses = {s.id: "interrupted", fork.id: "paused"}
        assert {found.id: found.status for found in store.sessions()} == statuses
        assert dict(store.sql("SELECT id, status FROM sessions").rows) == statuses


def test_spend_counts_abandoned_branches_and_nothing_twice(store):
    call = ToolCall(id="c", name="spawn")
    with Script(store) as s, Script(store, spawned_by=s.id) as child:
        start = s.cell()
        s.turn("abandoned", tokens=1)
        s.rewind(start)
        s.turn("kept", tokens=10)
        child.turn("task", tokens=100)
        result = {"call": call, "children": (child.id,), "usage": Usage(input_tokens=100)}
        s.add(CallStarted(call=call), CallFinished(**result), CallFinished(**result, reused=True))
        for suspended in (True, False):
            s.add(cell := CellStarted(code="x", call="c2"), CellFinished(cell=cell.id, suspended=suspended))
        s.add(Spent(model="cheap", purpose="title", usage=Usage(input_tokens=1000, cost=0.5)))
    Script(store, parent=s.head).close()
    total = "SELECT sum(input_tokens), sum(cost), sum(requests) FROM"
    assert store.sql(f"{total} usage").rows == store.sql(f"{total} sessions").rows == [(1111, 0.5, 4)]
    assert info(store, s).usage == Usage(input_tokens=1011, cost=0.5, requests=3, steps=2, calls=2)


def test_cells_and_calls_show_how_each_ended(store):
    failing, call = CellStarted(code="1/0"), ToolCall(id="c", name="f", arguments={"a": 1})
    with Script(store) as s:
        checkpoint = s.cell("print(1)", stdout="1\n")
        error = CellError(type="ZeroDivisionError", message="division by zero")
        s.add(failing, CellFinished(cell=failing.id, output=Output(error=error)), CellStarted(code="open"))
        s.add(CallStarted(call=call), CallFinished(call=call, text="2"))
        s.add(CallFinished(call=call, outcome="denied"), CallStarted(call=call))
    cells = store.sql("SELECT code, ok, committed, stdout, error_type, checkpoint FROM cells ORDER BY seq")
    assert cells.rows == [
        ("print(1)", True, True, "1\n", None, checkpoint),
        ("1/0", False, False, "", "ZeroDivisionError", s.events[4].id),
        ("open", None, False, None, None, None),
    ]
    calls = store.sql("SELECT tool, arguments->>'a', outcome, result FROM calls ORDER BY seq")
    assert calls.rows == [("f", "1", "ok", "2"), ("f", "1", "denied", ""), ("f", "1", None, None)]
    assert cells.to_pandas()["code"].tolist() == ["print(1)", "1/0", "open"]


def test_the_manual_lists_exactly_the_columns_of_each_view(store):
    documented = {
        (view, column)
        for view, text in re.findall(r"^### (\w+)\n(.*?)(?=^#)", MANUAL.read_text(), re.M | re.S)
        for names in re.findall(r"^\| (`.*?) \|", text, re.M)
        for column in re.findall(r"\w+", names)
    }
    query = "SELECT table_name, column_name FROM information_schema.columns WHERE table_catalog = 'memory'"
    assert set(store.sql(query)) == documented


def test_the_example_of_the_manual_runs(store, monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_STORE", str(store.path))
    with Script(store) as s:
        s.cell()
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
    exec(example, {})
    assert capsys.readouterr().out.startswith(f"{s.id[:8]} idle")


def test_queries_in_duckdbs_own_dialect_work(store):
    with Script(store) as s:
        s.cell()
    assert store.sql("DESCRIBE events").rows[0][0] == "id"
    assert store.sql("PIVOT (SELECT kind FROM events) ON kind").columns[0] == "cell_finished"
    recent = store.sql("SELECT time FROM cells WHERE time > now() - INTERVAL 1 HOUR;").rows
    assert recent[0][0].replace(tzinfo=UTC) == s.events[1].time <= datetime.now(UTC)
    with pytest.raises(ConfigError, match=r"nothing.*views are sessions"):
        store.sql("SELECT * FROM nothing")


def test_a_query_writes_nothing_and_reaches_no_file(store, tmp_path):
    canary = tmp_path / "canary.csv"
    canary.write_text("a\n1\n")
    with Script(store) as s:
        s.cell()
    for query in (
        "",
        "DELETE FROM log.events",
        "DELETE FROM log.events; SELECT 1",
        "SET enable_external_access = true",
        f"SELECT * FROM '{canary}'",
        f"SELECT * FROM read_blob('{store.path}/store.json')",
        f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{tmp_path}/out.csv'",
        f"CREATE TABLE t AS FROM read_text('{canary}'); FROM t",
        f"ATTACH '{tmp_path}/out.db'",
    ):
        with pytest.raises(ConfigError, match=r"read-only|no file"):
            store.sql(query)
    assert store.events(s.id) == s.events
    assert not list(tmp_path.glob("out*"))


def test_search_ranks_a_profiles_questions_and_answers(store):
    with Script(store, options={"profile": "ana"}) as a, Script(store, options={"profile": "ana"}) as b:
        a.turn("When does the Fiscal year start?", "In April, each year.")
        b.turn("What about last year?", "東京の売上 was unfiscal")
    with Script(store, options={"profile": "bo"}) as c:
        c.turn("fiscal year")

    def texts(words, **options):
        return [match.text for match in store.search(words, profile="ana", **options)]

    ranked = ["When does the Fiscal year start?", "What about last year?", "In April, each year."]
    assert texts("fiscal year?") == ranked
    assert texts(["fiscal", "year"], limit=1) == ranked[:1]
    assert texts("year", exclude_session=a.id) == ranked[1:2]
    assert texts("rendered") == texts("'(%") == []
    assert store.search("売上", profile="ana") == [(b.id, b.events[-1].time, "東京の売上 was unfiscal")]


def test_records_hold_json_by_collection_and_key(store):
    records = store.records
    records.put("a", "it's", {"x": [1, None]})
    records.put("a", "b", 1)
    records.put("a", "b", 0)
    records.put("other", "b", "\udc80")
    assert records.items("a") == {"b": 0, "it's": {"x": [1, None]}}
    assert records.update("a", "new", lambda old: [old, records.get("other", "b")]) == [None, "\udc80"]
    assert records.update("a", "new", lambda old: None) is None
    assert (records.delete("a", "it's"), records.delete("a", "it's")) == (True, False)
    with pytest.raises(FileNotFoundError):
        records.update("a", "b", lambda old: (store.path / "absent").read_text())
    with pytest.raises(StoreError, match="plain JSON"):
        records.put("a", "b", {1, 2})
    assert records.items("a") == {"b": 0}
