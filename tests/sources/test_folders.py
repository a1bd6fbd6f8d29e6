"""Folders and globs, loaded directly."""

import pickle
from pathlib import Path

import pandas as pd
import pytest

from stepwell_sandbox.querying import folder_table, joining_files
from stepwell_sandbox.querying.query_engine import run_query
from stepwell_sandbox.summary import summarize
from stepwell_sandbox.tables import TableError, large, load_table

pytestmark = pytest.mark.usefixtures("here")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_text(content)
        elif name.endswith("xlsx"):
            pd.DataFrame(content).to_excel(name, index=False)
        else:
            pd.DataFrame(content).to_parquet(name)


@pytest.mark.parametrize("how", ["loaded", "many files", "too large"])
@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_partitions_and_file_names_are_columns_however_the_folder_is_read(how, ending, monkeypatch):
    first, second = f"month=01/zip=01234/it's [1].{ending}", f"month=12/zip=a%20b/b.{ending}"
    contents = [{"n": [1, 2]}, {"n": [0.5]}] if ending == "parquet" else ["n\n1\n2\n", "n\n0.5\n"]
    write({f"sales/{first}": contents[0], f"sales/{second}": contents[1], "sales/_SUCCESS": "", "sales/.a.crc": "x"})
    if how == "many files":
        monkeypatch.setattr(folder_table, "_LOADED_AT_ONCE", 1)
    elif how == "too large":
        monkeypatch.setattr(large, "free_memory", lambda: 0)
    sales = pickle.loads(pickle.dumps(load_table("sales")))
    assert isinstance(sales, pd.DataFrame) == (how == "loaded")
    found = run_query("FROM sales ORDER BY n", None, {"sales": sales})
    assert found.to_dict("list") == {
        "n": [0.5, 1, 2],
        "month": [12, 1, 1],
        "zip": ["a b", "01234", "01234"],
        "filename": [second, first, first],
    }
    assert (len(sales), sales["n"].sum()) == (3, 3.5)


def test_each_file_loses_its_own_title_and_total_and_all_are_typed_together(capsys):
    write(
        {
            "m/jan.csv": "Sales, January\n\nzip;day;qty\n01234;01/02/2024;1\n99950;03/02/2024;2\nTotal;;3\n",
            "m/feb.csv": "qty;zip;day\n4;20095;25/02/2024\n",
            "m/mar.csv": "",
            "m/README.md": "Monthly sales.",
        }
    )
    found, told = load_table("m"), capsys.readouterr().out
    assert found.zip.tolist() == ["20095", "01234", "99950"] and found.qty.sum() == 7
    assert found.day.dt.month.tolist() == [2, 2, 2]
    assert all(word in told for word in ("'jan.csv'", "total", "'mar.csv'", "'README.md'"))


def test_a_total_or_a_note_is_found_in_a_file_that_was_not_sampled(monkeypatch):
    monkeypatch.setattr(joining_files, "_SEARCHED_FILES", 2)
    endings = ["", "Gesamt,65\n", "Source: our own survey,\n", ""]
    write({f"m/{n}.csv": f"city,qty\nOslo,10\nLima,20\nRome,35\n{ending}" for n, ending in enumerate(endings)})
    assert load_table("m").qty.tolist() == [10, 20, 35] * 4


def test_files_that_are_too_large_to_load_lose_no_row_and_no_leading_zero(monkeypatch):
    monkeypatch.setattr(large, "free_memory", lambda: 0)
    write({"t/a.csv": "Report\n\nk,n\nx,1\ny,5\n", "t/b.csv": "k,n\nz,2\n"})
    with pytest.raises(TableError, match="one layout"):
        load_table("t")
    write({"z/a.csv": "zip,n\n12345,1\n", "z/b.csv": "zip,n\n01234,2\n"})
    with pytest.raises(Exception, match=r"text=\['zip'\]"):
        load_table("z").df()
    assert load_table("z", text="zip")["zip"].tolist() == ["12345", "01234"]


def test_workbooks_with_the_same_columns_are_one_table():
    write({"w/a.xlsx": {"code": [1], "filename": ["x"]}, "w/b.xlsx": {"code": ["k7"], "filename": ["y"]}})
    assert load_table("w/*.xlsx").to_numpy().tolist() == [["1", "x", "a.xlsx"], ["k7", "y", "b.xlsx"]]


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({"d/a.csv": "x,y\n1,2\n", "d/b.csv": "x,z\n1,2\n"}, "d/*.csv", "'b.csv' has the column 'z' and lacks .* 'y'"),
        ({"d/k=1/a.parquet": {"x": [1]}, "d/k=2/a.parquet": {"x": ["1"]}}, "d", "'x' is int64 in 'k=1/a.parquet', but"),
        ({"d/k=1/a.parquet": {"x": [1]}, "d/j=2/a.parquet": {"x": [1]}}, "d", "has the partition 'k'"),
        ({"d/a.parquet": {"x": [1]}, "d/b.parquet": "PAR1"}, "d", "b.parquet: it cannot be read"),
        ({"d/a.parquet": {"x": [1]}, "d/_delta_log/0.json": "{}"}, "d", "Delta"),
        ({"d/.hidden": ""}, "d", "holds no files"),
        ({"d/a.csv": "x\n1\n"}, "d/*.json", "no file matches"),
    ],
)
def test_files_that_make_no_table_are_named(files, path, message):
    write(files)
    with pytest.raises(TableError, match=message):
        load_table(path)


@pytest.mark.parametrize("lazy", [False, True])
def test_union_keeps_all_columns(lazy):
    write({"d/a.parquet": {"x": [1], "c": pd.Categorical(["a"])}, "d/b.parquet": {"y": ["b"], "x": [2], "c": ["b"]}})
    found = run_query("SELECT sum(x), count(y) FROM d", None, {"d": load_table("d", union=True, lazy=lazy)})
    assert found.iloc[0].tolist() == [3, 1]


def test_a_mixed_folder_is_a_catalogue_with_a_bounded_index():
    write({f"all/misc/table_{n}.csv": f"id,value_{n}\n{n},filler\n" for n in range(300)})
    write(
        {
            "all/clients.csv": "id,city\n1,Oslo\n2,Lima\n",
            "all/events/day=2024-01-31/0.parquet": {"client": [2, 2]},
            "all/broken.xlsx": "PK\x03\x04",
        }
    )
    files = pickle.loads(pickle.dumps(load_table("all")))
    shape = summarize(files)["shape"]
    assert len(shape) < 3300 and "'clients.csv': id, city" in shape and "'events', 1 file: client, day" in shape
    assert "more" in shape and "Oslo" not in shape
    assert files["table_299"].id[0] == files["misc/table_299.csv"].id[0] == 299
    query = "SELECT city, count(*) FROM files.events JOIN files.clients ON id = client GROUP BY 1"
    assert run_query(query, None, {"files": files}).iloc[0].tolist() == ["Lima", 2]
    for text, match in [
        ("LIMA", ["clients.csv", "value", "city"]),
        ("value_288", ["misc/table_288.csv", "column", "value_288"]),
    ]:
        assert files.search(text, limit=1).iloc[:, :3].to_numpy().tolist() == [match]
    assert files.search("table_299").file.tolist() == ["misc/table_299.csv"]
    with pytest.raises(KeyError, match=r"try 'clients\.csv'"):
        files["client.csv"]
