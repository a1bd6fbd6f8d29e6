"""Folders, globs, frames and database URLs in sessions."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import duckdb
import pandas as pd
import pytest
import sqlalchemy

from stepwell import InputError, Limits
from stepwell.sources import urls, without_password
from stepwell.sources.connection import QueryLimits
from stepwell.sources.databases import DatabaseError, with_connection
from stepwell.sources.input_sources import table
from stepwell.sources.other_databases import DriverConnection

pytestmark = pytest.mark.usefixtures("here")
ENDLESS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT {} FROM r"


def sqlite(script, path="shop.db"):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_one_query_joins_a_glob_a_frame_and_a_database_and_only_matches_can_be_read(here, new_session):
    for name, text in {"sales_1.csv": "item,qty\na,1\n", "sales_2.csv": "item,qty\nb,2\n", "private.txt": "x"}.items():
        (here / name).write_text(text)
    sqlite("CREATE TABLE items AS SELECT 'b' AS item, 4 AS price")
    s = new_session(data=["sales_*.csv", "sqlite:///shop.db", {"tax": pd.DataFrame({"rate": [10]})}])
    code = "total = int(sql('SELECT sum(qty * price * rate) FROM sales JOIN shop.items USING (item), tax').iloc[0, 0])"
    assert s.run(code).ok and s.get("total") == 80
    assert not s.run(f"open({str(here / 'private.txt')!r})").ok

    assert sorted(s.why("total").inputs) == ["sales", "shop", "tax"]

    sqlite("UPDATE items SET price = 104")
    assert s.replay().ok
    s.close()
    resumed = new_session(resume=s.id, data=["sales_*.csv", "sqlite:///shop.db", {"tax": pd.DataFrame({"rate": [10]})}])
    assert resumed.run(code).ok and resumed.get("total") == 2080
    assert (resumed.notices, sorted(resumed.variables())) == ([], ["sales", "shop", "tax", "total"])


def test_inputs_that_changed_keep_their_one_variable_and_the_notice_says_what_to_do(here, new_session):
    (here / "parts").mkdir()
    for name in ("orders.csv", "parts/a.csv"):
        (here / name).write_text("qty\n1\n")
    s = new_session(data=["orders.csv", "parts", {"rates": pd.DataFrame({"qty": [1]})}])
    s.run("total = int(orders.qty.sum() + parts.qty.sum() + rates.qty.sum())")
    s.close()
    (here / "orders.csv").write_text("qty\n1\n10\n")
    (here / "parts/b.csv").write_text("qty\n100\n")
    rates = pd.DataFrame({"qty": [1, 1000]})
    resumed = new_session(resume=s.id, data=["orders.csv", "parts", {"rates": rates}])
    assert sorted(resumed.variables()) == ["orders", "parts", "rates", "total"]
    assert resumed.run("len(orders), len(load_table('orders.csv')), len(parts), len(rates)").value == "(1, 1, 1, 1)"
    assert len(resumed.notices) == 3 and all("s.replay(data=" in notice for notice in resumed.notices)
    assert f"s.replay(data={ {'orders': str(here / 'orders.csv')} })" in resumed.notices[0]
    report = resumed.replay(data={"orders": "orders.csv", "parts": "parts/*.csv", "rates": rates})
    assert new_session(resume=report.session).get("total") == 1113


def test_five_hundred_tables_fit_the_prompt_and_values_follow_previews(new_session):
    tables = (
        f"CREATE TABLE table_{n} (id INTEGER PRIMARY KEY, hub REFERENCES hub (id), note_{n});" for n in range(499)
    )
    hub = "CREATE TABLE hub (id INTEGER PRIMARY KEY, city); INSERT INTO hub VALUES (1, 'Oslo');"
    sqlite(f"BEGIN; {''.join(tables)} {hub} COMMIT")
    s = new_session(
        ["```python\nsubmit(shop.search('note_498').table[0])\n```"], data="sqlite:///shop.db", previews="schema"
    )
    assert s.ask("Where is note_498?").value == "table_498"
    prompt = s.messages[0].text
    assert len(prompt) < 5000 and "500 tables" in prompt and "hub (1 row)" in prompt and "shop.search(" in prompt
    assert "Oslo" not in prompt and "Oslo" in s.variables()["shop"].preview


def test_a_tool_or_a_variable_named_sql_wins(new_session):
    def sql(query: str) -> str:
        """The user's own."""
        return "tool"

    s = new_session(tools=[sql], variables={"t": pd.DataFrame({"a": [1]})})
    assert s.run("sql('FROM t')").value == "'tool'"
    s.configure(tools=[])
    assert s.run("len(sql('FROM t'))").value == "1"
    assert s.run("sql = 'text'\nsql").value == "'text'"


