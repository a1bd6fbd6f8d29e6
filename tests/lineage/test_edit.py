import threading

import pytest

from stepwell import ConfigError, StepwellError
from support.script import cell

EDITS = [
    # The cells, which of them is edited, its new code, those that run, and an expression with its value.
    (
        "import sqlite3\nc = sqlite3.connect('a.db') ;; with c: c.execute('create table t as select 1') ;; "
        "m = 0 ;; [(n,)] = c.execute('select * from t')",
        1,
        "with c: c.execute('create table t as select 2')",
        [1, 3],
        "n",
        "2",
    ),
    (
        "import functools\n@functools.cache\ndef f(): return k ;; k = 1 ;; r = f()",
        1,
        "k = 2",
        [1, 2],
        "r",
        "2",
    ),
    (
        "class L:\n  def get(self): return open('t').read() ;; l = L() ;; open('t', 'w').write('1') ;; r = l.get()",
        2,
        "open('t', 'w').write('2')",
        [2, 3],
        "r",
        "'2'",
    ),
    (
        "import numpy as np ;; np.save('arr', [1]) ;; np.save('arr', [1]) ;; r = np.load('arr.npy')",
        1,
        "np.save('arr', [2])",
        [1, 2],
        "r.tolist()",
        "[1]",
    ),
    (
        "import os, shutil\nos.mkdir('o') ;; open('o/a', 'w').write('1') ;; shutil.copytree('o', 'bak')",
        1,
        "open('o/a', 'w').write('2')",
        [1, 2],
        "open('bak/a').read()",
        "'2'",
    ),
    ("import math ;; math.k = 1 ;; y = math.k", 1, "math.k = 2", [1, 2], "y", "2"),
    ("a = 1 ;; b = 2 ;; c = a + 1 ;; d = b + 1", 0, "a = 5", [0, 2], "c, d", "(6, 3)"),
    ("a = 1 ;; b = a % 2 ;; c = b + 1", 0, "a = 3", [0, 1], "a, c", "(3, 2)"),
    ("x = 1 ;; y = x + 1 ;; x = 1 ;; z = x * 2", 0, "x = 7", [0, 1], "x, y, z", "(1, 8, 2)"),
    ("a = [1] ;; b = a ;; b.append(2) ;; n = sum(a)", 0, "a = [5]", [0, 1, 2, 3], "n, a is b", "(7, True)"),
    ("k = 1 ;; def f(): return k ;; y = f() ;; w = 2", 0, "k = 4", [0, 2], "y", "4"),
    ("a = 1 ;; b = missing ;; c = 3", 0, "missing = 2", [0, 1], "b, 'a' in dir()", "(2, False)"),
    (
        "open('f', 'w').write('1') ;; n = len('ab') ;; t = open('f').read()",
        0,
        "open('f', 'w').write('2')",
        [0, 2],
        "t",
        "'2'",
    ),
    ("pass ;; import os\nthere = os.path.exists('flag')", 0, "open('flag', 'w').close()", [0, 1], "there", "True"),
    (
        "n = 2 ;; g = iter(i * n for i in range(9)) ;; next(g) ;; v = next(g)",
        0,
        "n = 3",
        [0, 1, 2, 3],
        "v, next(g)",
        "(3, 6)",
    ),
    ("g = (i for i in range(9)) ;; next(g) ;; m = 1 ;; v = next(g) * m", 2, "m = 5", [2, 3], "v, next(g)", "(5, 2)"),
    (
        "r = 1 ;; class A:\n  rate = r ;; a = A() ;; v = a.rate",
        0,
        "r = 2",
        [0, 1, 2, 3],
        "v, isinstance(a, A)",
        "(2, True)",
    ),
    (
        "import decimal ;; pass ;; q = str(decimal.Decimal(1) / 3)",
        1,
        "decimal.getcontext().prec = 2",
        [1, 2],
        "q",
        "'0.33'",
    ),
    (
        "import random\nrandom.seed(1) ;; a = random.random() ;; z = 1 ;; b = random.random()",
        1,
        "pass",
        [1, 3],
        "b == random.Random(1).random()",
        "True",
    ),
]


def test_an_edit_runs_only_the_cells_that_it_affects(new_session):
    s = new_session()
    start = s.head
    for program, at, code, ran, expression, value in EDITS:
        s.rewind(start)
        codes = [part.strip() for part in program.split(";;")]
        cells = [s.run(one) for one in codes]
        report = s.edit(cells[at].checkpoint, code)
        codes[at] = code
        assert ([one.code for one in report.ran], report.ok) == ([codes[i] for i in ran], True), program
        assert [one.code for one in s.transcript().cells.values()] == codes
        assert s.run(expression).value == value, program


