"""A random edit of a random program must leave what plain Python leaves when it runs the edited program."""

import contextlib
import io
import random
import shutil

import pytest

SETUP = """\
import os, random
import numpy as np, pandas as pd
random.seed(1); np.random.seed(2)
x, y, z = 1, 2, 3
a, b, c = [1], [2, 3], [4]
box = {"items": [5]}
d, e = pd.DataFrame({"v": [1, 2, 3]}), pd.DataFrame({"v": [4, 5]})
u = np.arange(4); w = np.arange(4)
rng = np.random.default_rng(3)
def f(n=0): return n
g = f
class K:
    shared = 0
    def get(self): return self.shared
k = K()"""

STATEMENTS = """\
{x} = {n}
{x} = {x2} + {n}
{x} = ({x2} * {x3}) % 7
{x} += {n}
{x} = sum({a}) % 11
{x} = 6 // ({x2} % 3)
{x}, {x2} = {x2}, {x}
if {x} % 2:\\n    {x2} = {n}
if {x} > 2:\\n    {x2} = {n}\\nelse:\\n    {a}.append({x2})
for i in range({x} % 3):\\n    {x2} += i
try:\\n    {x} = {a}[2]\\nexcept IndexError:\\n    pass
del {x}
{x} = [t + {x2} for t in {a}][-1]
{x} = eval("{x2} + 1")
{a} = [{x}, {n}]
{a} = {a2}
{a} = {a2}[:]
{a}.append({x})
{a}[0] = {x}
{a}.sort(reverse=True)
{a} += [{n}]
box["items"] = {a}
box["items"].append({x})
{a} = box["items"]
box = {{"items": {a}}}
def {f}(n=0):\\n    return n + {x}
def {f}(n={x}):\\n    {a}.append(n)\\n    return len({a})
def {f}(n=0):\\n    global {x}\\n    {x} = n + 1\\n    return n
{f} = (lambda held: lambda n=0: held.append(n) or len(held))({a})
{f} = {f2}
{x} = {f}({n})
{f}({x})
class K:\\n    shared = {x}\\n    def get(self):\\n        return self.shared + {x2}
K.shared = {x}
k = K()
k.shared = {x}
{x} = k.get()
{d} = pd.DataFrame({{"v": {a}}})
{d} = {d2}
{d} = {d2}.copy()
{d}["v"] = {d}.v + {x}
{d}["w"] = {x}
{d}.loc[0, "v"] = {x}
{d} = {d2}.query("v >= @{x}")
{d}.drop(index={d}.index[:1], inplace=True)
{x} = int({d}.v.sum())
{u} = np.arange(4) * {x}
{u} = {u2}[:]
{u}[{n} % 4] = {x}
{x} = int({u}.sum())
open("{file}", "w").write(str({x}))
with open("{file}", "a") as out:\\n    out.write(str({n}))
{x} = len(open("{file}").read())
{x} = int(os.path.exists("{file}"))
{x} = len([name for name in os.listdir() if name.endswith(".txt")])
name = ["p", "q"][{x} % 2] + ".txt"
{x} = len(open(name).read())
os.remove("{file}")
{d}.to_csv("t.csv", index=False)
{d} = pd.read_csv("t.csv")
{x} = random.randint(0, 9)
random.seed({x})
random.shuffle({a})
{x} = int(np.random.randint(9))
{x} = int(rng.integers(9))
rng = np.random.default_rng({n})
print({x}, {a})""".splitlines()

DESCRIBE = """\
state = globals()
print([state.get(key) for key in "x y z a b c box u w name".split()])
held = [state.get(key) for key in "abcde"] + [box["items"]]
print([[one is other for other in held] for one in held], np.shares_memory(u, w), isinstance(k, K))
print([frame.to_dict() for frame in (d, e)], K.shared, vars(k))
print({file: open(file).read() for file in sorted(os.listdir()) if "." in file})
print(random.random(), np.random.rand(), rng.random())
for call in (f, g, k.get):
    try:
        print(call(), a, b, c)
    except NameError:
        print("missing")"""

NAMES = {"x": "xyz", "a": "abc", "f": "fg", "d": "de", "u": "uw", "file": ["p.txt", "q.txt"], "n": range(5)}


def random_cell(chance):
    def statement():
        fields = {kind + suffix: chance.choice(names) for kind, names in NAMES.items() for suffix in ("", "2", "3")}
        return chance.choice(STATEMENTS).replace("\\n", "\n").format(**fields)

    return "\n".join(statement() for _ in range(chance.choice((1, 1, 2, 3))))


def plain_run(codes, folder):
    """The output of each cell under `exec`; `None` for one that raises, which counts as never having run."""
    failed = set()
    while True:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        scope, outputs = {}, []
        with contextlib.chdir(folder):
            try:
                for at, code in enumerate(codes):
                    with contextlib.redirect_stdout(io.StringIO()) as printed:
                        exec("" if at in failed else code, scope)
                    outputs.append(None if at in failed else printed.getvalue())
            except Exception:
                failed.add(len(outputs))
            else:
                return outputs


def check_edits(s, seeds, folder):
    """Returns how many cells ran again, and how many could have."""
    start, ran, later = s.run(SETUP).checkpoint, 0, 0
    for seed in seeds:
        chance = random.Random(seed)
        codes = [random_cell(chance) for _ in range(chance.randint(4, 10))]
        s.rewind(start)
        cells = [s.run(code) for code in codes]
        at = chance.randrange(len(codes) - 1)
        codes[at] = random_cell(chance)
        report = s.edit(cells[at].checkpoint, codes[at])
        s.run(DESCRIBE)
        found = [one.stdout if one.ok else None for one in s.transcript().cells.values()]
        program = "\n# cell\n".join(codes)
        assert found == plain_run([SETUP, *codes, DESCRIBE], folder), (
            f"seed {seed}, cell {at} was:\n{cells[at].code}\nin:\n{program}"
        )
        ran, later = ran + len(report.ran) - 1, later + len(codes) - at - 1
    return ran, later


@pytest.mark.filterwarnings("ignore")
def test_a_random_edit_equals_a_clean_run(new_session, tmp_path):
    ran, later = check_edits(new_session(), range(20), tmp_path / "plain")
    assert 0 < ran < 0.6 * later


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", range(0, 10_000, 25))
def test_ten_thousand_random_edits_equal_clean_runs(new_session, tmp_path, first):
    check_edits(new_session(), range(1000 + first, 1025 + first), tmp_path / "plain")