@pytest.mark.parametrize("backend", ["sqlite", "duckdb"])
async def test_a_file_database_on_the_host_writes_nothing_reads_no_other_file_and_keeps_limits(backend, here):
    with closing((sqlite3 if backend == "sqlite" else duckdb).connect("shop.db")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS n")
    sqlite("CREATE TABLE t AS SELECT 'canary' AS n", "canary.db")
    (here / "canary.csv").write_text("a\ncanary\n")
    before = {path.name: path.read_bytes() for path in here.iterdir()}

    async def fetch(query, **limits):
        url = urls.parse(f"{backend}:///shop.db")
        return await with_connection(url, Limits(**limits), lambda opened: opened.fetch(query, []))

    for query in [
        "DELETE FROM t RETURNING n",
        "ATTACH 'canary.db' AS other",
        "VACUUM INTO 'copy.db'",
        f"COPY t TO '{here}/shop.db'",
        "SELECT * FROM 'canary.csv'",
        "SELECT * FROM read_text('canary.csv')",
        "SELECT * FROM before",
        "PRAGMA soft_heap_limit = 0",
        "SET enable_external_access = true",
    ]:
        with pytest.raises(DatabaseError, match=r"^(?!cannot connect)"):
            await fetch(query)
    with pytest.raises(DatabaseError, match="size limit of 1 MB"):
        await fetch(ENDLESS.format(f"n || '{'x' * 500}'"), value_mb=1)
    with pytest.raises(TimeoutError, match=r"0\.2 s"):
        await fetch(ENDLESS.format("max(n)"), tool_seconds=0.2)
    while any(thread.name == "stepwell-cancel-query" for thread in threading.enumerate()):
        await asyncio.sleep(0.02)
    assert {path.name: path.read_bytes() for path in here.iterdir()} == before
    assert (await fetch("SELECT n FROM t"))[0][2].to_pylist() == [1]


def test_any_driver_of_sqlalchemy_gives_a_schema_and_is_read_only():
    sqlite(
        "CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (a INT REFERENCES a (id)); INSERT INTO b VALUES (7)"
    )
    with closing(DriverConnection(sqlalchemy.make_url("sqlite:///shop.db"), QueryLimits(10, 1, 64))) as connection:
        a, b = connection.schema()["tables"]
        assert (a["columns"][0]["primary"], b["columns"][0]["references"], b["rows"]) == (True, "a.id", "1")
        assert connection.fetch("SELECT a + ? AS n FROM b", [1])[0][2].to_pylist() == [8]
        with pytest.raises(sqlalchemy.exc.OperationalError, match="readonly"):
            connection.fetch("WITH c AS (SELECT 1) DELETE FROM b", [])
        with pytest.raises(DatabaseError, match="one SELECT at a time"):
            connection.fetch("SELECT 1; PRAGMA query_only = false", [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("postgresql://me:hunter2@127.0.0.1:port/shop", "malformed"),
        ("postgresql://me:a@hunter2@127.0.0.1/shop", "%40"),
        ("postgresql:/me:hunter2@127.0.0.1/shop", "No such file"),
        ("https://me:hunter2@127.0.0.1/a.csv", "nothing is downloaded"),
        ("sqlite:///absent.db", "absent.db: No such file"),
        ("sqlite://", "name a file"),
        ("", "empty path"),
        ([1, 2], "pass a list as variables="),
    ],
)
def test_what_cannot_be_data_is_refused_without_showing_a_password(given, message):
    with pytest.raises(InputError, match=message) as caught:
        table(given)
    assert "hunter2" not in str(caught.value)


def test_every_secret_leaves_a_url():
    url = "mysql://me:p%40ss@127.0.0.1/shop?token=abc&ssl_ca=ca.pem&Password=xyz"
    assert urls.public_form(urls.parse(url)) == "mysql://me@127.0.0.1/shop?ssl_ca=ca.pem"
    assert (
        without_password(f"/load {url} shop") == "/load mysql://me@127.0.0.1/shop?token=&ssl_ca=ca.pem&Password= shop"
    )
