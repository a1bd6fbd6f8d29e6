"""What depends on the real worker: its confinement, its built-ins and a process that starts afresh."""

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
        saved = top.world
        expected = await top.ok(LOOK)
        assert expected.startswith("(-1, True, 3, True, 4, True, 'total', [2, 3, 4], [(1,)]")
        top.world = saved
        assert (await top.restart()).lost == ()
        assert "return [][0]" in (await top.run("a += 1; f()")).output.error.traceback
        assert await top.ok(LOOK) == expected
