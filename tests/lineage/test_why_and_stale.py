import subprocess
import sys
import tracemalloc

import pytest

from stepwell import NotFound
from stepwell.log.lineage.statements import parsed
from support.script import cell, told


def run_all(s, text):
    cells = [s.run(code.strip()) for code in text.split(";;")]
    assert [one.error for one in cells if one.error] == []
    return cells


def positions(lineage, cells):
    return [at for at, one in enumerate(cells) if one.checkpoint in {c.checkpoint for c in lineage.cells}]


WHY = [
    ("a = 1 ;; b = 2 ;; c = a + 1", "c", [0, 2]),
    ("a = 1 ;; a = 2 ;; a = 2 ;; c = a", "c", [2, 3]),
    ("a = [1] ;; b = a ;; n = 5 ;; a.append(n) ;; len(a)", "b", [0, 1, 2, 3]),
    ("rate = 1 ;; def f(x): return x * rate ;; rate = 2 ;; x = 9 ;; y = f(3)", "y", [1, 2, 4]),
    ("class A:\n  def m(self): return k ;; a = A() ;; k = 1 ;; A.z = 2 ;; j = 0 ;; y = a.m()", "y", [0, 1, 2, 3, 5]),
    ("t = [] ;; def add(): t.append(1) ;; add() ;; u = 1 ;; n = len(t)", "n", [0, 1, 2, 4]),
    ("import pandas as pd ;; d = pd.DataFrame({'v': [1]}) ;; limit = 0 ;; v = 3 ;; e = d.v.sum()", "e", [0, 1, 4]),
    ("import pandas as pd ;; d = pd.DataFrame({'w': [1]}) ;; top = 0 ;; e = d.query('w > @top')", "e", [0, 1, 2, 3]),
    ("open('a.txt', 'w').write('1') ;; open('b.txt', 'w').write('2') ;; t = open('a.txt').read()", "t", [0, 2]),
    ("open('c.txt', 'w').write('1') ;; n = 2 ;; open('c.txt', 'w').write(str(n))", "c.txt", [1, 2]),
    ("open('d.txt', 'w').write('1') ;; name = 'd.txt' ;; t = open(name).read()", "t", [0, 1, 2]),
    ("import random ;; random.seed(1) ;; a = random.random() ;; z = 1 ;; b = random.random()", "b", [0, 1, 2, 4]),
    ("import random ;; a = random.random() ;; random.seed(2)\nb = random.random()", "b", [0, 2]),
    ("import decimal ;; decimal.getcontext().prec = 3 ;; q = decimal.Decimal(1) / 3", "q", [0, 1, 2]),
    ("i = 7 ;; total = 0\nfor i in range(3):\n  total += i", "total", [1]),
    ("g = (n for n in range(9)) ;; next(g) ;; w = 1 ;; h = next(g)", "h", [0, 1, 3]),
    ("m = 2 ;; m + 1 ;; o = 0 ;; r = _ * 2", "r", [0, 1, 3]),
]


def test_why_gives_the_cells_behind_a_value_and_no_others(new_session):
    s = new_session()
    start = s.head
    for program, name, expected in WHY:
        s.rewind(start)
        cells = run_all(s, program)
        assert positions(s.why(name), cells) == expected, program
    s.rewind(start)
    s.run("total = open('out.txt', 'w').close()")
    with pytest.raises(NotFound, match=r"no variable or file 'nope'; the session has total, out\.txt$"):
        s.why("nope")
    with pytest.raises(NotFound, match="no question"):
        s.why()


@pytest.mark.heavy
def test_why_follows_an_answer_through_turns_forks_children_and_typed_values(new_session, months, tmp_path):
    def rate():
        return 2

    replies = [
        cell("print(orders.groupby('region').qty.sum().idxmax())"),
        cell("unrelated = 1\nsubmit(unrelated)"),
        cell("best = orders[orders.region == 'West']\nn = spawn('Count.', variables={'t': best})"),
        cell("submit(len(t))"),
        cell("submit(int(best.qty.sum()) * rate() * n)"),
    ]
    s = new_session(replies, data=months[0], files=months[1], tools=[rate])
    s.ask("Which region leads?")
    with s.fork() as other:
        assert other.ask("How much is that worth?").value == 1800
        lineage = other.why()
        script = other.why("best").script
    starts = ["orders = load", "print(orders", "submit(len(t))", "best = orders", "submit(int"]
    assert [one.code[: len(start)] for one, start in zip(lineage.cells, starts, strict=True)] == starts
    assert (lineage.inputs, len(lineage.hashes["orders.csv"])) == (("orders.csv",), 64)
    assert [call.name for call in lineage.calls] == ["spawn", "rate"]
    assert "idxmax" not in script
    done = subprocess.run([sys.executable, "-c", script + "print(best.qty.sum())"], capture_output=True, cwd=tmp_path)
    assert done.stdout.split()[-1:] == [b"900"], done.stderr


def test_the_lineage_view_holds_the_graph(new_session):
    s = new_session()
    run_all(s, "a = 1 ;; b = a + 1")
    rows = s.store.sql(
        "SELECT reader.code, name, writer.code FROM lineage JOIN cells reader ON reader.id = cell"
        " LEFT JOIN cells writer ON writer.id = source ORDER BY lineage.seq, access"
    )
    assert [tuple(row) for row in rows.rows] == [
        ("a = 1", "a", None),
        ("b = a + 1", "a", "a = 1"),
        ("b = a + 1", "b", None),
    ]


