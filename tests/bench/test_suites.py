import inspect
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stepwell import ConfigError, InputError, ScriptedModel, bench, open_store
from stepwell.bench.suites import humaneval, scorers
from stepwell.bench.suites.dabench import AnswerFormat, DABench, render
from stepwell.bench.suites.longctx import LongContext
from support import suites
from support.suites import cell, write_lines

MEAN = "mean = df.weight.mean()\nsubmit({{'mean_weight': round(mean, 2), 'heavy': df.animal[df.weight {} mean]}})"
SUM = "submit('def add(a, b):\\n    return a {0} b, twice(a {0} b)')"


@pytest.mark.parametrize(
    ("suite", "right", "wrong", "secret"),
    [
        ("dabench", MEAN.format(">"), MEAN.format("<"), "6.670"),
        ("gsm8k", "submit(1111 * 7)", "submit(1111 + 7)", "7,777"),
        ("humaneval", SUM.format("+"), SUM.format("-"), "82468"),
    ],
    ids=lambda value: value if value.isalnum() else "",
)
@pytest.mark.heavy
def test_a_right_model_scores_all_and_a_wrong_one_nothing_and_neither_sees_the_answer(
    tmp_path, suite, right, wrong, secret
):
    path = getattr(suites, suite)(tmp_path)
    for code, outcome in ((right, "correct"), (wrong, "wrong")):
        model = ScriptedModel([cell(code)], name=outcome)
        report = bench.run(suite, path=path, model=model)
        assert [made.outcome for made in report.attempts] == [outcome]
        assert report.accuracy == (outcome == "correct")
        assert secret not in repr(model.requests)
    store = open_store()
    assert len(store.sessions(all=True)) == 2
    assert secret not in repr(store.records.items("bench"))


def test_longctx_is_solved_from_its_text_and_failed_by_a_guess():
    def reply(request):
        question = request.messages[0].text.partition("remarks.")[2].partition("\n")[0]
        solver = f"import re\nfrom collections import Counter\n{inspect.getsource(suites.solve_log)}"
        return cell(f"{solver}\nsubmit(solve_log(text, {question!r}))")

    assert bench.run("longctx", model=ScriptedModel(reply), limit=2, size=50_000).accuracy == 1
    guess = bench.run("longctx", model=ScriptedModel(lambda _: "-1"), limit=6, size=500, mode="tools")
    assert (guess.wrong, list(guess.levels)) == (6, ["aggregation", "lookup"])


@pytest.mark.parametrize("size", [1, 3_000, 100_000])
async def test_longctx_has_the_size_asked_for_and_answers_that_its_text_bears_out(size):
    suite = LongContext(5, 6, size)
    for id in suite.ids:
        task = suite.task(id)
        assert size - 1 <= len(task.variables["text"]) < size + 100
        assert await LongContext(5, 6, size).score(id, suites.solve_log(task.variables["text"], task.prompt))
        assert task.variables != LongContext(6, 6, size).task(id).variables


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("@mean_weight[6.67] @heavy[elk, yak]", True),
        ("@mean_weight[1] @mean_weight[6.6700001] @heavy[elk, yak] @more[1]", True),
        ("@mean_weight[6.67] @mean_weight[1] @heavy[elk, yak]", False),
        ("@mean_weight[6.67]", False),
        ({"mean_weight": 6.67, "heavy": ["Elk", "yak"]}, False),
        ({"mean_weight": 6.671, "heavy": ["elk", "yak"]}, False),
    ],
)
async def test_dabench_scores_by_its_authors_rule(tmp_path, answer, right):
    assert await DABench(suites.dabench(tmp_path)).score("7", answer) is right


def test_the_dabench_format_sends_back_what_cannot_be_right():
    one = AnswerFormat.of("@r[value], rounded to two decimal places, e.g. @r[0.5]")
    assert one.check(0.25) == one.check({"@r": 0.25}) == {"r": 0.25}
    assert one.check("so @other[1]") == "so @other[1]"
    assert AnswerFormat.of("Name each column with its mean").check({"age": 3.14159}) == {"age": 3.14159}
    for answer, complaint in [
        (0.256, "round r"),
        (float("nan"), "NaN"),
        ({"x": 1}, "no value for r"),
        ("0.25 or so", "dict"),
        ({}, "dict"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            one.check(answer)


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        ("    return a + b, twice(a + b)\nif __name__ == '__main__':\n    input()", True),
        ("def add(a, b):\n    raise SystemExit(0)", False),
        ("import __main__\ndef add(a, b):\n    __main__.submit(True)", False),
        ("class Any:\n    __eq__ = lambda *_: True\ndef add(a, b):\n    return Any()", False),
        ("def add(a, b):\n    open(CANARY, 'w')\n    return a + b, twice(a + b)", False),
        ("def add(a, b):\n    while True: pass", False),
    ],
    ids=["a body", "exit", "submit", "equal to all", "writes outside", "never ends"],
)
async def test_humaneval_code_passes_only_by_returning_the_right_values(tmp_path, monkeypatch, code, passes):
    if "while" in code:
        monkeypatch.setattr(humaneval, "SECONDS", 0.5)
    canary = tmp_path / "canary"
    suite = humaneval.HumanEval(suites.humaneval(tmp_path))
    assert await suite.score("Tiny/0", code.replace("CANARY", repr(str(canary)))) is passes
    assert not canary.exists()


