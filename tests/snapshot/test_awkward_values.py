"""Values that pickle alone gets wrong come back as they were, from an undo, a rewind and a restart.

Each case is cells, a change, and an expression. The expression must give what it gave before the change.
"""

import pytest

PD = "import pandas as pd ;; "
SQLITE = "import sqlite3; con = sqlite3.connect({!r}); con.execute('create table t(n)') ;; "
DUCKDB = "import duckdb; con = duckdb.connect({!r}) ;; con.execute('create table t as select random() n') ;; "
ROWS = "con.execute('select * from t').fetchall()"
CASES = {
    "worksheet": (
        "import openpyxl, pandas as pd; book = openpyxl.Workbook(); ws = book.active ;; "
        "with pd.ExcelWriter('o.xlsx', engine='openpyxl') as a_writer: pd.DataFrame({'a': [1]}).to_excel(a_writer)",
        "ws.column_dimensions['B'].width = 40; ws.append([1])",
        "ws.column_dimensions['B'].width, ws.max_row, book.active is ws",
    ),
    "attributes of a frame": (
        PD + "df = pd.DataFrame({'a': [1]}); notes = []; df.name = 'jan'; vars(df)['notes'] = notes; s = df.a; s.u = 2",
        "df.name = 'feb'; notes.append(1); s.u = 3",
        "df.name, df.notes is notes, notes, s.u",
    ),
    "evicting dict": (
        "from collections import OrderedDict\nclass Last(OrderedDict):\n"
        " def __init__(self, size=1): super().__init__(); self.size, self.sets = size, 0\n"
        " def __setitem__(self, k, v):\n  super().__setitem__(k, v); self.sets += 1\n"
        "  if len(self) > self.size: self.popitem(last=False)\n"
        "last = Last(3) ;; for k in 'abcd': last[k] = k ;; last.move_to_end('b')",
        "last['e'] = 1",
        "list(last.items()), last.size, last.sets",
    ),
    "subclasses of containers": (
        "import collections as c\nclass Twice(list):\n def extend(self, xs): super().extend(xs * 2)\n"
        "class Groups(c.defaultdict):\n def __init__(self, name): super().__init__(list); self.name = name\n"
        "class Ring(c.deque): pass\nclass Attrs(dict):\n def __init__(self): self.__dict__ = self\n"
        "class Cents(int):\n def __new__(cls, euros): return super().__new__(cls, euros * 100)\n"
        "xs = [Twice([1]), Groups('g'), Ring([1], 2), Attrs(), Cents(2), c.Counter('aa')]; xs[5].label = 'letters'",
        "xs[0].append(2); xs[1][0]; xs[2].append(2); xs[3].a = 1; xs[5].label = ''",
        "repr(xs), xs[1].name, xs[2].maxlen, vars(xs[3]) is xs[3], xs[5].label",
    ),
    "own __reduce__": (
        "class Job:\n made = 0\n def __init__(self, name): self.name, self.tries = name, 0; Job.made += 1\n"
        " def __reduce__(self): return Job, (self.name,)\njob = Job('a') ;; job.tries = 2",
        "job.tries += 1",
        "job.name, job.tries, Job.made",
    ),
    "__getattr__ and slots": (
        "class Proxy:\n def __init__(self, to): self.to = to\n def __getattr__(self, n): return getattr(self.to, n)\n"
        "class Fixed:\n __slots__ = 'a', 'b'\n def __setattr__(self, *_): raise TypeError\n"
        "p, f = Proxy([1]), Fixed(); object.__setattr__(f, 'a', p)",
        "p.append(2)",
        "p.to, f.a is p, hasattr(f, 'b')",
    ),
    "cause of an error": (
        "try: raise KeyError(1) from ValueError(2)\nexcept KeyError as e: error = e",
        "error.__cause__ = None",
        "repr(error.__cause__)",
    ),
    "marker of a library": (
        "import functools; marks = [functools._NOT_FOUND]",
        "marks.clear()",
        "marks[0] is functools._NOT_FOUND",
    ),
    "cache": (
        "import functools; rate = 1\n@functools.cache\ndef price(x, by=1): return x * rate * by ;; price(5, by=2) ;; "
        "rate = 3",
        "rate = 2; price(10)",
        "price(10), price(5, by=2)",
    ),
    "bounded cache of a method": (
        "import functools; calls = []\nclass A:\n @functools.lru_cache(2, typed=True)\n"
        " def f(self, x, k=0): calls.append(x)\na = A() ;; a.f(1), a.f(2.0, k=1), a.f(1)",
        "a.f(3), a.f(4)",
        "a.f(5), a.f(1), a.f(2.0, k=1), calls",
    ),
    "set order": (
        "ids = {f'id{n}' for n in range(2000)}; few = set(range(0, 800, 8)); frozen = [frozenset(ids)] ;; "
        "ids -= {f'id{n}' for n in range(0, 2000, 3)}; few -= set(range(16, 700)); few.pop()",
        "ids.add('new'); few.clear()",
        "list(ids), list(frozen[0]), ids.update('abcdef'), list(ids), few.add(0), few.pop(), list(few)",
    ),
    "spent handles": (
        "import concurrent.futures as cf, csv, io, zipfile\n"
        "with cf.ThreadPoolExecutor(2) as ex: done = ex.submit(abs, -1); squares = ex.map(abs, [1]); list(squares)\n"
        "with open('a.csv', 'w', newline='') as out: writer = csv.writer(out); writer.writerows([['a'], ['b\\r\\n']])\n"
        "file = open('a.csv', newline=''); reader = csv.DictReader(file); rows = list(reader)\n"
        "with zipfile.ZipFile('a.zip', 'w') as archive, io.StringIO() as text: archive.write('a.csv')",
        "file.seek(0)",
        "done.result(), list(squares), list(reader), reader.reader.line_num, archive.namelist(), text.closed, "
        "file.seek(0), file.read()",
    ),
    "polars": ("import polars as pl; s = pl.Series('a', [1, 2])", "s[0] = 5", "s.name, s.to_list()"),
    "formula that calls a cell's function": (
        PD + "import statsmodels.formula.api as smf\ndef half(x): return x / 2 ;; "
        "df = pd.DataFrame({'x': [1., 2, 3, 4], 'y': [2., 4, 6, 9]}); fits = [smf.ols('y ~ half(x)', df).fit()]",
        "fits.clear()",
        "fits[0].predict(pd.DataFrame({'x': [5.]})).round(3).tolist()",
    ),
    "accessor and patches": (
        PD + "import math ;; @pd.api.extensions.register_series_accessor('geo')\nclass Geo:\n"
        " def __init__(self, s): self.n = len(s)\ndel Geo ;; math.half = lambda x: x / 2",
        "pd.Series.geo = None; pd.DataFrame.more = 1; math.half = None; math.tau = 6",
        "pd.Series([1]).geo.n, hasattr(pd.DataFrame, 'more'), math.half(1), math.tau",
    ),
    "module of the workspace": (
        "import os, pathlib, sys; sys.path.append(os.getcwd()); code = pathlib.Path('rates.py')\n"
        "code.write_text('seen = []\\nclass Rate: pass\\ndef rate(): return 1') ;; "
        "import rates; from rates import rate; r = rates.Rate() ;; rates.seen.append(1)",
        "rates.seen.append(2); code.write_text('seen = []\\ndef rate(): return 222'); import rates",
        "rates.rate(), rate(), __import__('rates') is rates, isinstance(r, rates.Rate), rates.seen",
    ),
    "duckdb.sql": (
        "import duckdb ;; duckdb.sql('create table t as select random() n')",
        "duckdb.sql('delete from t; create table u(n int)')",
        "duckdb.sql('from t').fetchall(), duckdb.sql('show tables').fetchall()",
    ),
    "duckdb catalog": (
        PD + DUCKDB.format(":memory:") + "df = pd.DataFrame({'a': [1]}); con.register('r', df); cur = con.cursor()\n"
        "con.create_function('twice', lambda n: 2 * n, ['INT'], 'INT')\n"
        "con.execute('''create type mood as enum('a'); create sequence s; create schema z; set variable q = 3;"
        " create table z.u(id int default nextval('s') primary key, m mood, h hugeint, g int as (id + 1));"
        " create table z.a(id int references z.u(id)); insert into z.u(m, h) values ('a', 1::hugeint << 126);"
        " insert into z.a values (1); create view v as from df; create macro m(a, b := 2) as a + b;"
        " create temp table tt as select uuid() u''') ;; con.execute('from range(3)').fetchone()",
        "cur.execute(\"insert into z.u(m) values ('a')\"); con.execute('drop table tt; set variable q = 4')",
        "con.fetchall(), cur.execute('from z.u, z.a, v').fetchall(), "
        "con.execute(\"select *, m(1), twice(2), nextval('s'), getvariable('q') from tt, r\").fetchall()",
    ),
    "sqlite set-up": (
        SQLITE.format(":memory:") + "con.row_factory = sqlite3.Row; con.create_function('twice', 1, lambda n: 2 * n)\n"
        "con.executescript('''pragma foreign_keys = on; insert into t values (1), (2), (3); attach '' as side;"
        " create table side.s(id integer primary key autoincrement); insert into s values (7);"
        " create temp table tt(a primary key) without rowid; insert into tt values (4)''') ;; "
        "cur = con.execute('select n from t'); row = cur.fetchone()",
        "cur.fetchone(); con.executescript('drop table tt; delete from s')",
        "row['n'], [r['n'] for r in cur], "
        "[*con.execute('select twice(a), * from tt, s, pragma_foreign_keys').fetchone()]",
    ),
    "closed connections": (
        "import duckdb, sqlite3; a, b = sqlite3.connect('a'), duckdb.connect()\ncur = a.cursor(); a.close(), b.close()"
        "\n"
        "def refusal(use):\n try: use('select 1')\n except Exception as error: return 'closed' in str(error)",
        "a = b = cur = None",
        "refusal(a.execute), refusal(b.execute), refusal(cur.execute)",
    ),
}
for place in (":memory:", "data.db"):
    CASES[f"duckdb {place}"] = (DUCKDB.format(place) + "other = 1", "con.execute('delete from t')", ROWS)
    CASES[f"duckdb relation on {place}"] = (
        DUCKDB.format(place) + "rel = con.sql('from t').filter('n < 2') ;; con.execute('insert into t values (1)')",
        "con.execute('delete from t')",
        "rel.fetchall(), con.execute('insert into t values (0)') and len(rel)",
    )
    CASES[f"sqlite {place}"] = (
        SQLITE.format(place) + "with con: con.execute('insert into t values (random())')",
        "con.execute('delete from t'); con.commit(); con.execute('insert into t values (2)')",
        ROWS,
    )
    CASES[f"sqlite {place} in a transaction"] = (
        SQLITE.format(place) + "con.execute('insert into t values (1)'); con.commit() ;; "
        "con.execute('insert into t values (random())')",
        "con.execute('delete from t'); con.commit()",
        f"con.in_transaction, {ROWS}, con.rollback(), {ROWS}",
    )
