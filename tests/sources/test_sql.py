"""`sql()` over frames and database files, called directly."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from stepwell_sandbox.querying.query_engine import run_query
from stepwell_sandbox.querying.statement import Statement
from stepwell_sandbox.summary import summarize
from stepwell_sandbox.tables import TableError, load_table, sql

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, city TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers (id), qty INTEGER, note TEXT);
INSERT INTO customers VALUES (1, 'Oslo'), (2, 'Lima');
INSERT INTO orders VALUES (1, 1, 4, '100%'), (2, 2, 6, NULL), (3, 2, 1, 'x');
"""


def rows(query, params=None, **variables):
    return run_query(query, params, variables).astype(object).to_numpy().tolist()


@pytest.mark.parametrize(
    ("query", "tables"),
    [
        ("SELECT * FROM a, b.c x JOIN d ON x.k = d.k, e WHERE f IN (SELECT 1 FROM g)", "a b.c d e g"),
        ("SELECT extract(year FROM a), b IS DISTINCT FROM c, substring(d FROM 2) FROM t ORDER BY e, f", "t"),
        ("WITH a AS (SELECT * FROM a), b(n) AS MATERIALIZED (FROM c) SELECT * FROM a, b, d", "a c d"),
        ("WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT * FROM r", ""),
        ("SELECT 'FROM a', $$ FROM b $$, E'\\' FROM x' /* FROM c */ FROM \"d e\".\"f\" -- , g", '"d e"."f"'),
        ("FROM (a JOIN b USING (k, l)), LATERAL (SELECT x, y FROM c), unnest([p, q]) GROUP BY m, n", "a b c"),
        ("PIVOT a ON b, c USING sum(d)", "a"),
        ("SELECT * FROM (VALUES (a), (b)) v, generate_series(c, d) WITH ORDINALITY, e", "e"),
    ],
)
def test_tables_are_told_from_columns_comments_and_text(query, tables):
    assert " ".join(table.text for table in Statement(query).tables) == tables


@pytest.mark.parametrize(
    ("query", "needed"),
    [
        ("SELECT count(*), sum(A * 2) FROM s.t JOIN f USING (b)", "ab"),
        ("SELECT o.c FROM s.t AS o", "c"),
        ("SELECT count(*) FROM s.t", "a"),
        *((f"SELECT {what} FROM s.t o", "abc") for what in ("*", "o.*", "DISTINCT ON (a) *", "o", "COLUMNS('.')")),
        ("SELECT a FROM s.t NATURAL JOIN f", "abc"),
        ("SELECT y FROM s.t o(x, y)", "abc"),
        ("FROM s.t WHERE a", "abc"),
    ],
)
def test_a_join_takes_from_a_database_every_column_that_it_can_see(query, needed):
    statement = Statement(query)
    assert statement.columns_needed(statement.tables[0], list("abc")) == list(needed)


def test_every_kind_of_table_joins_by_its_variable():
    sales = pd.DataFrame({"region": ["N", "S", "N"], "qty": [1, 2, 4]})
    query = """SELECT region, totals.qty, boss, rate, n FROM totals JOIN book."Sheet 1" USING (region)
        JOIN rates USING (region) JOIN records USING (region)"""
    assert rows(
        query,
        totals=sales.groupby("region").qty.sum(),
        book={"Sheet 1": pd.DataFrame({"region": ["N"], "boss": ["Ada"]})},
        rates=pl.DataFrame({"region": ["N"], "rate": [0.5]}),
        records=[{"region": "N", "n": 7}],
    ) == [["N", 5, "Ada", 0.5, 7]]


def test_an_index_of_labels_is_a_column():
    assert rows("FROM t", t=pd.DataFrame({"n": np.float16(0.5)}, index=["a"])) == [["a", 0.5]]


def test_a_function_can_query_its_own_variables():
    def total(part):
        return sql("SELECT sum(n) AS n FROM part WHERE n > ?", [np.int64(1)]).n[0]

    assert total(pd.DataFrame({"n": [1, 2, 3]})) == 5


