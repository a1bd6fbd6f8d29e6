"""What depends on the real worker: its confinement, its built-ins and a process that starts afresh."""

from stepwell.worker.operations import Stop
from support.bench_top import BenchTop

CELLS = [
    "import enum, random, xml.dom.minidom, numpy as np\nclass C(enum.Enum):\n A = 1",
    "def f():\n    return [][0]\nshow, run, tools = display, eval, [double]",
    "a = np.arange(100_000); v = a[5:]; c = C.A; first = random.random(), np.random.rand()",
    "with open('out.txt', 'w') as fh: fh.write('total')\nkeys = type({}.keys())",
    "data = [1, 2, 3]; g = (n for n in data); next(g)",
    "import sqlite3; con = sqlite3.connect('db'); con.execute('create table t(n)'); con.commit()",
    "run('data.append(4)')",
]
LOOK = (
    "a[5] = -1; con.execute('insert into t values (1)'); con.commit()\n"
    "(int(v[0]), c is C(1), xml.dom.minidom.Node.TEXT_NODE, show is display, tools[0](2), fh.closed,"
    " open('out.txt').read(), list(g), con.execute('select n from t').fetchall(), first, random.random(),"
    " np.random.rand())"
)


async def test_a_new_worker_goes_on_as_the_old_one_would():
    async with BenchTop(checking=True, functions={"double": lambda n: 2 * n}) as top:
        for code in CELLS:
            outcome = await top.run(code)
            assert outcome.commit is not None
            assert not any("Missed change" in notice for notice in outcome.notices)
        saved = top.target
        expected = await top.ok(LOOK)
        assert expected.startswith("(-1, True, 3, True, 4, True, 'total', [2, 3, 4], [(1,)]")
        top.target = saved
        assert (await top.restart()).lost == ()
        assert "return [][0]" in (await top.run("a += 1; f()")).output.error.traceback
        assert await top.ok(LOOK) == expected


async def test_reading_or_summarising_a_frame_does_not_look_like_a_change():
    async with BenchTop() as top:
        await top.ok(
            "import pandas as pd; df = pd.DataFrame({'a': range(50), 't': pd.date_range('2020', periods=50)})",
            "df['z'] = df.t.dt.tz_localize('UTC'); df['k'] = pd.cut(df.a, 3); df['p'] = df.t.dt.to_period('M')",
            "df['n'] = df.a.astype('Int64'); df['d'] = df.t - df.t[0]; ts = df.set_index('t').a",
            "df.set_index(['k', 'a'], inplace=True); ts.index = ts.index.shift(1, freq='D')",
        )
        for _ in range(2):
            assert (await top.run("len(df), len(ts); 1/0")).undone == ()
            read = await top.run("df.describe(); repr(df); ts.resample('W').sum(); df.z.dt.year; int(df.n.sum())")
            assert (read.output.value, read.commit.variables) == ("1225", {})
            await top.restart()


async def test_a_new_frame_keeps_only_what_it_is_given_with_its_aliases_classes_and_live_values():
    async with BenchTop(checking=True, functions={"continue_as": lambda *_: Stop(commit=True)}) as top:
        await top.ok("class P: pass\np, xs, clutter = P(), [1], [2]; box = {'xs': xs}; gen = (i for i in range(9))")
        before = top.target
        outcome = await top.run("next(gen); continue_as('Next.', xs=clutter, ys=xs, box=box, q=p, numbers=gen)")
        assert {name for name, left in outcome.commit.variables.items() if left is None} == {"P", "p", "clutter", "gen"}
        assert (await top.restart()).lost == ()
        look = "xs, box['xs'] is ys, type(q).__name__, next(numbers), 'gen' in globals()"
        assert await top.ok(look) == "([2], True, 'P', 1, False)"
        top.target = before
        assert await top.ok("xs, isinstance(p, P), next(gen), 'ys' in globals()") == "([1], True, 0, False)"


async def test_equal_duckdb_files_are_no_difference():
    cell = "import duckdb\nwith duckdb.connect('db') as con: con.sql('create table t as select 1')\ndel con"
    async with BenchTop() as top:
        await top.ok(cell)
        first = top.target.manifest
        await top.ok("import os; os.remove('db')", cell)
        assert await top.interpreter.differing(top.target, {"file:db": first["file:db"]}) == []
