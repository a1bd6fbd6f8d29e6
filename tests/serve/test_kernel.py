"""The kernel `stepwell`, through Jupyter's own clients."""

import os
import re
import subprocess
import sys

import jupyter_kernel_test
import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from support.loopback import chat_server

HOSTILE = """
class Hostile:
    def _repr_html_(self):
        return '<b>kept</b><script>alert(1)</script><img src="http://127.0.0.1:9/a" onerror="alert(1)">'
    def _repr_markdown_(self):
        return '![](http://127.0.0.1:9/b)'
    def _repr_javascript_(self):
        return 'alert(1)'
Hostile()
"""


@pytest.fixture(scope="module")
def jupyter_path(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run([sys.executable, "-m", "stepwell", "kernel", "install", "--prefix", prefix], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_PATH", str(prefix / "share" / "jupyter"))
        patch.setenv("STEPWELL_STORE", str(prefix / "store"))
        yield


def run_notebook(folder, *sources, name="analysis.ipynb"):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client = NotebookClient(notebook, kernel_name="stepwell", allow_errors=True)
    client.execute(cwd=folder, env={**os.environ, "JPY_SESSION_NAME": name})
    nbformat.validate(notebook)
    return {cell.source: cell.outputs for cell in notebook.cells}


def shown(outputs):
    return "".join(o.get("text") or o.get("data", {}).get("text/plain") or "\n".join(o.traceback) for o in outputs)


@pytest.mark.heavy
def test_a_notebook_runs_confined_and_comes_back_after_a_restart(jupyter_path, tmp_path, monkeypatch):
    (tmp_path / "sales.csv").write_text("region,units\nnorth,3\nsouth,5\n")
    (tmp_path / ".env").write_text("canary")
    (tmp_path / "click.py").write_text("raise SystemExit('the kernel imported a file of the notebook')")
    load, fail = "import pandas as pd, time\nsales = pd.read_csv('sales.csv')\nsales", "stamp = time.time(); 1 / 0"
    mixed, hidden = "print('a'); display(sales); print('b')", f"open({str(tmp_path / '.env')!r})"
    undo = "del sales; text = '''\n%vars\n'''\n%undo\nlen(sales)"
    edit = "rate = 2\n%status\ncost = rate * 5\n%why cost\n%%edit rate\nrate = 3"
    ask = "%%ask --to total\nWhat's the total?"
    replies = ["Adding ![](http://127.0.0.1:9/c)\n```python\nprint(sales.units.sum())\n```", "It is 8, or 720 in all."]
    with chat_server(replies) as server:
        monkeypatch.setenv("STEPWELL_MODEL", "openai-chat:scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        cells = (
            load,
            fail,
            "stamp",
            mixed,
            hidden,
            HOSTILE,
            undo,
            ask,
            "%vars",
            "%why total",
            edit,
            "%rewind x",
        )
        first = run_notebook(tmp_path, *cells)
    assert first[load][0].output_type == "execute_result" and "<table" in first[load][0].data["text/html"]
    assert [output.ename for source in (fail, hidden) for output in first[source]] == [
        "ZeroDivisionError",
        "PermissionError",
    ]
    assert "".join(output.get("text", "[display]") for output in first[mixed]) == "a\n[display]b\n"
    assert shown(first[undo]).endswith("\n2")
    assert "print(sales.units.sum())8\nIt is 8" in shown(first[ask]) and "total" in shown(first["%vars"])
    assert "720" in shown(first[ask]).partition("in all.")[2]
    assert "`why` with no name" in shown(first["%why total"])
    assert "cost comes from 2 cells" in shown(first[edit])
    assert first["%rewind x"][0].ename == "NotFound"
    rich = str([{**output.get("data", {}), "text/plain": ""} for output in first[HOSTILE] + first[ask]])
    assert "<b>kept</b>" in rich and "alert" not in rich and not re.search(r"(src|href)=.?http", rich)

    second = run_notebook(
        tmp_path, "sales", "%resume", "stamp", "%resume\ntotal", "cost", "open('sales.csv').readline()"
    )
    assert second["sales"][0].ename == "NameError"
    assert shown(second["cost"]) == "15"
    assert second["stamp"][0].data == first["stamp"][0].data
    assert "720" in shown(second["%resume\ntotal"]) and "region" in shown(second["open('sales.csv').readline()"])


@pytest.mark.slow
def test_output_streams_an_interrupt_undoes_and_notebooks_are_kept_apart(jupyter_path, tmp_path):
    manager, client = start_new_kernel(kernel_name="stepwell", cwd=tmp_path)
    try:
        client.execute_interactive("import time; seen = [1]", timeout=60)

        def interrupt(message):
            if message["msg_type"] == "stream":
                manager.interrupt_kernel()

        code = "seen.clear(); print('begun'); time.sleep(100)"
        assert (
            client.execute_interactive(code, output_hook=interrupt, timeout=60)["content"]["ename"]
            == "KeyboardInterrupt"
        )
        assert client.execute_interactive("assert seen == [1]", timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    assert "no earlier session" in shown(run_notebook(tmp_path, "%resume", name="other.ipynb")["%resume"])


@pytest.mark.slow
@pytest.mark.usefixtures("jupyter_path")
class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name, language_name, file_extension = "stepwell", "python", ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    completion_samples = ({"text": "zi", "matches": {"zip"}}, {"text": "%resu", "matches": {"%resume"}})
    complete_code_samples = ("1", "print('hello')", "def f(x):\n    return x\n", "%undo", "zip?")
    incomplete_code_samples = ("print('''hello", "def f(x):\n    x * 2", "%%ask\nwhat")
    invalid_code_samples = ("import = 7q",)
    code_generate_error = "raise ValueError('no')"
    code_execute_result = ({"code": "1 + 2 + 3", "result": "6"}, {"code": "[n for n in range(2)]", "result": "[0, 1]"})
    code_display_data = ({"code": "from IPython.display import HTML; display(HTML('<b>a</b>'))", "mime": "text/html"},)
    code_inspect_sample = "zip"