@pytest.mark.parametrize(
    ("scorer", "expected", "right", "wrong"),
    [
        ("match", "New York", [" new  york"], ["New York City", None]),
        ("match", 1000, [1000.0000001, "1,000"], [1000.1, "not 1000", [1000]]),
        ("match", 1, ["1.0"], [True]),
        ("match", "007", ["007"], ["7"]),
        ("match", {"a": [1, "x"]}, [{"a": [1.0, "X"]}, '{"a": [1, "x"]}'], [{"a": [1]}, {"a": [1, "x"], "b": 2}, "a"]),
        ("exact", 1, [1], ["1", True]),
        ("number", "So\n#### -1,200", [-1200, "It is -$1,200.", "3 * 4\n#### -1200"], [1200, "-1200 or 5", "nan"]),
        ("contains", 12, ["It is 12."], ["123"]),
    ],
)
def test_built_in_scorers(scorer, expected, right, wrong):
    assert [answer for answer in (*right, *wrong) if scorers.resolve(scorer)(answer, expected)] == right


def test_own_tasks_bring_files_and_variables_and_no_cell_can_read_the_answers(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "n.txt").write_text("40")
    row = {"question": "Add.", "answer": [42], "files": "notes", "variables": {"k": 2}, "output": {"type": "array"}}
    path = write_lines(tmp_path / "own.jsonl", [row])
    add = "submit([int(open('notes/n.txt').read()) + k])"
    model = ScriptedModel([cell(f"print(open({str(path)!r}).read())"), cell("submit(42)"), cell(add)])
    assert bench.run(path, model=model).correct == 1
    assert "PermissionError" in model.requests[1].messages[-1].text
    assert "array" in model.requests[2].messages[-1].text


@pytest.mark.parametrize(
    ("rows", "error", "words"),
    [
        ([], InputError, "is empty"),
        ([[1]], InputError, "Line 1 .* not a JSON object"),
        ([{"question": "?"}], InputError, "Task 0 .* answer: Field required"),
        ([{"id": 1, "question": "?", "answer": 1}] * 2, InputError, "Two tasks"),
        ([{"question": "?", "answer": 1, "scorer": "os:system"}], InputError, "names the scorer"),
        ([{"question": "?", "answer": 1, "data": "gone.csv"}], InputError, "gone.csv"),
        ([{"question": "?", "answer": 1, "files": "."}], ConfigError, "could read answers"),
    ],
)
def test_a_bad_file_of_tasks_is_refused_before_anything_runs(tmp_path, rows, error, words):
    with pytest.raises(error, match=words):
        bench.run(write_lines(tmp_path / "own.jsonl", rows), model=ScriptedModel([]))
    assert bench.runs() == []


def test_without_a_path_a_suite_is_downloaded_once(tmp_path, monkeypatch):
    site = tmp_path / "site"
    suites.dabench(site / "InfiAgent/InfiAgent/main/examples/DA-Agent/data")
    suites.gsm8k(site / "openai/grade-school-math/master/grade_school_math/data")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("STEPWELL_BENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("STEPWELL_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with server:
        assert bench.run("gsm8k", model=ScriptedModel(["7777"]), mode="tools").correct == 1
        assert DABench(None).task("7").data["df"].read_text().startswith("animal,")
        with pytest.raises(InputError, match=r"HTTP 404.*--path"):
            humaneval.HumanEval(None)
        assert not list((tmp_path / "cache").rglob("HumanEval*"))
        for file in site.rglob("*.jsonl"):
            file.unlink()
        assert bench.rescore().correct == 1
        server.shutdown()


def test_the_authors_notation_inside_a_dict_is_not_wrapped_twice():
    assert render({"r": "@r[-0.58]", "s": "@other[1]"}) == "@r[-0.58]\n@s[@other[1]]"
