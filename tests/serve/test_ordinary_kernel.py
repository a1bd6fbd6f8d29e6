"""stepwell inside an ordinary IPython kernel."""

import nbformat
from nbclient import NotebookClient


def test_a_session_works_in_a_kernel_without_ipywidgets(tmp_path):
    code = """
import sys
sys.modules["ipywidgets"] = None
import duckdb
from stepwell import Session
from stepwell_sandbox.tables.database import open_database

with Session() as s:
    print(s.run("6 * 7").value, s.store.sql("SELECT count(*) FROM cells").rows)
duckdb.connect("shop.duckdb").execute("CREATE TABLE orders AS SELECT 1 AS n").close()
print(list(open_database("shop.duckdb", "DuckDB").tables))  # An exported notebook runs this in the kernel.
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    NotebookClient(notebook, kernel_name="python3").execute(cwd=tmp_path)
    assert "".join(output.text for output in notebook.cells[0].outputs) == "42 [(1,)]\n['orders']\n"
