"""Sessions on a real PostgreSQL."""

import subprocess
import sys
import threading
import time
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pandas as pd
import pytest

from stepwell import InputError, Limits, Session, export

SHOP = """
CREATE TYPE mood AS ENUM ('fine', 'sad');
CREATE TABLE customers (id int PRIMARY KEY, "Home City" text);
CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers, amount numeric(10, 2));
CREATE SCHEMA hr; CREATE TABLE hr.staff AS SELECT 1 AS id;
CREATE SEQUENCE counter;
COMMENT ON COLUMN orders.amount IS 'In euros, net';
INSERT INTO customers VALUES (1, 'Oslo'), (2, 'Lima');
INSERT INTO orders VALUES (1, 1, 0.10), (2, 2, 0.20), (3, 2, NULL);
"""
VALUES = {
    "12345678901234567890123456789012345678901234.5::numeric": Decimal(
        "12345678901234567890123456789012345678901234.5"
    ),
    "9007199254740993": 9007199254740993,
    "0.1::float8 + 0.2": 0.1 + 0.2,
    "'2024-03-31 01:30:00.000001+05:30'::timestamptz": pd.Timestamp("2024-03-30 20:00:00.000001", tz="UTC"),
    "'2024-01-31'::date": pd.Timestamp("2024-01-31"),
    "'infinity'::date": "infinity",
    "'00000000-0000-0000-0000-000000000001'::uuid": UUID(int=1),
    """'{"a": [1, null], "b": 0.1234567890123456789}'::jsonb""": {
        "a": [1, None],
        "b": Decimal("0.1234567890123456789"),
    },
    "ARRAY[[1, NULL], [3, 4]]": [[1, None], [3, 4]],
    "ARRAY[1.10]": [Decimal("1.10")],
    "ARRAY['a,\"b', NULL, 'NULL']": ['a,"b', None, "NULL"],
    "ARRAY['sad'::mood]": ["sad"],
    "ARRAY['10.0.0.1'::inet]": ["10.0.0.1"],
    "'\\x00ff'::bytea": b"\x00\xff",
    "'1 day 00:00:01'::interval": timedelta(days=1, seconds=1),
    "'1 month'::interval": "1 mon",
    "'[1,3)'::int4range": "[1,3)",
    "''": "",
    "E'Zoë\\r\\n\"x\", NULL'": 'Zoë\r\n"x", NULL',
    "false": False,
}


@pytest.fixture(scope="module")
def shop(postgres):
    postgres.execute(SHOP)
    return postgres


@pytest.fixture(scope="module")
def session(shop, tmp_path_factory):
    data = {"shop": shop.url, "rates": pd.DataFrame({"customer": [2], "rate": [3]})}
    with Session(store=tmp_path_factory.mktemp("store"), data=data, limits=Limits(value_mb=1)) as opened:
        yield opened


def result(session, query, params=None):
    cell = session.run(f"found = sql({query!r}, {params!r})")
    assert cell.ok, cell.error
    return session.get("found")


def failure(session, code):
    error = session.run(code).error
    return f"{error.type}: {error.message}"


def running(shop):
    query = "SELECT pid FROM pg_stat_activity WHERE usename = current_user AND wait_event = 'PgSleep'"
    return [pid for (pid,) in shop.execute(query)]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_types_arrive_whole_and_so_do_gaps(session):
    columns = ", ".join(f"CASE WHEN id = 1 THEN {value} END" for value in VALUES)
    found = result(session, f"SELECT {columns} FROM shop.customers ORDER BY id")
    assert dict(zip(VALUES, found.iloc[0], strict=True)) == VALUES
    assert found.iloc[1].isna().all()
    assert result(session, "SELECT amount FROM shop.orders WHERE id > 2").isna().to_numpy().tolist() == [[True]]
    assert result(session, "SELECT * FROM shop.orders WHERE false").shape == (0, 3)


def test_a_query_on_one_database_runs_there_and_a_join_with_a_frame_runs_here(session):
    query = """SELECT pg_typeof(id)::text, '100%', ? FROM shop.staff JOIN shop.public.orders USING (id)
        WHERE id = ANY(?) -- why?"""
    hostile = "'); DROP TABLE orders; --"
    assert result(session, query, [hostile, [1, 5]]).iloc[0].tolist() == ["integer", "100%", hostile]
    joined = result(session, "SELECT sum(amount * rate) FROM shop.orders JOIN rates USING (customer)")
    assert joined.iloc[0, 0] == Decimal("0.60")
    logged = session.store.sql("SELECT payload->>'$.call.arguments.query' FROM events WHERE kind = 'call_finished'")
    assert ('SELECT "customer", "amount" FROM "public"."orders"',) in logged.rows