STALE = [
    ("d = raw.dropna() ;; top = d.v.max() ;; twice = top * 2 ;; d = raw.fillna(0)", ["top", "twice"]),
    ("d = raw.dropna()\ntop = d.v.max() ;; d = raw.fillna(0) ;; top = d.v.max()", []),
    ("d = raw.copy() ;; d = d.dropna() ;; top = d.v.max() ;; d['w'] = d.v * top ;; d = d.assign(u=1)", []),
    ("d = raw.copy() ;; top = d.v.max() ;; for c in 'xy':\n  d[f'{c}2'] = 1", []),
    ("d = raw.copy() ;; top = d.v.max() ;; d['w'] = 1\nd['v'] = d.v * 2", ["top"]),
    ("d = raw.copy() ;; top = d.v.max() ;; d.loc[0, 'v'] = 99", ["top"]),
    ("d = raw.copy() ;; mean = d.v.mean() ;; d['v'] = d.v.fillna(mean) ;; total = d.v.sum()", []),
    ("d = raw.copy() ;; before = len(d)\nd = d.dropna()\nafter = len(d)", []),
    ("d = raw.copy() ;; n = len(d) ;; d.head() ;; d.describe() ;; d = raw.copy() ;; del d", []),
    ("d = raw.copy() ;; top = d.v.max() ;; for c in 'xy':\n  d[c] = 1 ;; d = d.assign(a=1).assign(b=2)", []),
    ("d = raw.copy() ;; top = d.v.max() ;; def prep(t):\n  t['v'] = t['x'] = 0 ;; prep(d)", ["top"]),
    ("found = {'a': 1} ;; a = found['a'] ;; found['b'] = 2", []),
    ("found = {'a': 1} ;; a = found['a'] ;; found['a'] = 2", ["a"]),
    ("rate = 1 ;; tax = 5 * rate ;; rate = 2", ["tax"]),
    ("rate = 1 ;; tax = 5 * rate ;; rate = 2 ;; rate = 1", []),
    ("x = 1\ny = 2 ;; a = x + 1\nb = y + 1 ;; x = 5", ["a"]),
    ("k = 1 ;; def f(): return k ;; y = f() ;; k = 2", ["y"]),
    ("def f(): return 1 ;; y = f() ;; def f(): return 1", []),
    ("def f(): return 1 ;; y = f() ;; def f(): return 2", ["y"]),
    ("a = [1] ;; b = a ;; n = len(a) ;; b.append(2)", ["n"]),
    ("for i in range(3):\n  t = i ;; s = 0\nfor i in range(5):\n  s += i ;; for i in range(2):\n  pass", []),
    ("import numpy as np\nrng = np.random.default_rng(0) ;; a = rng.normal() ;; b = rng.normal()", []),
    ("import random ;; a = random.random() ;; b = random.random()", []),
    ("import functools\nf = functools.cache(lambda n: n) ;; n = 1 ;; a = f(n) ;; b = f(2) ;; n = 3", ["a"]),
    ("raw.to_csv('t.csv') ;; back = pd.read_csv('t.csv') ;; raw.head(1).to_csv('t.csv')", ["back"]),
]


def test_a_variable_is_stale_only_when_what_it_came_from_has_changed(new_session):
    s = new_session()
    start = s.run("import pandas as pd\nraw = pd.DataFrame({'v': [-1.0, None, -3.0]})").checkpoint
    for program, expected in STALE:
        s.rewind(start)
        run_all(s, program)
        assert list(s.stale()) == expected, program


def test_the_model_and_the_result_are_told_of_a_stale_variable(new_session):
    s = new_session([cell("print(top)"), cell("submit(top)"), cell("submit(d.v.max())")])
    run_all(s, "import pandas as pd\nraw = pd.DataFrame({'v': [-1.0, None]}) ;; d = raw.dropna() ;; top = d.v.max()")
    s.run("d = raw.fillna(0)")
    assert s.ask("The top?").stale == ("top",)
    assert "`top` (it came from an older `d`)" in s.model.requests[0].messages[-1].text
    assert "`top` (it came from an older `d`)" in told(s)
    assert s.ask("And now?").stale == ()
    s.run("d = raw.fillna(5)")
    assert list(s.transcript().outdated()) == ["d"]
    assert s.transcript().result().stale == ()
    s.close()
    assert new_session(resume=s.id).stale() == {"top": "it came from an older `d`"}


@pytest.mark.heavy
def test_a_very_long_cell_is_logged_in_bounded_space(new_session):
    s = new_session()
    for length in (900, 3000):
        s.run("v0 = 0\n" + "\n".join(f"v{n + 1} = v{n} + 1" for n in range(length)))
        assert max(len(write.uses) for write in s.transcript().events[-1].dependencies.writes.values()) <= 200
    assert len(s.why("v3000").cells) == 2


def test_reading_a_cell_takes_memory_in_proportion_to_its_length():
    def peak(length):
        tracemalloc.start()
        try:
            read = parsed("\n".join(f"only_here{n} = {n}" for n in range(length)))
            assert len(read.bound) == length
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1900) < 15 * peak(190)