@pytest.mark.heavy
def test_equal_frames_stop_the_change_and_the_old_branch_stays(new_session, months):
    s = new_session(data=months[0])
    first = s.run("least = 100")
    s.run("big = orders[orders.qty > least]")
    s.run("total = int(big.qty.sum())")
    assert len(s.edit(first.checkpoint, "least = 200").ran) == 2
    report = s.edit(list(s.transcript().cells.values())[1].checkpoint, "least = 500")
    assert (len(report.ran), s.get("total")) == (3, 900)
    s.close()
    again = new_session(resume=s.id)
    assert (again.get("total"), again.replay().divergences) == (900, [])
    again.rewind(report.left)
    assert (again.get("least"), again.get("total")) == (200, 1234)


def test_no_tool_runs_twice_with_the_same_arguments(new_session):
    asked = []

    def price(item: str) -> int:
        asked.append(item)
        return len(item)

    s = new_session(tools=[price])
    first = s.run("items = ['tea']")
    s.run("total = sum(price(item) for item in items)")
    report = s.edit(first.checkpoint, "items = ['tea', 'coffee']")
    assert (s.get("total"), asked) == (9, ["tea", "coffee"])
    s.rewind(report.left)
    s.edit(first.checkpoint, "items = ['coffee']")
    assert (s.get("total"), asked) == (6, ["tea", "coffee"])


def test_later_turns_are_carried_along_or_marked_stale(new_session):
    replies = [cell("submit(sum(v))"), cell("print(max(v))"), "The most is 30.", cell("submit(len('abc'))"), "Fine."]
    s = new_session(replies)
    first = s.run("v = [10, 30]")
    for question in ("Sum?", "Most?", "Length?"):
        s.ask(question)
    usage = s.usage
    report = s.edit(first.checkpoint, "v = [10, 50]")
    assert [(turn.question, turn.before, turn.after, turn.state) for turn in report.turns] == [
        ("Sum?", 40, 60, "changed"),
        ("Most?", "The most is 30.", None, "stale"),
        ("Length?", 3, 3, "same"),
    ]
    assert (report.ok, s.usage, s.store.sessions()[0].usage.requests) == (False, usage, usage.requests)
    s.ask("Well?")
    seen = "\n".join(message.text for message in s.model.requests[-1].messages)
    assert "Output:\n50" in seen
    assert "out of date: 'Most?'" in seen


def test_a_cell_of_the_model_and_a_question_can_be_edited(new_session):
    s = new_session([cell("n = sum(v[:1])"), cell("submit(n)"), cell("submit(min(v))")], variables={"v": [10, 30]})
    wrong = s.ask("Sum?").cells[0]
    [turn] = s.edit(wrong.checkpoint, "n = sum(v)").turns
    assert (turn.before, turn.after, s.result.value, s.result.computed) == (10, 40, 40, True)
    assert "v[:1]" not in "".join(message.text for message in s.messages)
    [question] = [one for one in s.transcript().checkpoints() if one.kind == "question" and one.on_path]
    [turn] = s.edit(question.id, "Least?").turns
    assert (turn.question, turn.before, turn.after) == ("Least?", 40, 10)


def test_a_cell_that_newly_fails_is_named_and_a_second_edit_mends_it(new_session):
    s = new_session([cell("share = 10 / n\nsubmit(share)")])
    first = s.run("n = 2")
    s.ask("Share?")
    report = s.edit(first.checkpoint, "n = 0")
    [failure] = report.divergences
    assert (failure.kind, failure.code, report.turns[0].state) == ("error", "share = 10 / n\nsubmit(share)", "stale")
    assert ("ZeroDivisionError" in failure.detail, s.result.computed) == (True, False)
    report = s.edit(report.ran[0].checkpoint, "n = 5")
    assert (report.ok, s.result.value, s.result.computed) == (True, 2, True)


def test_a_cancelled_or_misdirected_edit_changes_nothing(new_session):
    s = new_session()
    start, first = s.head, s.run("a = 1")
    head = s.run("b = a").checkpoint
    unsubscribe = s.subscribe(lambda event: event.kind == "output_delta" and threading.Thread(target=s.cancel).start())
    with pytest.raises(StepwellError, match="cancelled"):
        s.edit(first.checkpoint, "a = 2\nprint(a)\nwhile True: pass")
    unsubscribe()
    with pytest.raises(ConfigError, match="no cell ended"):
        s.edit(start, "a = 2")
    assert (s.head, s.get("b")) == (head, 1)
    s.edit(first.checkpoint, "a = 3")
    with pytest.raises(ConfigError, match="another branch"):
        s.edit(first.checkpoint, "a = 4")
