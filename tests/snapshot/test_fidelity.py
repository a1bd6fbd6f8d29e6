"""Each case is set up, restored in a fresh namespace, changed by a failed cell, and checked each time."""

import pytest

NP = "import numpy as np ;; "
PD = "import numpy as np, pandas as pd ;; "
# name: (cells, a cell to run after the restore, what must then be true)
CASES = {
    "alias": ("a = [1] ;; b = a", "a.append(2)", "b == [1, 2]"),
    "alias made later across groups": (
        "a = [1] ;; d = {} ;; d['k'] = a",
        "a.append(2)",
        "d == {'k': [1, 2]}",
    ),
    "alias through a tuple": ("a = [] ;; t = (1, (a,))", "a.append(2)", "t[1][0] == [2]"),
    "equal but distinct": ("a = [1]; b = [1]", "a.append(2)", "b == [1]"),
    "cycle": ("a = []; a.append(a); d = {'a': a}; a.append(d)", "", "a[0] is a and a[1] is d"),
    "dict order": ("d = {'b': 1, 'a': 2} ;; d['b'] = d.pop('b')", "", "list(d) == ['a', 'b']"),
    "dict view": ("d = {1: 2} ;; k = d.keys()", "d[3] = 4", "list(k) == [1, 3]"),
    "iterator": ("a = [1, 2, 3]; it = iter(a) ;; next(it)", "a.append(4)", "list(it) == [2, 3, 4]"),
    "constant slices": (
        NP + "def corner(a): return a[:1, ::-1], (lambda: a[1:])() ;; grid = np.arange(4).reshape(2, 2)",
        "",
        "[part.tolist() for part in corner(grid)] == [[[1, 0]], [[2, 3]]]",
    ),
    "live globals": ("rate = 1; price = lambda: 100 * rate ;; rate = 2", "rate = 3", "price() == 300"),
    "shared closure": (
        "def make():\n n = 0\n def up():\n  nonlocal n; n += 1\n return up, lambda: n ;; up, get = make() ;; up()",
        "up()",
        "get() == 2",
    ),
    "recursive closure": (
        "def make():\n def f(n): return n and n + f(n - 1)\n return f ;; f = make()",
        "",
        "f(3) == 6",
    ),
    "default": ("a = [] ;; def f(x, into=a, *, k=2): into.append(x * k) ;; f(1)", "f(2)", "a == [2, 4]"),
    "bound builtin": ("a = [] ;; add = a.append ;; add(1)", "add(2)", "a == [1, 2]"),
    "bound method": (
        "class A:\n def set(self, v): self.v = v ;; a = A(); put = a.set ;; put(1)",
        "put(a.v + 1)",
        "a.v == 2",
    ),
    "function attribute": ("def f(): f.n += 1\nf.n = 0 ;; f()", "f()", "f.n == 2"),
    "decorated": (
        "import functools\ndef neg(f):\n @functools.wraps(f)\n def g(): return -f()\n return g ;; "
        "@neg\ndef five():\n 'doc'\n return 5",
        "",
        "(five(), five.__name__, five.__doc__) == (-5, 'five', 'doc')",
    ),
    "lru_cache": (
        "import functools\n@functools.lru_cache(maxsize=7)\ndef fib(n): return n if n < 2 else fib(n-1) + fib(n-2)"
        " ;; fib(9)",
        "",
        "fib(30) == 832040 and fib.cache_info().maxsize == 7",
    ),
    "contextmanager": (
        "import contextlib\n@contextlib.contextmanager\ndef two(): yield 2",
        "with two() as v: pass",
        "v == 2",
    ),
    "singledispatch": (
        "import functools\n@functools.singledispatch\ndef f(x): return 0\n@f.register\ndef _(x: int): return 1 ;; f(1)",
        "f.register(str, lambda x: 2)",
        "(f(1.0), f(1), f('')) == (0, 1, 2)",
    ),
    "defaultdict": (
        "import collections; d = collections.defaultdict(lambda: [0]) ;; d[1].append(1)",
        "d[2]",
        "d == {1: [0, 1], 2: [0]}",
    ),
    "private globals": (
        "ns = {'k': 2}; exec('def f(): return k', ns); f = ns['f']",
        "ns['k'] = 3",
        "f() == 3",
    ),
    "globals itself": ("g = globals(); x = 1", "g['x'] = 2", "x == 2"),
    "isinstance": ("class A: pass ;; a = A() ;; b = [A()]", "", "isinstance(a, A) and type(b[0]) is A"),
    "redefined class": (
        "class A:\n def f(self): return 1 ;; old = A() ;; class A:\n def f(self): return 2 ;; new = A()",
        "",
        "(old.f(), new.f(), isinstance(old, A)) == (1, 2, False)",
    ),
    "class attribute": (
        "items = [] ;; class A:\n n = 0\n seen = items ;; a = A() ;; type(a).n += 1 ;; a.seen.append(1)",
        "items.append(2)",
        "(A.n, A.seen) == (1, [1, 2])",
    ),
    "instance as class attribute": (
        "class P:\n def __init__(s, x): s.x = x\n def __hash__(s): return s.x\n def __eq__(s, o): return s.x == o.x"
        " ;; P.all = {P(1)}; p = P(1)",
        "",
        "p in P.all",
    ),
    "inheritance": (
        "import abc, functools\nclass A(abc.ABC):\n @abc.abstractmethod\n def f(self): return 1 ;; "
        "class B(A):\n def f(self): return super().f() + 1\n @property\n def p(self): return 3\n"
        " @classmethod\n def c(cls): return cls\n @staticmethod\n def s(): return 4\n"
        " @functools.cached_property\n def q(self): return 5 ;; b = B(); A.register(int)",
        "",
        "(b.f(), b.p, b.c(), b.s(), b.q) == (2, 3, B, 4, 5) and A.__abstractmethods__ and isinstance(1, A)",
    ),
    "subclass hooks run once": (
        "log = []\nclass M(type):\n def __init__(c, *a, **k): log.append('meta')\n"
        "class A(metaclass=M):\n def __init_subclass__(c, tag): log.append(tag) ;; class B(A, tag='b'): pass",
        "",
        "log == ['meta', 'b', 'meta'] and type(B) is M",
    ),
    "slots": (
        "class S:\n __slots__ = ('x',) ;; s = S(); s.x = [1]",
        "",
        "s.x == [1] and not hasattr(s, '__dict__')",
    ),
    "dataclass": (
        "from dataclasses import *\n@dataclass(frozen=True, order=True, slots=True)\n"
        "class P:\n x: int\n t: list[int] = field(default_factory=list) ;; p = P(1)",
        "",
        "p == P(1) < P(2) and asdict(replace(p, x=3)) == {'x': 3, 't': []} and repr(p) == 'P(x=1, t=[])'",
    ),
    "namedtuples": (
        "import collections, typing\nP = collections.namedtuple('P', 'x y')\n"
        "class Q(typing.NamedTuple):\n x: int = 1 ;; p = P(1, 2); q = Q()",
        "",
        "p._replace(x=3) == P(3, 2) and isinstance(p, P) and q == Q(1)",
    ),
    "generics": (
        "from typing import *\nT = TypeVar('T')\nclass Box(Generic[T]):\n v: Optional['Box']\n"
        "class D(TypedDict):\n a: int ;; b = Box[int]()",
        "",
        "isinstance(b, Box) and Box[str] and D(a=1) == {'a': 1}",
    ),
    "annotations": (
        "import abc, typing\nclass A(abc.ABC):\n K = int\n n: K\n def f(self, v: K): pass ;; a = A()",
        "",
        "typing.get_type_hints(A) == {'n': int} and typing.get_type_hints(a.f) == {'v': int}",
    ),
    "new type": ("import typing; Id = typing.NewType('Id', int) ;; kinds = [Id]", "", "Id(1) == 1 and kinds"),
    "pydantic": (
        "import pydantic\nclass In(pydantic.BaseModel):\n n: int = 1\n"
        " @pydantic.field_validator('n')\n @classmethod\n def twice(cls, v): return 2 * v ;; "
        "class Out(pydantic.BaseModel):\n items: list[In] ;; o = Out(items=[{'n': '2'}])",
        "",
        "isinstance(o.items[0], In) and Out(items=[{'n': 2}]) == o and Out.model_json_schema()"
        " and o.model_dump() == {'items': [{'n': 4}]}",
    ),
    "enums": (
        "import enum\nclass C(enum.Enum):\n R = 1\n G = (2, 3)\n A = 1\n def f(self): return self.name\n"
        "class F(enum.IntFlag):\n X = 1\n Y = 2\nclass S(enum.StrEnum):\n K = 'k'"
        " ;; c = C.R ;; d = {C.G: F.X | F.Y, S.K: 0}",
        "",
        "c is C(1) is C.A and d[C['G']] == 3 and F.X in d[C.G] and c.f() == 'R' and d['k'] == 0 and len(C) == 2",
    ),
    "exception": (
        "class E(Exception):\n def __init__(self, a, b): super().__init__(f'{a}{b}'); self.a = a ;; "
        "try: raise E(1, 2)\nexcept E as e: err = e",
        "",
        "isinstance(err, E) and (str(err), err.a) == ('12', 1)",
    ),
    "source lines": (
        "import inspect\ndef f():\n    return 1\n",
        "",
        "inspect.getsource(f).endswith('return 1\\n')",
    ),
    "library objects by name": (
        "import os, sys, random; from random import randint; env = os.environ; out = sys.stdout",
        "random.seed(1); a = randint(0, 10**9); random.seed(1)",
        "env is os.environ and out is sys.stdout and a == random.randint(0, 10**9)",
    ),
    "match": ("import re; m = list(re.finditer('(a)|b', 'ab'))[1]", "", "(m.span(), m[1]) == ((1, 2), None)"),
    "nameless types": (
        "kinds = [type({}.keys()), type(len), int.real]",
        "",
        "kinds == [type({}.keys()), type(len), int.real]",
    ),
    "weak reference": ("import weakref\nclass A: pass\na = A() ;; r = weakref.ref(a)", "", "r() is a"),
    "long text": (
        "t = 'é\\ud800x' * 500_000; b = bytes(range(256)) * 9000",
        "",
        "t == 'é\\ud800x' * 500_000",
    ),
    "payloads that look like frames": (
        "a = [b'\\x95' + bytes(70_000), 1, b'\\x95' * 70_000, b'\\x80' * 70_000, bytearray(b'\\x95' * 70_000)]",
        "",
        "a == [b'\\x95' + bytes(70_000), 1, b'\\x95' * 70_000, b'\\x80' * 70_000, b'\\x95' * 70_000]",
    ),
    "views": (
        NP + "a = np.arange(60_000.).reshape(200, 300) ;; v = a[::-2, 5] ;; t = a.T",
        "a[-1, 5] = -1",
        "v[0] == t[5, -1] == -1 and v[1] == 197 * 300 + 5",
    ),
    "small and object views": (
        NP + "a = np.arange(6); v = a[2:]; o = np.array([1, 'a', None]); w = o[1:]",
        "v[0] = 9; w[0] = 'b'",
        "a[2] == 9 and o[1] == 'b'",
    ),
    "layouts": (
        NP + "f = np.asfortranarray(np.arange(20_000).reshape(100, 200)); r = f.copy(); r.flags.writeable = False;"
        "s = np.arange(50_000).astype('M8[s]')[::2]; k = np.ones((2, 3, 4)).transpose(1, 0, 2) * 2; kv = k[1]",
        "f[0, 0] = 1; k[1, 1, 1] = 7",
        "f.flags.f_contiguous and f[1, 2] == 202 and not r.flags.writeable and s[1].astype(int) == 2 and kv[1, 1] == 7",
    ),
    "generator state": (
        NP + "g = np.random.default_rng(1) ;; g.random()",
        "",
        "g.random() == np.random.default_rng(1).random(2)[1]",
    ),
    "copy-on-write": (
        PD + "df = pd.DataFrame({'s': ['a', 'b'], 'c': pd.Categorical(['x', 'y']), 'n': pd.array([1, None]), 'f': 1.})"
        " ;; df['twin'] = df['n']; all_ = [df, df['s'], df.copy(deep=False)]; s, b = all_[1:]",
        "df.loc[0, 's'] = 'z'; df.loc[0, 'c'] = 'y'; df.loc[0, 'n'] = 5; df.loc[0, 'f'] = 2.",
        "all_[0] is df and s[0] == 'a' and b.iloc[0].tolist() == ['a', 'x', 1, 1, 1] and df.twin[0] == 1",
    ),
    "objects in a frame": (
        PD + "a = [1] ;; df = pd.DataFrame({'o': [a, 'x'], 'p': [None, 2.]}, dtype=object); df.attrs['k'] = 1",
        "a.append(2)",
        "df.o[0] == [1, 2] and df.p[1] == 2 and df.attrs == {'k': 1}",
    ),
    "frame axes": (
        PD + "make = lambda: pd.DataFrame(np.arange(40_000.).reshape(-1, 2), pd.date_range('2020', periods=20_000,"
        " freq='h', tz='UTC'), pd.MultiIndex.from_tuples([('a', 1), ('a', 2)]))"
        " ;; df = make(); g = df.groupby(df.index.year)",
        "",
        "df.equals(make()) and df.index.freq == 'h' and g.obj is df",
    ),
    "polars and arrow": (
        "import polars as pl, pyarrow as pa ;; p = pl.DataFrame({'a': [1, 2]});"
        "t = pa.table({'s': ['x'] * 50_000})[5:9]"
        " ;; p[0, 'a'] = 5",
        "",
        "p['a'].to_list() == [5, 2] and t['s'].to_pylist() == ['x'] * 4",
    ),
    "scikit-learn": (
        "from sklearn.tree import DecisionTreeRegressor as T; m = T() ;; m.fit([[0], [1]], [3, 4])",
        "",
        "m.predict([[1]])[0] == 4",
    ),
    "statsmodels": (
        PD + "import statsmodels.formula.api as smf; df = pd.DataFrame({'x': [1., 2, 3, 4], 'y': [2., 4, 6, 8.]})"
        " ;; fit = smf.ols('y ~ x', df).fit()",
        "",
        "round(fit.predict(pd.DataFrame({'x': [5.]}))[0]) == 10",
    ),
    "figure": (
        "import matplotlib; matplotlib.use('agg'); import matplotlib.pyplot as plt ;; fig, ax = plt.subplots()"
        " ;; plt.title('sales') ;; plt.close()",
        "",
        "ax.get_title() == 'sales' and ax.figure is fig",
    ),
}


@pytest.mark.parametrize(("cells", "after", "truth"), CASES.values(), ids=CASES)
def test_a_restored_namespace_behaves_like_the_original(session, cells, after, truth):
    for cell in cells.split(" ;; "):
        assert session.run(cell).notices == []
    names = [name for name in session.names if not name.startswith("__")]
    assert session.run(f"[{', '.join(names)}]").delta == {}
    session.restart()
    assert session.run(f"[{', '.join(names)}]").delta == {}
    assert session.tracker.differing(session.manifest) == []
    undone = session.fail(f"{after}\ndel {', '.join(names)}")
    assert not undone.failed
    session.run(after)
    session.restart()
    assert session.check(truth)
