"""One session holds all that a path can; its exports must end with the same values."""

import contextlib
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from stepwell import Lazy, Sandbox, ScriptedModel, Session
from stepwell.export import write
from support.script import cell

pytestmark = pytest.mark.heavy

OWN_CELLS = [
    "import random\nimport numpy as np\ndrawn = [random.random(), sales.sample(2).index.tolist(), np.random.rand()]",
    "undone = 1\nrandom.random()\nopen('log.txt', 'a').write('undone')\n1 / 0",
    "redrawn = random.random()\nwith open('log.txt', 'a') as f:\n    f.write('once')\ndel f",
    "read = open('log.txt').read() + open('notes.txt').read() + open('more/a.txt').read()",
    "given = [rate, frame.x.sum(), late, type(odd).__name__]\nwide = str(frame)\nrecorded = run_async = 'mine'",
    "from __future__ import annotations\ndef typed(a: Missing) -> list[Missing]: ...\nhints = typed.__annotations__",
    "def eager(a: int): ...\nglobal hints\nhints['eager'] = eager.__annotations__['a'] is int",
    "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1, 2])\nif True:\n    %config x",
    "plt.plot([3, 4])\nlines = len(plt.gca().lines)\nplt.show()\nopen_figures = plt.get_fignums()",
    "import asyncio\nasync def twice(n):\n    return 2 * n",
    "from math import *\nawaited: int = await asyncio.create_task(twice(floor(2.5)))\ntext = '''a\n  b'''\nawaited",
    "ran_async = asyncio.run(twice(5))",
    "ticks = [tick(), tick()]\ntry:\n    fail(1)\nexcept KeyError as error:\n    caught = str(error)",
    "ticks.append(tick())\ndisplay(sales)\nsales",
    "def past():\n    return [item.kind for item in history]",
    "seen = [past(), history[-1].code]",
    "tick = 5",
    "del tick",
    "ticks.append(tick())",
    "left = 1\nexit()\nleft = 2",
    "import os\nos.mkdir('sub')\nos.chdir('sub')\nopen('../helper.py', 'w').write('N = 1')",
    "import helper\nversions = [helper.N, sorted(os.listdir())]\nopen('helper.py', 'w').write('N = 2')",
    "import helper\nversions.append(helper.N)",
    "import table_checks\nskill = table_checks.__name__",
    "order = list(set('the quick brown fox jumps over a lazy dog'.split()))",
    "%time timed = math.floor(2.5)\n!pip install numpy",
    "%%time\ntimed += 1\ntimed, 1",
    "last = _\n%timeit -n 1 -r 1 last\nlast?",
    "queried = [int(sql('SELECT sum(n) FROM months').iloc[0, 0]), open('shared.txt').read()]",
    "queried += sql('SELECT n FROM shop.orders').n.tolist()",
    "    indented = 'é\\x1b'\r\n    indented += '!'\r\n",
]
KEPT_CELLS = [
    "kept = []\nfor n in (1, 0):\n    kept.append(1 / n)\nkept = None",
    "broken = (",
    "refused = 1\nopen({canary!r}, 'w').write('x')\nrefused = 2",
]
TURNS = [
    ["Two lines\nof prose.\n" + cell("total = int(sales.amount.sum()) + bonus\nnote('a', 'b')\nsubmit(total)")],
    [cell("flow = ['''a\nb''']\ntry:\n    submit(7)\nexcept:\n    flow.append('handler')\nflow.append('after')")],
    [cell("def finish(n):\n    try:\n        submit(n)\n    except BaseException:\n        flow.append('no')"),
     cell("for n in (8, 9):\n    finish(n)\nsubmit(10)")],
    [cell("try:\n    submit('many')\nexcept ValueError:\n    flow.append('refused')\nsubmit(11)")],
    [cell("""
        from dataclasses import dataclass
        @dataclass
        class Count:
            n: int
        asked = [llm_query('Say.'), llm_query('Count.', output=Count).n, llm_query_batch(['a', 'b'], concurrency=1)]
        submit(spawn('Child.', n=6, output=int))
     """), "said", '{"n": 3}', "A", "B", cell("submit(n * 2)")],
]  # fmt: skip
VALUES = """drawn redrawn read given wide recorded hints lines open_figures awaited text ran_async ticks caught
queried timed last seen left versions skill indented kept refused total flow asked notes"""
REPORT = """
import pickle
from stepwell.export.runtime import answers
found = {{name: globals()[name] for name in {names!r} if name in globals()}}
with open({path!r}, "wb") as file:
    pickle.dump((found, answers), file)
"""