CASES["sqlite with a write-ahead log"] = (
    SQLITE.format("data.db") + "con.executescript('pragma journal_mode=wal; insert into t values (random())')",
    "with con: con.execute('delete from t')",
    ROWS,
)


@pytest.mark.parametrize(("cells", "change", "expression"), CASES.values(), ids=CASES)
def test_a_value_comes_back_as_it_was(session, cells, change, expression):
    for cell in cells.split(" ;; "):
        assert session.run(cell).notices == []
    checkpoint = dict(session.manifest)
    expected = session.check(f"repr(({expression}))")

    undone = session.fail(change)
    assert (undone.failed, undone.notices) == ({}, [])
    assert session.check(f"repr(({expression}))") == expected, "after an undo"

    session.run(change)
    rewound = session.go_to(checkpoint)
    assert (rewound.failed, rewound.missing, rewound.notices) == ({}, {}, [])
    assert session.check(f"repr(({expression}))") == expected, "after a rewind"

    session.restart()
    assert session.check(f"repr(({expression}))") == expected, "after a restart"


def test_a_value_that_would_not_load_is_named_at_its_commit_and_costs_no_other(session):
    code = "import array\nclass Odd(array.array):\n def __reduce_ex__(self, _): return int, ('x',)\n"
    (notice,) = session.run("data = [1]", f"{code}odd = Odd('b'); odd.data = data").notices
    assert notice.startswith("`odd` cannot be saved (it would not load again: ValueError")
    assert list(session.restart(clean=False).missing) == ["odd"]
    assert session.names["data"] == [1]


