import pytest

from stepwell.schema.settings import Sandbox
from support.bench_top import BenchTop

PROGRAMS = {
    "decorator": ("def neg(f): return lambda: -f()\n@neg\ndef five(): return 5\nfive()", "-5"),
    "augmented item": ('c = {"a": 0}; c["a"] += 1; c', "{'a': 1}"),
    "generator": ("next(i for i in [1, 4, 9] if i > 2)", "4"),
    "comprehension sees globals": ("k = 2 ;; [k * i for i in (1, 2)]", "[2, 4]"),
    "live globals": ("rate = 1; price = lambda: 100 * rate ;; rate = 2 ;; price()", "200"),
    "except in apply": (
        "import pandas as pd\ndef f(s):\n try: return float(s)\n except Exception: return None\n"
        "pd.Series(['1', '2']).apply(f).tolist()",
        "[1.0, 2.0]",
    ),
    "main module": (
        "import sys; sys.modules[__name__].__dict__ is globals(), __name__",
        "(True, '__main__')",
    ),
    "annotations are evaluated": ("def f(x: int): pass\nf.__annotations__", "{'x': <class 'int'>}"),
    "dunders and private names": ("class A:\n _n = 2\n def __len__(self): return self._n\nlen(A())", "2"),
    "strptime": ("from datetime import datetime; datetime.strptime('2020', '%Y').year", "2020"),
    "pickle of a cell's class": (
        "import pickle\nclass P: pass\ntype(pickle.loads(pickle.dumps(P()))) is P",
        "True",
    ),
    "eval sees locals": ("def f(a): return eval(' a + 1')\nf(1)", "2"),
    "exec binds globals": ("exec('z = 3') ;; z", "3"),
    "exec in its own scope": ("scope = {}; exec(compile('y = 4', 'f', 'exec'), scope); scope['y']", "4"),
    "top-level await": ("import asyncio; q = asyncio.Queue(); await q.put(1) ;; await q.get()", "1"),
    "asyncio.run": ("import asyncio; asyncio.run(asyncio.sleep(0, 5))", "5"),
    "long chain": ("+".join(["1"] * 1500), "1500"),
    "indented throughout": ("  x = 1\n  if x:\n    x = 2\n  x", "2"),
    "main module replaced": ("import sys; x = 1; sys.modules['__main__'] = type(sys)('__main__') ;; x", "1"),
    "magic": ("%matplotlib inline\n1", "1"),
    "windows line ends": ("x = 1\r\nx", "1"),
    "exit with success": ("x = 1; exit(); x = 2 ;; x", "1"),
    "module written by the cell": ("with open('aid.py', 'w') as f: f.write('n = 1')\nimport aid; aid.n", "1"),
    "module written again": (
        "from pathlib import Path; Path('two.py').write_text('n = 1'); import two ;; import two ;; "
        "Path('two.py').write_text('n = 2'); import two; two.n",
        "2",
    ),
    "chdir": (
        "import os; os.mkdir('sub'); os.chdir('sub'); open('a', 'w').close() ;; os.listdir('sub')",
        "['a']",
    ),
    "closed stdout": ("import sys, os; sys.stdout.close(); os.close(1) ;; print('x') or 1", "1"),
    "idle pool": (
        "from concurrent.futures import ThreadPoolExecutor as T; p = T(2); p.submit(int).result() ;; "
        "p.submit(int, '3').result()",
        "3",
    ),
}


