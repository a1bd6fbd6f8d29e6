"""stepwell inside an ordinary IPython kernel, which lacks ipywidgets."""

import nbformat
import pytest
from nbclient import NotebookClient

from support.loopback import chat_server
from support.script import cell

SET_UP = """
import sys
sys.modules["ipywidgets"] = None
import duckdb
import pandas as pd
from stepwell_sandbox.tables.database import open_database

duckdb.connect("shop.duckdb").execute("CREATE TABLE orders AS SELECT 1 AS n").close()
assert list(open_database("shop.duckdb", "DuckDB").tables) == ["orders"]  # An exported notebook does this.

sales, stock = pd.DataFrame({"units": [3, 5]}), pd.DataFrame({"left": [[1], [2]]})
_private, password, rate = sales.copy(), "canary", 10
%load_ext stepwell
"""


@pytest.mark.slow
def test_the_model_works_on_copies_of_the_frames_and_follows_up(tmp_path, monkeypatch):
    replies = [
        cell("sales['twice'] = sales.units * 2; print(sorted({*dir()} & {'stock', '_private', 'password', 'rate'}))"),
        cell("display(sales.plot().figure); submit(sales)"),
        cell("submit([sales.twice.sum() * rate, stock.left[0]])"),
    ]
    sources = [
        SET_UP,
        "%%ask --to doubled\nDouble the units.",
        "assert list(sales) == ['units'] and doubled.twice.tolist() == [6, 10]; stock.left[0].append(7)",
        "%%ask --with rate --to=both What's {password} times $rate\nin all?",
        "assert both == [160, [1, 7]]",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    with chat_server(replies) as server:
        monkeypatch.setenv("STEPWELL_MODEL", "openai-chat:scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        NotebookClient(notebook, kernel_name="python3", coalesce_streams=True).execute(cwd=tmp_path)
    code, printed, *_, figure, answer = notebook.cells[1].outputs
    assert "twice" in code.data["text/plain"] and printed.text.startswith("['stock']\n")
    assert "image/png" in figure.data and "<table" in answer.data["text/html"]
    sent = str(server.bodies[-1])
    assert "Double the units." in sent and "{password} times $rate" in sent and "canary" not in sent