def test_a_value_that_would_load_as_another_is_named(session):
    code = "import array\nclass Odd(array.array):\n def __reduce_ex__(self, _): return list, ()\nodd = Odd('b')"
    assert session.run(code).notices[0].startswith("`odd` is not equal to its saved copy")


def test_what_a_class_leaves_out_because_it_cannot_be_pickled_is_named(session):
    code = (
        "class Job:\n def __getstate__(self): return {'name': self.name}\njob = Job(); job.name = 'a'; job.tries = 2\n"
    )
    (notice,) = session.run(code + "job.steps = (n for n in 'ab')").notices
    assert notice == "`job` is saved only in part: the attribute `steps` of a Job cannot be saved."
    session.restart()
    assert session.check("vars(job)") == {"name": "a", "tries": 2}


def test_a_closed_file_of_any_type_needs_no_rebuilding(session):
    (notice,) = session.run("import gzip\nwith gzip.open('a.gz', 'wt') as file: file.write('a')").notices
    assert "`file` is saved only in part: a closed" in notice
    session.restart()
    assert session.check("file.closed")


def test_objects_in_an_index_or_a_record_and_indirect_changes_to_a_long_list_are_saved(new_session):
    s = new_session()
    for code in (
        "class K:\n    def __radd__(self, rows):\n        rows[0]['v'] = -1\n        return rows",
        "k = K(); k.n = 1; labelled = pd.Series([1], index=[k])",
        "x = [1]; record = np.zeros(2, dtype=[('a', 'O')]); record['a'][0] = x",
        "k.n = 2; x.append(2)",
        "rows = [{'v': n, 't': [n]} for n in range(5000)]; adder = K()",
        "rows += adder",
        "open('m.py', 'w').write('import __main__\\ndef f(): __main__.rows[1][\"v\"] = -2'); import m",
        "rows.append(m.f())",
    ):
        assert s.run(code).ok
    with s.fork() as other:
        found = other.run("labelled.index[0].n, record['a'][0], rows[0]['v'], rows[1]['v']")
    assert found.value == "(2, [1, 2], -1, -2)"