@pytest.mark.parametrize(("program", "value"), PROGRAMS.values(), ids=PROGRAMS)
async def test_python_means_what_it_means(bench, program, value):
    assert await bench.ok(*program.split(" ;; ")) == value


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("import socket", "ImportError", "Sandbox(allow_imports=['socket']) or --allow-import socket"),
        ("from urllib import request", "ImportError", "--allow-import urllib"),
        ("import httpx", "ImportError", "--allow-import httpx"),
        ("exec('import subprocess')", "ImportError", "subprocess"),
        ("__import__('ctypes')", "ImportError", "ctypes"),
        ("eval('().__class__.__base__.__subclasses__()')", "PolicyError", "__subclasses__"),
        ("compile('f.__globals__', 'f', 'eval')", "PolicyError", "Sandbox(policy=False)"),
        ("getattr((i for i in ()), 'gi_frame')", "PolicyError", "gi_frame"),
        ("import no_such_package", "ModuleNotFoundError", "install no_such_package`"),
        ("!pip install x", "SyntaxError", "cannot install packages"),
        ("!ls", "SyntaxError", "plain Python"),
        ("input()", "EOFError", "Nobody can type"),
        ("import sys; sys.exit(3)", "SystemExit", "3"),
        ("(" * 500 + ")" * 500, "SyntaxError", "nested"),
        ("-" * 100_000 + "1", "SyntaxError", "nested too deeply"),
        ("total = 1; totl", "NameError", "Did you mean: 'total'?"),
        ("[].apend(1)", "AttributeError", "Did you mean: 'append'?"),
        ("print(np)", "NameError", "import numpy as np"),
        ("%pwd\n" * 201, "SyntaxError", "200 magics"),
        ("Out[1]", "NameError", "only `_`"),
        ("import multiprocessing", "ImportError", "use concurrent.futures"),
        ("%%bash\nls", "SyntaxError", "no magic %%bash"),
        ("x = %sx ls", "SyntaxError", "%timeit"),
        ("open('/never/granted.csv')", "FileNotFoundError", "add_files()"),
        ("open('a.csv', 'w').close(); open('b.csv')", "FileNotFoundError", "holds: a.csv"),
        ("class E(Exception):\n def __str__(self): 1/0\nraise E", "E", "raise E"),
        ("def f(): f()\nf()", "RecursionError", "repeated"),
    ],
    ids=lambda value: value[:24],
)
async def test_an_error_says_what_to_do_and_keeps_the_worker(bench, code, kind, words):
    await bench.ok("1")
    pid = bench.interpreter.pid
    outcome = await bench.run(code)
    assert (outcome.output.error.type, outcome.commit) == (kind, None)
    assert words in outcome.output.error.traceback
    assert bench.interpreter.pid == pid


async def test_a_column_that_is_not_there_is_answered_with_those_that_are(bench):
    await bench.ok("import pandas as pd\ndf = pd.DataFrame({'Fare': [1], 'Age': [2]})")

    async def told(code):
        error = (await bench.run(code)).output.error
        assert error.type == "KeyError"
        return error.traceback

    for code in ("df['fare']", "df.loc[:, 'fare']", "df.groupby('fare')", "df.sort_values('fare')"):
        assert "columns are 'Fare', 'Age'. Did you mean: 'Fare'?" in await told(code), code
    for code in ("df[['x', 'y']]", "df.dropna(subset=['x'])", "df.groupby('Age')['x']"):
        assert "columns are 'Fare', 'Age'." in await told(code), code
    assert "28, 29 and 70 more" in await told("pd.DataFrame(columns=range(100))['x']")
    for code in ("{}['x']", "df.Age['x']", "df.apply(lambda _: {}['x'])"):
        assert "columns are" not in await told(code), code


async def test_a_traceback_shows_the_cells_lines_and_little_else(bench):
    await bench.ok("import pandas as pd\ndef f(): return pd.DataFrame({'a': [1]})['b']")
    text = (await bench.run("f()")).output.error.traceback
    assert "def f(): return pd.DataFrame" in text
    assert text.count("KeyError") == text.count('File "pandas/') == 1
    assert "stepwell" not in text


async def test_a_name_that_went_with_a_failed_cell_is_explained(bench):
    await bench.run("total = 1; 1/0")
    assert "made by a cell that failed" in (await bench.run("total")).output.error.traceback


async def test_a_refused_cell_does_not_start(bench):
    assert (await bench.run("print('ran')\nimport socket")).output.stdout == ""


async def test_the_user_can_widen_or_drop_the_policy():
    async with BenchTop(sandbox=Sandbox(allow_imports=("socket",))) as bench:
        await bench.ok("import socket")
        assert (await bench.run("import ctypes")).output.error.type == "ImportError"
    async with BenchTop(sandbox=Sandbox(policy=False)) as bench:
        assert await bench.ok("import ctypes, sys; sys._getframe().f_code.co_name") == "'<module>'"


@pytest.mark.parametrize(
    "code",
    [
        "doc = 1",
        "del doc",
        "import os as doc",
        "def f():\n global doc; doc = 1",
        "doc.append(2)",
        "exec('doc = 1')",
    ],
)
async def test_a_read_only_name_stays_as_it_is(bench, code):
    await bench.assign(doc=[1])
    bench.change(readonly=frozenset({"doc"}))
    assert "read-only" in (await bench.run(code)).output.error.message
    assert await bench.ok("def g(doc): doc = 2\n[doc for doc in doc]") == "[1]"
