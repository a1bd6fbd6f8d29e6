"""What a commit reports: every change however it was made, and nothing else."""

import sys

import pytest

from stepwell_sandbox.snapshot import Refused
from stepwell_sandbox.snapshot.touched import Touched
from stepwell_sandbox.wire.values import pack
from support.snapshots import InProcessSession

PD = "import numpy as np, pandas as pd ;; df = pd.DataFrame({'a': [1., 2, 3]}) ;; "
# The last cell changes `x` without naming it.
INDIRECT = {
    "function": "x = [] ;; def f(): x.append(1) ;; def g(): f() ;; g()",
    "rebinding function": "x = 0 ;; def f():\n global x; x += 1 ;; f()",
    "variable defined later": "def f(): x.append(1) ;; x = [] ;; f()",
    "function in a container": "x = [] ;; d = {'f': [lambda: x.append(1)]} ;; d['f'][0]()",
    "inherited method": "x = [] ;; class A:\n def __len__(s): x.append(1); return 0 ;; class B(A): pass"
    " ;; b = B(); del A, B ;; len(b)",
    "generator": "x = [] ;; g = (x.append(i) for i in range(3)) ;; next(g)",
    "generator's argument": "x = [] ;; def run(to): yield to.append(1) ;; g = run(x) ;; next(g)",
    "globals()": "x = [] ;; globals()['x'].append(1)",
    "globals under another name": "x = [] ;; g = globals ;; g()['x'].append(1)",
    "vars()": "x = 0 ;; vars()['x'] = 1",
    "eval": "x = [] ;; eval('x.append(1)')",
    "sys.modules": "import sys; x = [] ;; getattr(sys.modules['__main__'], 'x').append(1)",
    "__main__": "import __main__ as m; x = [] ;; getattr(m, 'x').append(1)",
    "star import": "import sys, types; m = sys.modules['starred'] = types.ModuleType('starred'); m.x = 2; x = 1"
    " ;; from starred import *",
    "held by a library": "import math; x = []; math.kept = x ;; math.kept.append(1); del math.kept",
    "part held by a library": "import math; x = [{}] ;; math.kept = x[0] ;; math.kept[1] = 2; del math.kept",
    "callback": "import sqlite3; x = []; con = sqlite3.connect(':memory:')"
    " ;; con.create_function('f', 0, lambda: x.append(1)) ;; y = 1 ;; con.execute('select f()').close()",
    "callback from a factory": "import math; x = [] ;; def make(): return lambda: x.append(1)"
    " ;; math.kept = make() ;; math.kept(); del math.kept",
    "class held by a library": "import logging; x = [] ;; class H(logging.Handler):\n def emit(s, r): x.append(1)"
    " ;; logging.getLogger('kept').handlers = [H()] ;; logging.getLogger('kept').error('')",
    "weak proxy": "import weakref\nclass A: pass\nx = A() ;; p = weakref.proxy(x) ;; p.n = 1",
    "query": PD + "x = [1] ;; df.query('a > @x.pop()')",
    "query built at run time": PD + "x = [1]; q = 'a > @x' ;; df.query(q + '.pop()')",
    "formula": PD + "import patsy; x = []\ndef f(a): x.append(1); return a ;; patsy.dmatrix('f(a)', df)",
    "view": PD + "x = np.zeros(3) ;; v = x[1:] ;; v[0] = 1",
    "frame on an array": PD + "a = np.zeros((2, 2)) ;; x = pd.DataFrame(a, copy=False) ;; a[0, 0] = 1",
    "array of a frame": PD + "x = df.to_numpy() ;; df.iloc[0, 0] = 9",
    "write through a series": PD + "x = df; s = df['a']; del df ;; s.array[0] = 9",
    "index of a frame": PD + "x = df; i = df.index; del df ;; i.name = 'row'",
    "arrow on an array": PD + "import pyarrow as pa; a = np.zeros(3) ;; x = pa.array(a) ;; a[0] = 1",
    "memoryview": "x = bytearray(3) ;; m = memoryview(x) ;; m[0] = 1",
}


@pytest.mark.parametrize("cells", INDIRECT.values(), ids=INDIRECT)
def test_a_change_by_an_indirect_route_is_found(session, cells):
    assert "x" in session.run(*cells.split(" ;; ")).changed


