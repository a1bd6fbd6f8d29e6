"""Random programs on long collections agree with plain CPython, though most of their cells are not checked in full."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_sandbox.snapshot import long_collections, unchanged
from support.snapshots import QUICK_AND_SEEDED, InProcessSession, shape

PRELUDE = """
rows = [{'n': n, 'tags': [n], 'pair': (n, [])} for n in range(40)]
table = {n: [n] for n in range(20)}
nested = {'items': [[n] for n in range(20)]}
item, out, total, wipe = {'tags': []}, [], 0, list.clear
"""
STATEMENTS = [
    # These only read, or only append.
    *("total = len(rows) + rows[N]['n']", "for item in rows: total += len(item)", "item = rows[N]", "out = []"),
    *("out = rows[N]['tags']", "out = table[N]", "out = nested['items'][N]", "out = [r for r in rows if r['n'] > N]"),
    *("out = sorted(rows, key=lambda r: -r['n'])", "out = [rows[N]['pair']]", "out = list(table.values())"),
    *("rows.append({'n': N, 'tags': [], 'pair': (0, [])})", "rows += [dict(rows[N])]", "rows.append(rows[N])"),
    *("import math; rows.extend({'n': math.floor(n), 'tags': [], 'pair': (0, [])} for n in range(9))", "out = rows[:]"),
    *("rows.append({'n': 0, 'tags': out, 'pair': (0, [])})", "item = {'tags': []}", "nested['items'] += [[N]]"),
    # These change something inside.
    *("item['n'] = N", "item['tags'].append(N)", "out.append(N)", "out += [N]", "rows[N]['n'] += 1", "wipe(out)"),
    *("for item in rows: item['n'] = N", "for t in table.values(): t += [N]", "[r['tags'].clear() for r in rows]"),
    *("list(map(list.clear, table.values()))", "list.append(rows[N]['tags'], 1)", "wipe(table[N])", "table[N] = out"),
    *("t = rows[N]['tags']; t *= 2", "t = {0: rows[N]['tags']}; t[0] += [1]", "(t := table[N]).append(1)"),
    *("f = rows[N]['tags'].append; f(1); del f", "rows.insert(N, dict(rows[0], tags=[], pair=(0, [])))"),
    *("rows.reverse()", "rows[N], rows[9] = rows[9], rows[N]", "rows = rows[1:] + rows[:1]", "table |= {N: [0]}"),
    *("rows[N]['pair'][1].append(N)", "nested['items'][N].append(1)", "rows.append(rows.pop(N))"),
    "def bump(): rows[N]['n'] += 1\nrows.append({'n': bump() or 0, 'tags': [], 'pair': (0, [])})",
    "del rows; rows = [{'n': N, 'tags': [], 'pair': (0, [])} for _ in range(40)]",
]
NAMES = ("rows", "table", "nested", "item", "out", "total")
statements = st.builds(str.replace, st.sampled_from(STATEMENTS), st.just("N"), st.sampled_from("015"))
programs = st.lists(
    st.tuples(
        st.sampled_from(["run"] * 6 + ["fail"] * 2 + ["restart"]),
        st.lists(statements, min_size=1, max_size=2).map("\n".join),
    ),
    min_size=6,
    max_size=14,
)


def agrees_with_plain_python(program):
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as folder,
        InProcessSession(Path(folder), checking=True) as session,
    ):
        for name, value in {"LONG": 12, "BLOCK_ITEMS": 8, "SEGMENT_BYTES": 1}.items():
            patch.setattr(long_collections, name, value)
        patch.setattr(unchanged, "WORTH_PROVING_BYTES", 1)
        session.run(PRELUDE)
        plain = {}
        exec(PRELUDE, plain)
        for action, code in [*program, ("restart", "")]:
            if action == "run":
                assert session.run(code).notices == []
                exec(code, plain)
            elif action == "fail":
                session.fail(code)
            else:
                session.restart()
            found, expected = (shape(tuple(scope[name] for name in NAMES), {}) for scope in (session.names, plain))
            assert found == expected


def test_an_undo_parts_a_value_from_an_equal_one_in_a_collection_that_the_cell_only_read():
    agrees_with_plain_python(
        [("run", "out = rows[1]['tags']"), ("fail", "total = rows[0]['n']\ntable[1] = out"), ("run", "out.append(2)")]
    )


@pytest.mark.parametrize("examples", [15, pytest.param(1500, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
@pytest.mark.heavy
def test_a_session_agrees_with_plain_python(examples):
    settings(QUICK_AND_SEEDED, max_examples=examples)(given(programs)(agrees_with_plain_python))()
