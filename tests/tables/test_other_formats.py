import gzip
import json
import pickle
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import pytest

from stepwell_sandbox.summary import summarize
from stepwell_sandbox.tables import TableError

FRAME = pd.DataFrame({"name": ["Zoë", "Bo"], "n": [1, 2], "x": [1.234, None], "ok": [True, False]})


def workbook(merge="", **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for area in merge.split():
        sheet.merge_cells(area)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.xlsx", lambda name: FRAME.to_excel(name, index=False)),
        ("t.parquet", FRAME.to_parquet),
        ("t.feather", FRAME.to_feather),
        ("parquet.csv", FRAME.to_parquet),
        ("t.parquet.gz", lambda name: Path(name).write_bytes(gzip.compress(FRAME.to_parquet()))),
        ("t.tsv.gz", lambda name: FRAME.to_csv(name, sep="\t", index=False)),
        ("t.csv.zip", lambda name: FRAME.to_csv(name, index=False)),
        ("columns.json", FRAME.to_json),
        ("split.json", lambda name: FRAME.to_json(name, orient="split")),
        ("records.JSON", lambda name: FRAME.to_json(name, orient="records")),
        ("lists.json", lambda name: Path(name).write_text(json.dumps(FRAME.to_dict("list")))),
        ("t.jsonl.gz", lambda name: FRAME.to_json(name, orient="records", lines=True)),
    ],
)
def test_each_format_gives_the_same_frame_in_silence(load, name, write):
    write(name)
    frame, told = load(name=name)
    pd.testing.assert_frame_equal(frame, FRAME)
    assert not told


def test_several_sheets_give_a_dict(load):
    name = workbook(a=[["x"], [1]], empty=[], b=[["Title"], [], [None, "k", "v"], [None, "p", datetime(2024, 1, 2)]])
    sheets, told = load(name=name)
    assert list(sheets) == ["a", "b"] and "t.xlsx['b']: left out 1 row above" in told
    assert sheets["b"].to_dict("list") == {"k": ["p"], "v": [pd.Timestamp("2024-01-02")]}
    assert load(name=name, sheet="a")[0].equals(sheets["a"])
    with pytest.raises(TableError, match="'a', 'empty', 'b'"):
        load(name=name, sheet="c")


def test_stored_numbers_are_not_reread_under_the_spelling_of_text_cells(load):
    frame, _ = load(name=workbook(s=[["k", "v"], ["a", 1.234], ["b", "2,5"]]))
    assert frame["v"].tolist() == [1.234, 2.5]


def test_text_cells_that_may_hold_thousands_stay_text(load):
    frame, told = load(name=workbook(s=[["k", "v"], ["a", "1.234"], ["b", 560]]))
    assert frame["v"].tolist() == ["1.234", "560"] and "decimal=" in told


def test_merged_cells_errors_and_uncomputed_formulas_are_told(load):
    frame, told = load(name=workbook("A2:A3", s=[["k", "v", "w"], ["a", 1, "=B2*2"], [None, 2, "#DIV/0!"]]))
    assert frame["k"].tolist() == ["a", "a"]
    assert "merged" in told and "1 formula with no saved result" in told and "1 cell with an error" in told


def test_a_merged_year_is_in_each_row_and_a_merged_amount_counts_once(load):
    rows = [["k", "year", "fee", "v"], ["a", 2023, 5, 1], ["b", None, None, 7]]
    frame, told = load(name=workbook("B2:B3 C2:C3", s=rows))
    assert frame["year"].tolist() == [2023, 2023] and frame["fee"].sum() == 5 and "counts once" in told


def test_two_tables_on_a_sheet_arrive_by_title(load):
    rows = [["Sales"], ["k", "v"], ["a", 1], [], ["Costs"], ["k", "v", "w"], ["b", 2, 3]]
    tables, _ = load(name=workbook(s=rows))
    assert {title: table["v"].tolist() for title, table in tables.items()} == {"Sales": [1], "Costs": [2]}
    assert load(name="t.xlsx", sheet="Costs")[0].equals(tables["Costs"])
    assert list(load(name=workbook(s=rows, t=[["x"], [1]]))[0]) == ["s: Sales", "s: Costs", "t"]


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!"])
def test_a_workbook_with_an_error_that_calamine_lacks_is_read(load, error):
    with (
        zipfile.ZipFile(workbook(s=[["k", "v"], ["a", 1], ["b", "#REF!"]])) as old,
        zipfile.ZipFile("u.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#REF!", error.encode()))
    frame, told = load(name="u.xlsx")
    assert frame["v"].fillna(0).tolist() == [1, 0] and "1 cell with an error" in told