@pytest.mark.parametrize("cells", INDIRECT.values(), ids=INDIRECT)
def test_a_change_by_an_indirect_route_is_undone(session, cells):
    *before, last = cells.split(" ;; ")
    session.run(*before)
    assert "x" in session.fail(last).names
    assert session.run("x").changed == []


def test_changed_names_only_what_really_changed(session):
    session.run("rows = [[1], [2]]; first = rows[0]; n = 5; same = [1]")
    committed = session.run("rows[1].append(3); n = 5; same = [1]; alias = first")
    assert committed.changed == ["rows", "alias"]
    assert session.run("del alias").removed == ["alias"]


def test_a_changed_class_attribute_names_the_class_and_not_its_instances(session):
    session.run("class A: n = 0", "a = A()")
    assert session.run("type(a).n += 1").changed == ["A"]


def test_classes_and_source_lines_leave_the_manifest_with_their_last_use(session):
    session.run("class A:\n def f(self): pass", "class B(A): pass", "b = B(); del A, B", "del b")
    assert session.manifest == {}


def test_reading_frames_and_figures_changes_nothing(session):
    session.run(
        "import pandas as pd; from matplotlib.figure import Figure; fig = Figure(); fig.add_subplot()",
        "df = pd.DataFrame({'k': ['a', 'b'], 'v': [1, 2]}); df['w'] = 3; df['c'] = df.k.astype('category')",
        "df.describe(); str(df)",  # whatever this imports may set warning filters
    )
    read = "str(df); df.groupby('c').v.sum(); df.T; df.values; df.loc[1]; df.sort_values('k'); fig.axes"
    assert session.run(read).delta == {}


def test_checking_reports_and_saves_a_change_that_was_missed(tmp_path, monkeypatch):
    with InProcessSession(tmp_path, checking=True) as session:
        assert session.run("x = []; y = x; z = 'a'", "y.append(0)", "z += 'b'").notices == []
        monkeypatch.setattr(Touched, "run", lambda self, code: None)
        (notice,) = session.run("x.append(1); open('f', 'w').close()").notices
        assert notice.startswith("Missed change in file:f, var:x")
        session.restart()
        assert session.names["y"] == [0, 1]


def bind(session, **values):
    blobs = {}
    for name, value in values.items():
        data = pack(value)
        chunks = session.host.put([data[at : at + (1 << 20)] for at in range(0, len(data), 1 << 20)])
        blobs[name] = {"size": len(data), "inline": b"", "chunks": chunks, "meta": {}}
    session.tracker.readonly |= values.keys()
    return session.record(session.tracker.assign("bound", blobs, []))


@pytest.mark.parametrize(
    "cells",
    [
        "docs = 1",
        "del docs",
        "globals()['docs'] = [{'n': 1}]",
        "docs[0]['n'] = 2",
        "docs.append(i for i in ())",
        "first = docs[0] ;; first['n'] = 2",
        "def f(d=docs): d.clear() ;; f()",
    ],
)
@pytest.mark.parametrize("restart", [False, True])
def test_a_read_only_binding_cannot_be_changed(session, cells, restart):
    bind(session, docs=[{"n": 1}])
    *before, last = cells.split(" ;; ")
    session.run("pass", *before)
    if restart:
        session.restart()
        session.tracker.readonly = frozenset({"docs"})
    with pytest.raises(Refused, match="`docs` is a read-only binding"):
        session.run(last)
    assert session.names["docs"] == [{"n": 1}]


def test_a_binding_is_stored_once_however_it_is_read(session):
    import pandas as pd

    committed = bind(session, text="word " * 500_000, table=pd.DataFrame({"a": range(50_000)}), rows=[[1], {2}])
    assert sorted(committed.changed) == ["rows", "table", "text"]
    assert session.stored("n = len(text.split()) + int(table.a.sum()) + len(rows); table.describe()") < 1000
    session.restart()
    assert session.check("(len(text), len(table), rows)") == (2_500_000, 50_000, [[1], {2}])


def test_a_binding_displaces_a_variable_and_leaves_its_aliases(session):
    session.run("a = [1]; b = a")
    bind(session, a=[2])
    session.restart()
    assert session.check("a, b") == ([2], [1])