def test_values_keep_their_exact_types():
    money = pd.DataFrame({"d": [Decimal("1.5")] * 2000 + [Decimal("0.000000001")]})
    assert rows("SELECT sum(d) FROM money", money=money) == [[Decimal("3000.000000001")]]
    big = pd.DataFrame({"n": pd.array([2**60 + 1, None]), "mixed": [1, "a"], "id": [UUID(int=1), None]})
    found = run_query("SELECT n, sum(n) OVER () AS s, 1.1 AS f, [1, 2] AS l, mixed, id FROM big", None, locals())
    assert found.iloc[0].tolist() == [2**60 + 1, 2**60 + 1, 1.1, [1, 2], "1", UUID(int=1)]
    odd = pd.DataFrame({"j": [{"a": 1}, "x"], "wide": [Decimal("9"), Decimal("1e50")], "none": None})
    assert rows("FROM odd WHERE none IS DISTINCT FROM 'a' ORDER BY wide LIMIT 1", odd=odd)[0][:2] == [{"a": 1}, 9]
    assert rows("SELECT count(*), sum(none) IS NULL FROM odd", odd=odd) == [[2, True]]
    assert list(map(str, found.dtypes[:3])) == ["Int64", "int64", "float64"]


@pytest.fixture(params=["shop.sqlite", "shop.duckdb"])
def shop(request, here):
    if request.param.endswith("sqlite"):
        with closing(sqlite3.connect(request.param)) as connection:
            connection.executescript(SHOP)
    else:
        with duckdb.connect(request.param) as connection:
            connection.execute(SHOP)
    return load_table(request.param)


def test_a_database_file_is_queried_alone_or_joined_to_a_frame(shop):
    alone = """WITH orders AS (SELECT * FROM shop.ORDERS WHERE shop.ORDERS.qty > $least)
        SELECT shop.city, qty FROM orders JOIN shop.customers shop ON shop.id = customer ORDER BY 2;"""
    assert rows(alone, {"least": 1}, shop=shop, qty=pd.DataFrame()) == [["Oslo", 4], ["Lima", 6]]
    joined = "SELECT sum(shop.orders.qty * rate) FROM shop.orders JOIN rates ON rates.who = orders.customer"
    assert rows(joined, shop=shop, rates=pd.DataFrame({"who": [2], "rate": [10]})) == [[70]]
    summary = summarize(shop)
    assert "customer INTEGER REFERENCES customers.id" in summary["shape"] and "3 rows" in summary["shape"]
    assert "id INTEGER PRIMARY KEY" in summary["shape"]
    assert "Oslo" in summary["preview"] and "Oslo" not in summary["shape"]
    assert shop.search("lima")[["table", "column"]].to_numpy().tolist() == [["customers", "city"]]
    for query, advice in [("FROM shop", r"as in shop\.customers"), ("FROM orders", r"write shop\.orders")]:
        with pytest.raises(TableError, match=advice):
            rows(query, shop=shop)


@pytest.mark.parametrize(
    ("query", "params", "message"),
    [
        ("DELETE FROM t", None, "read-only"),
        ("SELECT 1; DROP TABLE t", None, "one SELECT"),
        ("", None, "one SELECT"),
        ("FROM nothing", None, "no variable nothing; those that hold tables are 't', 'T'"),
        ("FROM n", None, "n is a int"),
        ("FROM information_schema.tables", None, "name the database first"),
        ("FROM t.x", None, "t is one table"),
        ("FROM t, T other", None, "cannot tell T from t"),
        ("SELECT ?, ?", [1], r"2 \? marks, but params has 1"),
        ("SELECT $a", {"b": 1}, r"has \$a"),
    ],
)
def test_a_query_that_cannot_run_says_why(query, params, message):
    with pytest.raises(TableError, match=message):
        rows(query, params, t=pd.DataFrame({"a": [1]}), T=pd.DataFrame({"a": [2]}), n=1)