@pytest.mark.parametrize(
    ("content", "expected", "note"),
    [
        ('{"page": 1, "data": [{"a": 1}]}', {"a": [1]}, "left out 'page'"),
        ('[{"page": 1}, [{"a": 5}, {"a": 6}]]', {"a": [5, 6]}, "page"),
        ('[{"a": 5}]\n[{"a": 6}]', {"a": [5, 6]}, "joined 2 lists"),
        ('{"meta": {"n": 1}, "data": {"n": 1, "rows": [{"a": 5}]}}', {"a": [5]}, "data.rows"),
        ('{"fields": [{"id": "a"}, {"id": "b"}], "rows": [[1, 2]]}', {"a": [1], "b": [2]}, "left out 'fields'"),
        ('[{"a": {"b": 1}, "c": [1, 2]}]', {"a.b": [1], "c": [[1, 2]]}, "dotted"),
        ('{"x": {"a": 1}, "y": {"a": 2}}', {"key": ["x", "y"], "a": [1, 2]}, "top-level key"),
        ('// note\n[{"a": "http://x,]",},]', {"a": ["http://x,]"]}, "comments"),
        ('[{"a": 1, "a": 2}]', {"a": [2]}, "same key twice"),
        ('[{"a": "12"}]', {"a": [12]}, "as numbers"),
        ('[["a", "b"], [1, 2]]', {"a": [1], "b": [2]}, ""),
        ('[{"a": "cut \\ud83d"}]', {"a": ["cut \ufffd"]}, ""),
    ],
)
def test_json_layouts(load, content, expected, note):
    frame, told = load(content, "t.json")
    assert frame.to_dict("list") == expected and note in told


def test_a_broken_json_line_is_named(load):
    with pytest.raises(TableError, match="line 2"):
        load('{"a": 1}\n{"a": }\n{"a": 3}\n', "t.jsonl")


def test_an_archive_of_several_files_lists_them(load):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("a.csv", "x\n1\n")
        archive.writestr("b.csv", "x\n1\n")
    with pytest.raises(TableError, match=r"'a\.csv', 'b\.csv'"):
        load(name="t.zip")


@pytest.mark.parametrize(
    ("connect", "setting"), [(sqlite3.connect, "PRAGMA journal_mode=WAL"), (duckdb.connect, "SELECT 1")]
)
def test_a_database_is_queried_read_only_and_survives_pickling(load, connect, setting):
    with closing(connect("shop #1.db")) as connection:
        connection.execute(setting)
        connection.execute("""CREATE TABLE "order" AS SELECT 5 AS "unit price" """)
    database, told = load(name="shop #1.db")
    database = pickle.loads(pickle.dumps(database))
    assert database.sql('SELECT "unit price" + ? AS n FROM "order"', [1])["n"][0] == 6
    assert len(database["order"]) == len(load(name="shop #1.db", sheet="order")[0]) == 1
    assert ".sql(" in told and '"order"("unit price"' in summarize(database)["shape"]
    with pytest.raises(Exception, match=r"read-?only"):
        database.sql('DELETE FROM "order"')
    assert [path.name for path in Path().iterdir()] == ["shop #1.db"]


def test_a_queried_file_is_read_with_the_same_care(load):
    content = "Title\n\nzip;day;n;x\n01234;01/02/2024;1;NA\n99950;03/04/2024;2;0.5\n"
    database, told = load(gzip.compress(content.encode()), "it's [1].csv.gz", lazy=True)
    found = database.sql("SELECT min(zip), min(day), sum(n), count(x) FROM data")
    assert found.iloc[0].tolist() == ["01234", "01/02/2024", 3, 1]
    assert "above the table" in told


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_other_formats_can_be_queried(load, name):
    FRAME.to_parquet(name) if name == "t.parquet" else FRAME.to_json(name, orient="records", lines=True)
    assert load(name=name, lazy=True)[0]["data"]["name"].tolist() == ["Zoë", "Bo"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_a_file_too_large_for_memory_is_offered_through_duckdb(tmp_path):
    row = b"1," + b"x" * 997 + b"\n"
    (tmp_path / "big.csv").write_bytes(b"n,text\n" + row * 150_000 + b"0.5,last\n")
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (800 << 20, 800 << 20))\n"
        "from stepwell_sandbox.tables import load_table\n"
        "print(load_table('big.csv').sql('SELECT sum(n) FROM data').iloc[0, 0])"
    )
    environment = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    (tmp_path / "big.csv").unlink()
    assert "too large for the memory limit" in done.stdout, done.stderr
    assert done.stdout.splitlines()[-1] == "150000.5"