def test_a_batch_with_one_bad_value_assigns_nothing(session):
    session.run("a = 1")
    good, bad = ({"size": len(data), "inline": data, "chunks": [], "meta": {}} for data in (pack(2), b"\xff"))
    with pytest.raises(TypeError):
        session.tracker.assign("bad", {"a": good, "b": bad}, [])
    assert session.check("a, 'b' in globals()") == (1, False)


def test_a_failure_of_the_host_is_not_taken_for_an_unpicklable_value(session, monkeypatch):
    def put(pieces):
        raise OSError("disk full")

    monkeypatch.setattr(session.host, "put", put)
    with pytest.raises(OSError, match="disk full"):
        session.run("import os; a = os.urandom(9 << 20)")
    assert session.tracker.undo().names == ["os", "a"]


def test_settings_are_undone_and_restored(session):
    setup = (
        "import decimal, os, random, sys, warnings, matplotlib, numpy as np, pandas as pd\n"
        "def now(): return (random.getstate(), np.random.get_state()[1].tolist(), np.get_printoptions(),"
        " np.geterr(), repr(pd.Series([1.])), matplotlib.rcParams['font.family'][:], warnings.filters[:],"
        " decimal.getcontext().prec, os.environ.get('REGION'), sys.path[:])"
    )
    change = (
        "random.random(); np.random.rand(); np.set_printoptions(precision=2); np.seterr(all='raise');"
        "pd.set_option('display.float_format', lambda v: 'n'); matplotlib.rcParams['font.family'].append('serif');"
        "warnings.simplefilter('error', BytesWarning); decimal.getcontext().prec = 5; os.environ['REGION'] = 'eu';"
        "sys.path.append('lib')"
    )
    session.run(setup)
    before = session.check("now()")
    session.fail(change)
    assert session.check("now()") == before
    session.run(change)
    after = session.check("now()")
    assert all(old != new for old, new in zip(before, after, strict=True))
    session.restart()
    assert session.check("now()") == after


def test_an_imported_submodule_is_imported_again(session, monkeypatch):
    session.run("import wsgiref.headers")
    monkeypatch.delitem(sys.modules, "wsgiref.headers")
    monkeypatch.delattr("wsgiref.headers")
    session.restart()
    assert session.check("wsgiref.headers.__name__") == "wsgiref.headers"


EQUAL = [
    ("float('nan')", "float('-nan')", "0.0"),
    ("{'a': 1, 'b': [2]}", "{'b': [2], 'a': 1}", "{'a': 1, 'b': [3]}"),
    ("['ab'] * 2", "['ab', 'ba'[::-1]]", "['ab', 'ba']"),
    ("{0, 8, P(1)}", "{8, 0, P(1)}", "{0, 8, P(2)}"),
    ("P([1])", "P([1])", "P([2])"),
    ("lambda: 1", "(lambda:    1)", "lambda: 2"),
    ("np.array([[1, np.nan]] * 2)", "np.asfortranarray([[1, np.nan]] * 2)", "np.ones((2, 2))"),
    (
        "pd.DataFrame({'a': [np.nan], 'b': [1.], 'o': [P(1)]})",
        "pd.DataFrame({'a': [np.nan]}).assign(b=1., o=[P(1)])",
        "pd.DataFrame({'a': [np.nan], 'b': [1], 'o': [P(1)]})",
    ),
]


@pytest.mark.parametrize(("value", "equal", "other"), EQUAL)
def test_differing_compares_values_and_not_bytes(session, value, equal, other):
    session.run("import numpy as np, pandas as pd\nclass P:\n def __init__(s, v): s.v = v")
    recorded = session.run(f"x = {value}").delta
    session.run(f"x = {equal}")
    assert session.tracker.differing(recorded) == []
    session.run(f"x = {other}")
    assert session.tracker.differing(recorded) == ["x"]


def test_differing_names_files_and_absent_variables_but_not_what_cannot_be_compared(session):
    recorded = session.run("open('f', 'w').write('a'); x = 1; g = (i for i in 'ab')").delta
    session.run("open('f', 'w').write('b'); del x; next(g)")
    assert session.tracker.differing(recorded) == ["f", "x"]