def run_script(path, names):
    with path.open("a") as file:
        file.write(REPORT.format(names=names, path=f"{path}.pickle"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd="/", env=environment)
    assert done.returncode == 0, done.stderr
    return pickle.loads(path.with_name(f"{path.name}.pickle").read_bytes())


def run_notebook(path, names):
    book = nbformat.read(path, as_version=4)
    nbformat.validate(book)
    book.cells.append(nbformat.v4.new_code_cell(REPORT.format(names=names, path=f"{path}.pickle")))
    client = NotebookClient(book, resources={"metadata": {"path": str(path.parent)}}, shutdown_kernel="immediate")
    client.execute(env={**os.environ, "PYTHONHASHSEED": "0"})
    return pickle.loads(path.with_name(f"{path.name}.pickle").read_bytes())


SCRIPT, NOTEBOOK = ("out.py", run_script), ("out.ipynb", run_notebook)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    folder, counter = tmp_path_factory.mktemp("rich"), iter(range(1, 99))
    (folder / "sales.csv").write_text("region;amount\nnorth;1,5\nsouth;20,5\neast;300\nwest;4\n")
    (folder / "notes.txt").write_text("first")
    (folder / "more").mkdir()
    (folder / "more/a.txt").write_text("a")

    def tick() -> int:
        return next(counter)

    def fail(n: int) -> None:
        raise KeyError(n)

    frame = pd.DataFrame({"x": [1, 2], **{f"column {n}": ["long " * 20, ""] for n in range(30)}})
    model = ScriptedModel([reply for turn in TURNS for reply in turn])
    given = {"bindings": {"frame": frame, "late": Lazy(lambda: (1, 2))}, "variables": {"rate": 0.2, "odd": np.int8(1)}}
    for name, text in {"more/jan.csv": "n\n1\n", "more/feb.csv": "n\n2\n", "shared/shared.txt": "shared"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as shop:
        shop.executescript("CREATE TABLE orders (n INT); INSERT INTO orders VALUES (7)")
    data = [folder / "sales.csv", {"months": f"{folder}/more/*.csv"}, f"sqlite:///{folder}/shop.db"]
    given["sandbox"] = Sandbox(folders=[folder / "shared"])
    files = {"data": data, "files": [folder / "notes.txt", folder / "more"]}
    with Session(model, store=folder / "store", tools=[tick, fail], skills=[], **given, **files) as s:
        assert [code for code in OWN_CELLS if not s.run(code).ok] == [OWN_CELLS[1]]
        for code in KEPT_CELLS:
            assert not s.run(code.format(canary=str(folder / "canary")), on_error="keep").ok
        answers = [s.ask("Go.", output=int, bindings={"bonus": 100}).value for _ in TURNS]
        (folder / "notes.txt").write_text("second")
        s.add_files([folder / "notes.txt"])
        s.run("notes = open('notes.txt').read()")
        values = {name: s.get(name) for name in [*VALUES.split(), "order"]}
        transcript = s.transcript()
    (folder / "sales.csv").unlink()
    (folder / "shop.db").unlink()
    (folder / "notes.txt").write_text("changed since")
    return SimpleNamespace(folder=folder, transcript=transcript, values=values, answers=answers)


@pytest.mark.parametrize(("name", "run"), [SCRIPT, NOTEBOOK])
def test_an_export_runs_elsewhere_to_the_values_of_the_session(rich, tmp_path, name, run):
    written = write(rich.transcript, tmp_path / "first" / name)
    assert sorted(written) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    values, answers = run(moved / name, [*rich.values, "undone", "bonus"])
    assert values.pop("bonus", 100) == 100
    assert values == rich.values
    assert answers == rich.answers == [426, 7, 8, 11, 12]
    assert not (rich.folder / "canary").exists()
    if name == "out.py":
        assert len(list((moved / "out.py.data/figures").iterdir())) == 2


def test_the_notebook_holds_questions_prose_and_recorded_outputs(rich, tmp_path):
    book = nbformat.read(write(rich.transcript, tmp_path / "out.ipynb")[0], as_version=4)
    text = "\n".join(part.source for part in book.cells if part.cell_type == "markdown")
    assert all(words in text for words in ("Go.", "Two lines<br>&#10;of prose.</p>", "undone = 1", "ZeroDivisionError"))
    assert "total = " not in text
    assert any(part.source.endswith("\nlast?") for part in book.cells)
    shown = [output.get("data", {}) for part in book.cells for output in part.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 2
    assert sum("<td>north</td>" in data.get("text/html", "") for data in shown) == 2


@pytest.mark.parametrize(("name", "run"), [SCRIPT, pytest.param(*NOTEBOOK, marks=pytest.mark.slow)])
def test_after_continue_as_only_the_named_variables_exist(new_session, tmp_path, name, run):
    first = "clutter = 1\ntry:\n    continue_as('Next.', total=old + 1, doc=text)\nexcept:\n    pass\nafter = 1"
    s = new_session([cell(first), cell("submit([total, doc])")], variables={"old": 20}, bindings={"text": "abc"})
    assert s.ask("Go.").value == [21, "abc"]
    write(s.transcript(), tmp_path / name)
    values, answers = run(tmp_path / name, ["clutter", "after", "old", "text", "total", "doc"])
    assert values == {name: s.get(name) for name in s.variables()} == {"total": 21, "doc": "abc"}
    assert answers == [[21, "abc"]]


def test_plain_cells_stay_plain_and_need_no_folder(new_session, tmp_path):
    s = new_session(variables={"rate": 0.2})
    start = s.run("net = 10 * rate  # as written").checkpoint
    s.run("abandoned = 1")
    s.rewind(start)
    s.run("net")
    assert write(s.transcript(), tmp_path / "out.py") == [tmp_path / "out.py"]
    code = [line for line in (tmp_path / "out.py").read_text().splitlines() if line and not line.startswith("#")]
    assert code == ["rate = 0.2", "net = 10 * rate  # as written", "print(net)"]


def test_a_script_prints_a_last_tuple_as_the_session_showed_it(new_session, tmp_path, capsys):
    with new_session() as session:
        shown = session.run("'a', 1").value
        write(session.transcript(), tmp_path / "pair.py")
    exec((tmp_path / "pair.py").read_text(), {})
    assert capsys.readouterr().out == f"{shown}\n" == "('a', 1)\n"


def test_each_run_starts_clean_and_a_new_call_is_refused_aloud(new_session, tmp_path):
    s = new_session(["recorded reply"])
    s.run("reply = llm_query('Asked.')\nprint(reply, file=open('log', 'a'))\nlog = open('log').read()")
    (script, *_) = write(s.transcript(), tmp_path / "out.py")
    assert run_script(script, ["log"]) == run_script(script, ["log"]) == ({"log": "recorded reply\n"}, [])
    script.write_text(script.read_text().replace("'Asked.'", "'Edited.'"))
    with pytest.raises(AssertionError, match="made no call of llm_query with these arguments"):
        run_script(script, [])
    write(s.transcript(), script)
    assert (tmp_path / "out.py.data/runs/1/log").exists()
    shutil.rmtree(tmp_path / "out.py.data")
    with pytest.raises(AssertionError, match="keep it beside the exported file"):
        run_script(script, [])


@pytest.mark.slow
def test_a_script_saves_plotly_charts_and_waits_for_no_browser(new_session, tmp_path):
    pytest.importorskip("plotly")
    s = new_session()
    assert s.run("go.Figure(go.Bar(y=[1])).show()\ngo.Figure(go.Bar(y=[2]))").ok
    run_script(write(s.transcript(), tmp_path / "out.py")[0], [])
    assert sorted(path.name for path in (tmp_path / "out.py.data/figures").iterdir()) == [
        "chart-1.html",
        "chart-2.html",
    ]