def test_the_database_refuses_every_write(session, shop):
    for query in [
        "DELETE FROM orders",
        "DELETE FROM orders RETURNING id",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "SELECT nextval('counter')",
        "SELECT set_config('transaction_read_only', 'off', false), nextval('counter')",
        "EXPLAIN ANALYZE DELETE FROM orders",
        "SELECT * INTO copied FROM orders",
    ]:
        assert "read-" in failure(session, f"shop.sql({query!r})"), query
    for query in ["COMMIT; DELETE FROM orders", "SELECT 1) TO STDOUT; COMMIT; DELETE FROM orders; COPY (SELECT 1"]:
        assert failure(session, f"shop.sql({query!r})").startswith("DatabaseError")
    assert shop.execute("SELECT count(*), nextval('counter') FROM orders").fetchone() == (3, 1)


def test_a_large_result_is_refused_and_a_lost_server_is_named(session, shop):
    assert "size limit of 1 MB" in failure(session, "sql('SELECT generate_series(1, 1e12::int8) FROM shop.orders')")

    def disconnect():
        wait_until(lambda: running(shop))
        shop.execute("SELECT pg_terminate_backend(%s)", running(shop))

    threading.Thread(target=disconnect).start()
    assert "connection to the server was lost" in failure(session, "shop.sql('SELECT pg_sleep(60)')")
    assert len(result(session, "SELECT * FROM shop.orders")) == 3


def test_a_cancel_and_the_time_limit_stop_the_query_in_the_server(session, shop):
    threading.Thread(target=lambda: (wait_until(lambda: running(shop)), session.cancel())).start()
    assert failure(session, "shop.sql('SELECT pg_sleep(100)')").startswith("Cancelled")
    wait_until(lambda: not running(shop))
    with session.fork() as fork:
        fork.configure(limits=Limits(tool_seconds=0.3))
        assert "time limit of 0.3 s" in failure(fork, "shop.sql('SELECT pg_sleep(100)')")
    wait_until(lambda: not running(shop))


def test_a_wrong_password_is_named_and_not_repeated(session, shop):
    with pytest.raises(InputError, match="password authentication failed") as caught:
        session.load(shop.url.replace(shop.password, "wrong-horse"), "other")
    assert "wrong-horse" not in str(caught.value) and not caught.value.__context__.__context__
    assert len(result(session, "SELECT * FROM shop.orders")) == 3


def test_the_password_is_kept_nowhere_and_a_resume_takes_it_again(shop, new_session, monkeypatch, tmp_path):
    reply = "```python\nsubmit(int(sql('SELECT count(*) AS n FROM shop.orders').n[0]))\n```"
    s = new_session([reply], data={"shop": shop.url})
    assert s.ask("How many orders?", output=int).value == 3
    prompt = "".join(message.text for message in s.messages)
    told = ["customer integer REFERENCES customers.id", "/* In euros, net */", "3 rows", '"Home City" text', "'Lima'"]
    assert [fact for fact in told if fact not in prompt] == []
    script = tmp_path / "out" / "orders.py"
    script.parent.mkdir()
    export.write(s.transcript(), script)
    s.close()
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout.split()[-1] == "3"
    kept = [path.read_bytes() for top in (tmp_path, s.store.path) for path in Path(top).rglob("*") if path.is_file()]
    assert not any(shop.password.encode() in content for content in kept) and shop.password not in prompt

    resumed = new_session(resume=s.id)
    assert "STEPWELL_PASSWORD_SHOP" in resumed.notices[0]
    assert "STEPWELL_PASSWORD_SHOP" in failure(resumed, "shop['orders']")
    for name, value in [("STEPWELL_PASSWORD_SHOP", shop.password), ("DATABASE_URL", shop.url)]:
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert len(result(resumed, "SELECT * FROM shop.orders")) == 3
    resumed.close()
    again = new_session(resume=s.id, data=[shop.url])
    assert len(result(again, "SELECT * FROM shop.orders")) == 3
    assert (len(again.notices), sorted(again.variables())) == (1, ["found", "shop"])


def test_padded_text_and_money_compare_alike_alone_and_joined_to_a_frame(shop, new_session):
    shop.execute("CREATE TABLE fees AS VALUES (1, 'ab'::char(5), 12.5::money), (2, 'cd', 100::money)")
    s = new_session(data={"db": shop.url, "ids": pd.DataFrame({"column1": [1, 2]})})
    query = "SELECT count(*) FILTER (column2 = 'ab'), max(column3) FROM db.fees JOIN ids USING (column1)"
    assert result(s, query).iloc[0].tolist() == [1, 100]
